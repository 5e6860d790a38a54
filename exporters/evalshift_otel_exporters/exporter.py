"""The span exporter."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Sequence
from functools import partial
from weakref import WeakSet

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from evalshift_otel._internal import lifecycle, limits, metrics
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard
from evalshift_otel.model.records import Record, Source
from evalshift_otel.settings import gate
from evalshift_otel.settings.configuration import settings
from evalshift_otel.tracing import processor
from evalshift_otel.tracking.scope import SpanTree
from evalshift_otel_exporters import pipeline
from evalshift_otel_exporters.dialects import translate
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake.traces import TraceBuffer
from evalshift_otel_exporters.sinks.default import prepare


class TreeExporter(SpanExporter):
    """The one behind our own processors, which hand over whole runs."""

    def __init__(self) -> None:
        with guard:
            metrics.publish()
            if gate.is_open():
                prepare()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with guard:
            assert isinstance(spans, SpanTree)
            pipeline.accept(list(map(_record, spans, spans.records)), spans.rate)
            return SpanExportResult.SUCCESS
        return SpanExportResult.FAILURE


class EvalShiftSpanExporter(TreeExporter):
    """Turns each run's spans into a capture, and gives it to the configured sink.

    Behind `EvalShiftSpanProcessor` it gets whole runs. Behind a stock processor it gathers each trace itself,
    and leaves alone the spans that an `EvalShiftSpanProcessor` has seen.
    """

    def __init__(self) -> None:
        self._claimed: Recent[tuple[int, int], None] = Recent(5 * limits.REMEMBERED)
        self._forget()
        processor.claims.add(self._claimed)
        _exporters.add(self)
        super().__init__()

    def _forget(self) -> None:
        self._claimed.reset()
        self._traces = TraceBuffer()
        self._lock = threading.RLock()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if isinstance(spans, SpanTree):
            return super().export(spans)
        with guard:
            if gate.is_open():
                lifecycle.serially(lambda: self._gather(spans))
            return SpanExportResult.SUCCESS
        return SpanExportResult.FAILURE

    def _gather(self, spans: Sequence[ReadableSpan]) -> None:
        with self._lock:
            for span in map(SpanData.of, spans):
                if (span.trace_id, span.span_id) not in self._claimed:
                    self._traces.add(span, time.monotonic())
        self._release(time.monotonic() - limits.SILENCE_SECONDS)
        if self._traces:
            lifecycle.watch(self._expire)

    def _release(self, silent_since: float) -> None:
        with self._lock:
            for records in self._traces.take(silent_since):
                pipeline.accept(records, settings().sample_rate)

    def _expire(self) -> bool:
        lifecycle.serially(lambda: self._release(time.monotonic() - limits.SILENCE_SECONDS))
        return bool(self._traces)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Waiting for a bucket would stall the host, so that is left to `flush_captures`."""
        return True

    def shutdown(self) -> None:
        """No more spans will come, so what has been gathered is written as it is."""
        lifecycle.serially(lambda: self._release(math.inf))
        if lifecycle.exiting():  # The provider's exit handler may run after ours.
            lifecycle.finish()


def _record(span: ReadableSpan, known: Record) -> Record:
    if known.source is not Source.THIRD_PARTY:
        return known
    record = translate(SpanData.of(span))
    record.parent_id, record.kept, record.redact = known.parent_id, known.kept, known.redact
    record.conversation = known.conversation or record.conversation
    record.mark_incomplete(*known.flaws)
    record.end = record.end or known.end
    return record


_exporters: WeakSet[EvalShiftSpanExporter] = WeakSet()


def _release_all() -> None:
    for exporter in list(_exporters):
        lifecycle.serially(partial(exporter._release, math.inf))


def _forget_all() -> None:
    for exporter in _exporters:
        exporter._forget()


lifecycle.at_exit(lifecycle.Stage.BUFFERED_SPANS, _release_all)
lifecycle.after_fork(_forget_all)
