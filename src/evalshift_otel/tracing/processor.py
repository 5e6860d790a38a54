"""The span processor, which hands whole runs to the exporter."""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter

from evalshift_otel import wiring
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard
from evalshift_otel.model import attributes
from evalshift_otel.model.records import Record, Source
from evalshift_otel.settings import gate
from evalshift_otel.tracking import inheritance, tracker
from evalshift_otel.tracking.scope import OWN_WORK, Scope

claims: WeakSet[Recent[tuple[int, int], None]] = WeakSet()
"""One for each exporter behind a stock processor: the spans that it must leave to us."""


class EvalShiftSpanProcessor(SpanProcessor):
    """Collects each run's spans, and exports them together as soon as the last one ends.

    `instrument()` and the recording API add one by themselves. Add it by hand to capture third-party spans
    on a provider of your own.
    """

    def __init__(self, exporter: SpanExporter | None = None) -> None:
        self._exporter = exporter or wiring.exporter()

    def _starts_runs(self) -> bool:
        """Whether a third-party span outside any run may begin one."""
        return gate.is_open()

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        with guard:
            ids = span.context
            key = (ids.trace_id, ids.span_id)
            own = getattr(span.instrumentation_scope, "name", None) == attributes.SCOPE
            if (own or self._track(span, key, parent_context)) and claims:
                for claimed in claims:
                    claimed.put(key, None)

    def _track(self, span: Span, key: tuple[int, int], ctx: Context | None) -> bool:
        if not (gate.opened or gate.is_open()):
            return False
        now = context.get_current()
        # Not any suppression: Logfire calls its processors inside one.
        if OWN_WORK in now or ((known := tracker.by_span.get(key)) and known.span is span):
            return True
        ctx = now if ctx is None else ctx
        parent = tracker.enclosing(ctx) or (tracker.enclosing(now) if ctx is not now and not ctx else None)
        if parent is None and not self._starts_runs():
            return False
        record = Record(
            trace_id=key[0], span_id=key[1], start=span.start_time or 0, source=Source.THIRD_PARTY
        )
        scope = Scope(record, parent, own=False)
        scope.span = span
        inheritance.inherit(scope, ctx)
        tracker.by_span.put(key, scope)
        if parent and parent.group and not parent.group.dropped:
            parent.group.open[scope] = None
        return True

    def on_end(self, span: ReadableSpan) -> None:
        ids: Any = span.context
        scope = None
        try:
            key = (ids.trace_id, ids.span_id)
            scope = tracker.ending.get(key) or tracker.by_span.get(key)
            if scope is not None and not scope.ended:
                if not scope.own:
                    scope.record.size = _text_bytes(span)
                tracker.end(scope, span, self._exporter)
        except Exception as error:
            tracker.drop(scope.group if scope else None, error)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Runs are exported as they end. Waiting for a bucket is left to `flush_captures`."""
        return True


def _text_bytes(span: ReadableSpan) -> int:
    holders = [span.attributes, *(event.attributes for event in span.events)]
    return sum(len(value) for held in holders if held for value in held.values() if isinstance(value, str))
