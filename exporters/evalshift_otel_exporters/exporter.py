"""The span exporter."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.serial import serially
from evalshift_otel_exporters import runtime


class EvalShiftSpanExporter(SpanExporter):
    """Turns each run's spans into a capture, and gives it to the configured sink.

    It takes any sequence of spans. A run that `EvalShiftSpanProcessor` has tracked is written once, when its
    last span is here. Other spans, as from a stock processor, wait in a buffer for the rest of their trace.
    """

    def __init__(self) -> None:
        with guard:
            runtime.current().prepare()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with guard:
            serially(partial(runtime.current().export, list(spans)))
            return SpanExportResult.SUCCESS
        return SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Waiting for a bucket would stall the host, so that is left to `flush_captures`."""
        return True

    def shutdown(self) -> None:
        """No more spans will come, so what is in the buffer is written as it is."""
        serially(runtime.current().release_buffer)
        if lifecycle.exiting():  # The provider's exit handler may run after ours.
            lifecycle.finish()
