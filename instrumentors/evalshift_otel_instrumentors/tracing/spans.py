"""The life of one of our spans. Recording by hand, client hooks and handlers all go through here."""

from __future__ import annotations

from itertools import compress
from typing import Any, TypeVar

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode, get_current_span, set_span_in_context

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.suppression import is_suppressed
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import (
    Agent,
    Failure,
    ModelCall,
    Record,
    Retrieval,
    Role,
    Source,
    ToolRun,
    is_run,
)
from evalshift_otel.model.values import text_of
from evalshift_otel.settings import configuration, switch
from evalshift_otel_exporters import handover
from evalshift_otel_exporters.envelope import span_content
from evalshift_otel_exporters.masking.renamer import Renamer
from evalshift_otel_instrumentors.tracing import threads
from evalshift_otel_instrumentors.tracing.call_site import call_site
from evalshift_otel_instrumentors.tracing.providers import Outlet, providers
from evalshift_otel_instrumentors.tracing.sampler import STARTING
from evalshift_otel_instrumentors.tracing.scope import Group, Scope
from evalshift_otel_instrumentors.tracing.tracker import tracker

S = TypeVar("S", bound=Scope)


def may_begin_run(ctx: Context) -> bool:
    if not switch.is_on() or is_suppressed(ctx):
        return False
    if configuration.settings().sdk_disabled:
        outcomes.warn_once("EVALSHIFT_CAPTURE is on, but so is OTEL_SDK_DISABLED. Unset it to get captures.")
        return False
    return True


def begin(scope: S, ctx: Context, attributes: dict[str, Any] | None = None) -> S:
    """Start the scope's span. Whoever calls this must `finish` the scope, or `abandon` it."""
    record, parent = scope.record, scope.parent
    marked, redact = is_run(record), record.redact
    scope.export = providers.processor.export
    scope.inherit(ctx)
    if marked:
        record.redact = redact
    if record.source is Source.FRAMEWORK and (parent is None or isinstance(record, ModelCall)):
        note_origin(scope, ctx)
    if parent is None or parent.group is None or marked:
        threads.install()
        lifecycle.arm_exit()
        group = Group(scope)
    else:
        group = parent.group
    scope.group = group
    group.own_spans += 1
    record.emitter = f"{names.SCOPE}.{record.source.name}"
    record.start = group.now()
    try:
        _start_span(scope, ctx, attributes)
        ids = scope.span.get_span_context()
        record.trace_id, record.span_id = ids.trace_id, ids.span_id
        if group.root is scope and record.kept is not False:
            tracker.hold(group)
    except BaseException as error:
        abandon(scope, error)
        raise outcomes.Counted from None
    if not group.dropped:
        group.open[scope] = None
    return scope


def note_origin(scope: Scope, ctx: Context) -> None:
    """Note where the application made the call, which names an agent that has no tools to go by."""
    if scope.record.kept is not False:
        span_name = "" if scope.parent else getattr(get_current_span(ctx), "name", "")
        scope.record.origin = call_site() or span_name


def _start_span(scope: Scope, ctx: Context, attributes: dict[str, Any] | None) -> None:
    record, parent, host = scope.record, scope.parent, providers.host()
    current = scope.beneath = get_current_span(ctx)
    # A framework's spans are never made current, so the context cannot lead to them.
    if parent and (host is None or current is parent.beneath or parent.record.source is Source.FRAMEWORK):
        ctx = set_span_in_context(parent.span, ctx)
    ctx = context.set_value(STARTING, scope, ctx)
    name, described = _name_and_attributes(record)
    kind = SpanKind.CLIENT if isinstance(record, ModelCall) else SpanKind.INTERNAL
    record.service = (host or providers.private()).service
    if host is not None:
        scope.described, found = described, described | (attributes or {})
        scope.span = host.tracer.start_span(name, ctx, kind, found, start_time=record.start)
        scope.beneath = None if _may_be_current(scope, current, host) else current
    # The host may have switched our tracer off. Nobody else sees a private span, so it needs no attributes.
    if host is None or (record.kept is not False and not scope.span.is_recording()):
        scope.span = providers.private().tracer.start_span(name, ctx, kind, start_time=record.start)


def _may_be_current(scope: Scope, current: Any, host: Outlet) -> bool:
    """Only if that changes neither how the host's spans are sampled, nor where its own code writes."""
    own, above = scope.span.get_span_context(), current.get_span_context()
    if not (own.trace_flags.sampled and (above.trace_flags.sampled if above.is_valid else host.keeps_roots)):
        return False
    belongs_to_host = current.is_recording() and not (
        scope.parent and scope.parent.own and current is scope.parent.span
    )
    return scope.record.source is Source.HOOK or not belongs_to_host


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
            # Attributes cost, so they are set at the start. Only a failure, or a model's reply, adds any.
            has_reply = isinstance(record, ModelCall) and record.end != record.start
            if scope.described and (record.failure or has_reply):
                _describe_end(scope)
            if span.context.trace_flags.sampled:
                _prepare_for_host(scope, group)
            span.end(record.end)
        tracker.end(scope, span)
    except BaseException as fault:
        abandon(scope, fault)


def _describe_end(scope: Scope) -> None:
    known, (_, found) = scope.described, _name_and_attributes(scope.record)
    scope.span.set_attributes({key: value for key, value in found.items() if known.get(key) != value})
    if scope.record.failure:
        scope.span.set_status(StatusCode.ERROR)  # With no description: an exception's text is content.


def _prepare_for_host(scope: Scope, group: Group) -> None:
    """Add the masked attributes to a span that the host exports."""
    record, settings = scope.record, configuration.settings()
    handover.handled.put((record.trace_id, record.span_id), None)
    scope.span.set_attributes(span_content.masked_attributes(record, settings))
    if settings.export_content:
        if isinstance(record, Agent) and group.root is scope:
            record.spans = group.own_spans
        group.renamer = group.renamer or Renamer(settings)
        scope.span.set_attributes(span_content.content_attributes(record, settings, group.renamer))


def abandon(scope: Scope, fault: BaseException) -> None:
    """Drop the scope's whole run because of a limit or a fault, and end its span."""
    try:
        tracker.drop(scope.group, fault)
    finally:
        with guard:
            if scope.group is not None:
                tracker.end(scope, scope.span)
            if scope.span is not None and scope.span.is_recording():
                scope.span.end()


def _name_and_attributes(record: Record) -> tuple[str, dict[str, Any]]:
    """All that is known of the span so far, and needs no masking. No content is among it."""
    known: dict[str, Any]
    if isinstance(record, ModelCall):
        kind, subject = record.operation, record.deployment or record.model
        known = {
            names.REQUEST_MODEL: subject,
            names.PROVIDER: record.provider,
            names.RESPONSE_MODEL: record.deployment and record.model,
            names.RESPONSE_ID: record.response_id,
            names.FINISH_REASONS: record.finish_reasons,
            names.INPUT_TOKENS: record.input_tokens,
            names.OUTPUT_TOKENS: record.output_tokens,
        }
    elif isinstance(record, ToolRun):
        kind, subject = names.EXECUTE_TOOL, record.name
        known = {names.TOOL_NAME: subject, names.TOOL_CALL_ID: record.call_id}
    elif isinstance(record, Retrieval):
        kind, subject = names.RETRIEVAL, record.name
        known = {names.DATA_SOURCE: subject}
    else:
        assert isinstance(record, Agent)
        is_flow, subject = record.role is Role.FLOW, record.name
        kind = names.INVOKE_WORKFLOW if is_flow else names.INVOKE_AGENT
        known = {names.WORKFLOW_NAME if is_flow else names.AGENT_NAME: subject, names.SUITE: record.suite}
    known[names.ERROR_TYPE] = record.failure and record.failure.category
    found: dict[str, Any] = {names.OPERATION: kind, **dict(compress(known.items(), known.values()))}
    if isinstance(record, ModelCall) and record.config:
        for key in ("temperature", "top_p", "max_tokens"):
            if type(value := record.config.get(key)) in (int, float):
                found[f"gen_ai.request.{key}"] = value
    return f"{kind} {subject}" if subject else kind, found
