"""The life of one of our spans. Recording by hand, client hooks and handlers all go through here."""

from __future__ import annotations

from typing import Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode, get_current_span, set_span_in_context

from evalshift_otel import wiring
from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import Agent, Failure, ModelCall, Record, Source, is_run
from evalshift_otel.model.values import text_of
from evalshift_otel.settings import gate
from evalshift_otel.settings.configuration import settings
from evalshift_otel.tracing import describe, providers, threads
from evalshift_otel.tracing.providers import Outlet
from evalshift_otel.tracing.sampler import KEPT
from evalshift_otel.tracking import inheritance, tracker
from evalshift_otel.tracking.scope import Scope, is_suppressed

_EMITTERS = {source: f"{names.SCOPE}.{source.name}" for source in Source}


def may_begin_run(ctx: Context) -> bool:
    if not gate.is_open() or is_suppressed(ctx):
        return False
    if settings().sdk_disabled:
        outcomes.warn_once("EVALSHIFT_CAPTURE is on, but so is OTEL_SDK_DISABLED. Unset it to get captures.")
        return False
    return True


def sample_rate() -> float | None:
    host = providers.host()
    return settings().sample_rate if host is None or host.rate is None else host.rate


def begin(record: Record, parent: Scope | None, ctx: Context) -> Scope:
    """Start the span for `record`. Whoever calls this must `finish` the scope, or `abandon` it."""
    scope = Scope(record, parent, own=True)
    marked = is_run(record)
    redact = record.redact
    inheritance.inherit(scope, ctx)
    if marked:
        record.redact = redact
    if parent is None or parent.group is None or marked:
        threads.install()
        lifecycle.arm_exit()
        group = tracker.open_group(scope, sample_rate())
    else:
        group = parent.group
    scope.group = group
    group.own_spans += 1
    record.emitter = _EMITTERS[record.source]
    record.start = group.now()
    try:
        _start_span(scope, ctx)
    except Exception as error:
        abandon(scope, error)
        raise outcomes.Counted from None
    ids = scope.span.get_span_context()
    record.trace_id, record.span_id = ids.trace_id, ids.span_id
    if not group.dropped:
        group.open[scope] = None
    return scope


def _start_span(scope: Scope, ctx: Context) -> None:
    record, parent, host = scope.record, scope.parent, providers.host()
    current = scope.beneath = get_current_span(ctx)
    # A framework's spans are never made current, so the context cannot lead to them.
    if parent and (host is None or current is parent.beneath or parent.record.source is Source.FRAMEWORK):
        ctx = set_span_in_context(parent.span, ctx)
    operation, subject = describe.operation(record)
    name = f"{operation} {subject}" if subject else operation
    kind = SpanKind.CLIENT if isinstance(record, ModelCall) else SpanKind.INTERNAL

    if host is not None:
        found = describe.attributes(record)
        if shown := wiring.shown_conversation(record):
            found[names.CONVERSATION_ID] = shown
        own = context.set_value(KEPT, record.kept is not False, ctx)
        scope.span = host.tracer.start_span(name, own, kind, found, start_time=record.start)
        record.service = host.service
        if scope.span.is_recording():
            if _may_be_current(scope, current, host):
                scope.beneath = None
            return
    # Only our exporter sees a private span, and it reads the record, so attributes would be wasted.
    private = providers.private()
    scope.span = private.tracer.start_span(name, ctx, kind, start_time=record.start)
    record.service = (host or private).service


def _may_be_current(scope: Scope, current: Any, host: Outlet) -> bool:
    """Only if that changes neither how the host's spans are sampled, nor where its own code writes."""
    above = current.get_span_context()
    if not (_is_exported(scope.span) and (above.trace_flags.sampled if above.is_valid else host.keeps_roots)):
        return False
    is_the_hosts = current.is_recording() and not (
        scope.parent and scope.parent.own and current is scope.parent.span
    )
    return scope.record.source is Source.HOOK or not is_the_hosts


def _is_exported(span: Any) -> bool:
    return bool(span.get_span_context().trace_flags.sampled)


def finish(scope: Scope, error: BaseException | None = None) -> None:
    """End the span. Its run is written before this returns, if this was its last. Never raises."""
    record, span, group = scope.record, scope.span, scope.group
    try:
        if record.end and not span.is_recording():
            return
        if error is not None:
            record.failure = Failure(type(error).__name__, text_of(error))
        record.end = record.end or (group.now() if group else 0)
        if _is_exported(span):
            _complete(scope)
        key = (record.trace_id, record.span_id)
        tracker.ending[key] = scope
        try:
            span.end(record.end)
        finally:
            tracker.ending.pop(key, None)
        if not scope.ended:  # The host's provider never got as far as our processor.
            tracker.end(scope, span, None)
    except Exception as fault:
        abandon(scope, fault)


def _complete(scope: Scope) -> None:
    record, span = scope.record, scope.span
    late = {}
    # Attributes cost, so they are set at the start. Only a failure, or a model's reply, adds any.
    if record.failure or (isinstance(record, ModelCall) and record.end != record.start):
        known = span.attributes
        late = {key: value for key, value in describe.attributes(record).items() if key not in known}
    if settings().export_content:
        if isinstance(record, Agent) and scope.group and scope.group.root is scope:
            record.spans = scope.group.own_spans
        late.update(wiring.content_attributes(record))
    if late:
        span.set_attributes(late)
    if record.failure:
        span.set_status(StatusCode.ERROR)  # With no description: an exception's text is content.


def abandon(scope: Scope, fault: Exception) -> None:
    """Drop the scope's whole run because of a limit or a fault, and end its span."""
    tracker.drop(scope.group, fault)
    with guard:
        tracker.end(scope, scope.span, None)
        if scope.span is not None and scope.span.is_recording():
            scope.span.end()
