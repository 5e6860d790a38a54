"""The span processor, which hands whole runs to the exporter."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.trace import get_current_span

from evalshift_otel._internal.guard import guard, reraise_if_application
from evalshift_otel._internal.serial import serially
from evalshift_otel._internal.suppression import OWN_WORK
from evalshift_otel.model import attributes
from evalshift_otel.model.records import Record, Source
from evalshift_otel.settings import switch
from evalshift_otel_exporters import runtime
from evalshift_otel_exporters.exporter import EvalShiftSpanExporter
from evalshift_otel_exporters.handover import Offer
from evalshift_otel_instrumentors.tracing import inheritance, sampler
from evalshift_otel_instrumentors.tracing.scope import Ended, Scope
from evalshift_otel_instrumentors.tracing.tracker import drop


def _pass_on_the_hosts(line: logging.LogRecord) -> bool:
    """From 1.46 the SDK logs and swallows what a processor raises, even the application's own time limit."""
    error = line.exc_info[1] if isinstance(line.exc_info, tuple) else None
    # The first frame is the SDK's loop over its processors.
    values = error.__traceback__.tb_frame.f_locals.values() if error and error.__traceback__ else ()
    if error and any(isinstance(value, EvalShiftSpanProcessor) for value in values):
        reraise_if_application(error)
    return True


logging.getLogger("opentelemetry.sdk.trace").addFilter(_pass_on_the_hosts)


class EvalShiftSpanProcessor(SpanProcessor):
    """Collects each run's spans, and exports them together as soon as the last one ends.

    `instrument()` and the recording API add one by themselves. Add it by hand to capture third-party spans
    on a provider of your own.
    """

    def __init__(self, exporter: SpanExporter | None = None) -> None:
        self._exporter = exporter or EvalShiftSpanExporter()

    def _starts_runs(self) -> bool:
        """Whether a third-party span outside any run may begin one."""
        return switch.is_on()

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        with guard:
            is_own = getattr(span.instrumentation_scope, "name", None) == attributes.SCOPE
            if not is_own and (switch.was_on or switch.is_on()):
                self._track(span, parent_context)

    def _track(self, span: Span, ctx: Context | None) -> None:
        tracker, now = runtime.current().tracker, context.get_current()
        key = span.context.trace_id, span.context.span_id
        # Not any suppression: Logfire calls its processors inside one.
        if OWN_WORK in now or ((known := tracker.by_span.get(key)) and known.span is span):
            return
        ctx = now if ctx is None else ctx
        parent = tracker.enclosing(ctx) or (tracker.enclosing(now) if ctx is not now and not ctx else None)
        if parent is None and not self._starts_runs():
            return
        record = Record(
            trace_id=key[0], span_id=key[1], start=span.start_time or 0, source=Source.THIRD_PARTY
        )
        scope = Scope(record, parent, self.export, own=False)
        scope.span = span
        inheritance.inherit(scope, ctx)
        if parent is None:
            sampler.draw_for_started(record, span, ctx)
            record.origin = getattr(get_current_span(ctx), "name", "")
        tracker.by_span.put(key, scope)
        if parent and parent.group and not parent.group.dropped:
            parent.group.open[scope] = None

    def on_end(self, span: ReadableSpan) -> None:
        ids: Any = span.context
        scope = None
        try:
            key, current = (ids.trace_id, ids.span_id), runtime.current()
            scope = current.tracker.by_span.get(key)
            if scope is not None and not scope.ended:
                if ids.trace_flags.sampled:
                    current.handover.seen.put(key, None)
                scope.export = self.export
                if not scope.own:  # `spans.finish` does this for our own, outside the SDK's `except`.
                    (scope.group.tracker if scope.group else current.tracker).end(scope, span)
        except BaseException as error:
            drop(scope.group if scope else None, error)

    def export(self, ended: Ended) -> None:
        """Give a whole run's spans to the exporter."""
        current, offer = runtime.current(), Offer(ended)

        def hand_over() -> None:
            current.handover.add(offer)
            self._exporter.export([span for span, _ in ended])

        try:
            serially(hand_over)
            serially(partial(current.await_handover, offer))
        except BaseException:  # The application's own, from any point on the way to the sink.
            current.handover.withdraw(offer)
            raise

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Runs are exported as they end. Waiting for a bucket is left to `flush_captures`."""
        return True
