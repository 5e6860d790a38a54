"""The life of one of our spans. Recording by hand, client hooks and handlers all go through here."""

from __future__ import annotations

from typing import Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, SpanKind, StatusCode, get_current_span, set_span_in_context

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.guard import guard, report
from evalshift_otel._internal.suppression import is_suppressed
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import Agent, Failure, ModelCall, Record, Source, is_run
from evalshift_otel.model.values import text_of
from evalshift_otel.settings import switch
from evalshift_otel_exporters import runtime
from evalshift_otel_instrumentors.tracing import describe, inheritance, threads
from evalshift_otel_instrumentors.tracing.call_site import call_site
from evalshift_otel_instrumentors.tracing.providers import Outlet, providers
from evalshift_otel_instrumentors.tracing.sampler import STARTING
from evalshift_otel_instrumentors.tracing.scope import Group, Scope
from evalshift_otel_instrumentors.tracing.tracker import drop

_EMITTERS = {source: f"{names.SCOPE}.{source.name}" for source in Source}


def enclosing(ctx: Context) -> Scope | None:
    """The innermost GenAI span of a run in progress, as seen from `ctx`."""
    return runtime.current().tracker.enclosing(ctx)


def may_begin_run(ctx: Context) -> bool:
    if not switch.is_on() or is_suppressed(ctx):
        return False
    if runtime.current().settings().sdk_disabled:
        outcomes.warn_once("EVALSHIFT_CAPTURE is on, but so is OTEL_SDK_DISABLED. Unset it to get captures.")
        return False
    return True


def begin(record: Record, parent: Scope | None, ctx: Context) -> Scope:
    """Start the span for `record`. Whoever calls this must `finish` the scope, or `abandon` it."""
    scope = Scope(record, parent, providers.processor.export, own=True)
    marked, redact = is_run(record), record.redact
    inheritance.inherit(scope, ctx)
    if marked:
        record.redact = redact
    is_observed = record.source is not Source.HAND and record.kept is not False
    if is_observed and (parent is None or isinstance(record, ModelCall)):
        record.origin = call_site() or ("" if parent else getattr(get_current_span(ctx), "name", ""))
    if parent is None or parent.group is None or marked:
        threads.install()
        lifecycle.arm_exit()
        group = Group(scope, runtime.current().tracker)
    else:
        group = parent.group
    scope.group = group
    group.own_spans += 1
    record.emitter = _EMITTERS[record.source]
    record.start = group.now()
    try:
        _start_span(scope, ctx)
        ids = scope.span.get_span_context()
        record.trace_id, record.span_id = ids.trace_id, ids.span_id
        if group.root is scope and record.kept is not False:
            group.tracker.hold(group)
    except BaseException as error:
        abandon(scope, error)
        raise outcomes.Counted from None
    if not group.dropped:
        group.open[scope] = None
    return scope


def dropped_run(fault: BaseException) -> Scope:
    """For a run that could not begin. What it calls must not pass for runs of their own, unmasked."""
    scope = Scope(Agent(kept=False), None, providers.processor.export, own=True)
    scope.span = scope.beneath = INVALID_SPAN
    scope.group = Group(scope, runtime.current().tracker)
    scope.group.dropped = True
    report(fault)
    return scope


def _start_span(scope: Scope, ctx: Context) -> None:
    record, parent, host = scope.record, scope.parent, providers.host()
    current = scope.beneath = get_current_span(ctx)
    # A framework's spans are never made current, so the context cannot lead to them.
    if parent and (host is None or current is parent.beneath or parent.record.source is Source.FRAMEWORK):
        ctx = set_span_in_context(parent.span, ctx)
    ctx = context.set_value(STARTING, scope, ctx)
    name, found = describe.name_and_attributes(record)
    kind = SpanKind.CLIENT if isinstance(record, ModelCall) else SpanKind.INTERNAL
    outlet = host or providers.private()
    record.service = outlet.service
    scope.span = outlet.tracer.start_span(name, ctx, kind, found, start_time=record.start)
    if host is not None and _may_be_current(scope, current, host):
        scope.beneath = None
    elif record.kept is not False and not scope.span.is_recording():  # The host has switched our tracer off.
        scope.span = providers.private().tracer.start_span(name, ctx, kind, found, start_time=record.start)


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
        if scope.ended or group is None:
            return
        if error is not None:
            record.failure = Failure(type(error).__name__, text_of(error))
        record.end = record.end or group.now()
        if span.is_recording():
            _complete(scope)
            key, by_span = (record.trace_id, record.span_id), runtime.current().tracker.by_span
            by_span.put(key, scope)
            try:
                span.end(record.end)
            finally:
                by_span.pop(key)
        group.tracker.end(scope, span)
    except BaseException as fault:
        abandon(scope, fault)


def _complete(scope: Scope) -> None:
    record, span, current = scope.record, scope.span, runtime.current()
    late = {}
    # Attributes cost, so they are set at the start. Only a failure, or a model's reply, adds any.
    if record.failure or (isinstance(record, ModelCall) and record.end != record.start):
        known, (_, found) = span.attributes.copy(), describe.name_and_attributes(record)
        late = {key: value for key, value in found.items() if known.get(key) != value}
    if current.settings().export_content and _is_exported(span) and scope.group:
        if isinstance(record, Agent) and scope.group.root is scope:
            record.spans = scope.group.own_spans
        late.update(current.content_attributes(record, scope.group))
    if late:
        span.set_attributes(late)
    if record.failure:
        span.set_status(StatusCode.ERROR)  # With no description: an exception's text is content.


def abandon(scope: Scope, fault: BaseException) -> None:
    """Drop the scope's whole run because of a limit or a fault, and end its span."""
    try:
        drop(scope.group, fault)
    finally:
        with guard:
            if scope.group is not None:
                scope.group.tracker.end(scope, scope.span)
            if scope.span is not None and scope.span.is_recording():
                scope.span.end()
