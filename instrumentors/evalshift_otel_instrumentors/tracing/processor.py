"""The span processor, which hands whole runs to the exporter."""

from __future__ import annotations

import logging
from contextvars import ContextVar
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.trace import get_current_span

from evalshift_otel._internal.guard import guard, reraise_if_application
from evalshift_otel._internal.suppression import OWN_WORK
from evalshift_otel.model import attributes
from evalshift_otel.model.records import Record, Source
from evalshift_otel.settings import switch
from evalshift_otel_exporters import handover
from evalshift_otel_exporters.exporter import EvalShiftSpanExporter
from evalshift_otel_exporters.handover import TrackedSpans
from evalshift_otel_instrumentors.tracing import sampler
from evalshift_otel_instrumentors.tracing.scope import KEY, Scope
from evalshift_otel_instrumentors.tracing.tracker import tracker

_last_in_run: ContextVar[tuple[int, Scope] | None] = ContextVar("evalshift_last_in_run", default=None)
"""For the latest third-party GenAI span that began in a run here: its parent's span id and scope."""


def _reraise_application_errors(line: logging.LogRecord) -> bool:
    """From 1.46 the SDK logs and swallows what a processor raises, even the application's own time limit."""
    error = line.exc_info[1] if isinstance(line.exc_info, tuple) else None
    # The first frame is the SDK's loop over its processors.
    values = error.__traceback__.tb_frame.f_locals.values() if error and error.__traceback__ else ()
    if error and any(isinstance(value, EvalShiftSpanProcessor) for value in values):
        reraise_if_application(error)
    return True


logging.getLogger("opentelemetry.sdk.trace").addFilter(_reraise_application_errors)


class EvalShiftSpanProcessor(SpanProcessor):
    """Collects each run's spans, and exports them together as soon as the last one ends.

    `instrument()` and the recording API add one by themselves. Add it by hand to capture third-party spans
    on a provider of your own.
    """

    def __init__(self, exporter: SpanExporter | None = None) -> None:
        self._exporter = exporter or EvalShiftSpanExporter()
        self.starts_runs = True
        """Whether a third-party span outside any run may begin one, while capture is on."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        with guard:
            if getattr(span.instrumentation_scope, "name", None) == attributes.SCOPE:
                starting: Any = parent_context and parent_context.get(sampler.STARTING)
                if starting:
                    starting.export = self.export
            elif switch.was_on or switch.is_on():
                self._track(span, parent_context)

    def _track(self, span: Span, ctx: Context | None) -> None:
        key, now = (span.context.trace_id, span.context.span_id), context.get_current()
        # Not any suppression: Logfire calls its processors inside one.
        if OWN_WORK in now or ((known := handover.in_progress.get(key)) and known.span is span):
            return
        ctx = now if ctx is None else ctx
        parent = tracker.enclosing(ctx) or (tracker.enclosing(now) if ctx is not now and not ctx else None)
        above, last = get_current_span(ctx).get_span_context(), _last_in_run.get()
        if parent and attributes.is_genai(span.attributes):
            _last_in_run.set((above.span_id, parent))
        elif parent is None and above.is_remote and last and last[0] == above.span_id:
            # Logfire reports a stream's end in a context that it has rebuilt from the request's ids alone.
            parent = tracker.enclosing(Context({KEY: last[1]}))
        if parent is None and not (self.starts_runs and switch.is_on()):
            return
        record = Record(
            trace_id=key[0], span_id=key[1], start=span.start_time or 0, source=Source.THIRD_PARTY
        )
        scope = Scope(record, parent, own=False, span=span, export=self.export)
        scope.inherit(ctx)
        if parent is None:
            sampler.draw_for_started(record, span, ctx)
            record.origin = getattr(get_current_span(ctx), "name", "")
        handover.in_progress.put(key, scope)
        if parent and parent.group and not parent.group.dropped:
            parent.group.open[scope] = None

    def on_end(self, span: ReadableSpan) -> None:
        """Our own spans are ended by `spans.finish`, outside the SDK's `except`."""
        ids: Any = span.context
        scope = None
        try:
            if (scope := handover.in_progress.get((ids.trace_id, ids.span_id))) and not scope.ended:
                scope.export = self.export
                tracker.end(scope, span)
        except BaseException as error:
            tracker.drop(scope.group if scope else None, error)

    def export(self, spans: TrackedSpans) -> None:
        """Give a whole run's spans to the exporter. Only ours takes the records along with them."""
        if type(self._exporter) is EvalShiftSpanExporter:
            self._exporter.export(spans)
        else:
            from evalshift_otel_exporters import runtime

            runtime.current().relay.send(spans, self._exporter.export)
            runtime.current().ticker.wake()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Runs are exported as they end. Waiting for a bucket is left to `flush_captures`."""
        return True
