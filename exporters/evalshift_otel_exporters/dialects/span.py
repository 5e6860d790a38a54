"""A span as dialects read it, and the ways to look into its attributes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import Agent, Failure, Service
from evalshift_otel.model.values import text_of

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

# How the attributes begin by which a dialect knows a span, or its conversation.
_GENAI = (
    *("gen_ai.", "llm.", "ai.", "openinference.", "traceloop.", "evalshift.", "session.id"),
    *("langfuse.", "langsmith.", "gcp.vertex.", "mlflow."),
)


def may_be_genai(keys: Iterable[str]) -> bool:
    """Of any other span only the place in its trace matters, so the rest is neither decoded nor kept."""
    return any(map(str.startswith, keys, repeat(_GENAI)))


class SpanEvent(NamedTuple):
    """An event of the span, or a log record made in it. A log record's body is the attribute `body`."""

    name: str
    attributes: Mapping[str, Any]
    time: int = 0
    """Of a log record, which may arrive out of order."""


class PartialFlow(Agent):
    """A flow that may be only a part of an agent's turn, so that it is no whole run without its parent."""

    __slots__ = ()


@dataclass(slots=True, kw_only=True)
class SpanData:
    trace_id: int
    span_id: int
    parent_id: int = 0
    is_local_root: bool = False
    """It has no parent, or one in another process."""
    has_local_parent: bool = False
    """It is known to have a parent in its own process. Older SDKs say neither this nor the opposite."""
    name: str = ""
    start: int = 0
    end: int = 0
    attributes: Mapping[str, Any] = field(default_factory=dict)
    events: list[SpanEvent] = field(default_factory=list)
    dropped_attributes: int = 0
    dropped_events: int = 0
    length_limit: int | None = None
    """The length at which its SDK cuts attribute values, if that is known."""
    error: str | None = None
    """The description of an error status, perhaps empty; None if the span did not fail."""
    is_marked_ok: bool = False
    scope: str = ""
    service: Service = Service()  # noqa: RUF009

    def __post_init__(self) -> None:
        if not may_be_genai(self.attributes):
            self.attributes, self.events = {}, []

    @classmethod
    def of(cls, span: ReadableSpan) -> SpanData:
        ids: Any = span.context
        limit = getattr(span._attributes, "max_value_len", 0)  # There is no public way.
        return cls(
            trace_id=ids.trace_id,
            span_id=ids.span_id,
            parent_id=span.parent.span_id if span.parent else 0,
            is_local_root=span.parent is None or span.parent.is_remote,
            has_local_parent=span.parent is not None and not span.parent.is_remote,
            name=span.name,
            start=span.start_time or 0,
            end=span.end_time or 0,
            attributes=dict(span.attributes or {}),
            events=[SpanEvent(event.name, dict(event.attributes or {})) for event in span.events],
            dropped_attributes=span.dropped_attributes,
            dropped_events=span.dropped_events,
            length_limit=sys.maxsize if limit is None else limit or None,
            error=None if span.status.is_ok else span.status.description or "",
            is_marked_ok=span.status.is_ok and not span.status.is_unset,
            scope=span.instrumentation_scope.name if span.instrumentation_scope else "",
            service=Service.of(span.resource.attributes),
        )


Attributes: TypeAlias = Mapping[str, Any]


def first(attributes: Attributes, *keys: str) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def label(attributes: Attributes, *keys: str) -> str:
    """A name or id, or "" if there is none."""
    for key in keys:
        if (value := attributes.get(key)) is not None:
            if type(value) is str and value.isascii():  # As nearly all are.
                return value
            return text_of(value) if isinstance(value, (str, int)) else ""
    return ""


def prefixed(attributes: Attributes, prefix: str) -> dict[str, Any]:
    """The attributes whose keys begin with `prefix`, without it."""
    return {key[len(prefix) :]: value for key, value in attributes.items() if key.startswith(prefix)}


def indexed(attributes: Attributes, prefix: str) -> list[dict[str, Any]]:
    """The items of a flattened list: `{prefix}0.role` is the key `role` of the first."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, field = key[len(prefix) :].partition(".")
            if index.isdecimal():
                items.setdefault(int(index), {})[field] = value
    return [items[index] for index in sorted(items)]


def failure_of(span: SpanData) -> Failure | None:
    category = label(span.attributes, names.ERROR_TYPE)
    if span.error is None and not category:
        return None
    thrown = [event.attributes for event in span.events if event.name == "exception"]
    raised = thrown[-1] if thrown else {}
    category = label(raised, "exception.type") or category or "Error"
    return Failure(category.rpartition(".")[2], label(raised, "exception.message") or span.error or "")
