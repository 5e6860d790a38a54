"""The one place where the core reaches the exporters and the instrumentors. Each is imported on first use."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager

    from opentelemetry.sdk.trace.export import SpanExporter

    from evalshift_otel.model.protocols import Sink
    from evalshift_otel.model.records import Record


@cache
def exporter() -> SpanExporter:
    from evalshift_otel_exporters.exporter import TreeExporter

    return TreeExporter()


def prepare() -> None:
    """Do at start-up what would otherwise fall to the first run."""
    from evalshift_otel_exporters.sinks.default import prepare

    exporter()
    prepare()


def store_sink(uri: str) -> Sink:
    from evalshift_otel_exporters.sinks.object_store import ObjectStoreSink

    return ObjectStoreSink(uri)


def shown_conversation(record: Record) -> str | None:
    """The conversation id as a span may carry it."""
    from evalshift_otel_exporters.envelope.masker import shown_id

    return record.conversation and shown_id(record.conversation, record.redact)


def content_attributes(record: Record) -> dict[str, str]:
    from evalshift_otel_exporters.envelope.span_content import content_attributes

    return content_attributes(record)


def diverted(sink: Sink) -> AbstractContextManager[Callable[[], None]]:
    from evalshift_otel_exporters.pipeline import diverted

    return diverted(sink)


def hookable_libraries() -> list[str]:
    """The distributions that the instrumentor hooks."""
    from evalshift_otel_instrumentors.registry import LIBRARIES

    return list(LIBRARIES)


def hook_libraries() -> None:
    from evalshift_otel_instrumentors.registry import install

    install()


def unhook_libraries() -> None:
    from evalshift_otel_instrumentors.registry import uninstall

    uninstall()
