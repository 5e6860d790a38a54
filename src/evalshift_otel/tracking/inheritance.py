"""What a new span takes from the code around it: its parent, conversation, sampling and redactor."""

from __future__ import annotations

from typing import Any

from opentelemetry import baggage
from opentelemetry.context import Context
from opentelemetry.trace import get_current_span

from evalshift_otel._internal import lifecycle, limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel.model import attributes
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.tracking import conversation_block
from evalshift_otel.tracking.scope import KEY, Scope

dropped_traces: Recent[int, None] = Recent(limits.REMEMBERED)
"""Traces in which the sampler dropped a third party's run, so that no span marks its extent."""
lifecycle.after_fork(dropped_traces.reset)


def conversation_here(parent: Scope | None, ctx: Context) -> Conversation | None:
    """The conversation named around this point, unless it is already that of an enclosing run."""
    block = conversation_block.conversation.get()
    if block and (parent is None or block is not parent.named):
        return Conversation.named(block[0])
    name = attributes.conversation_id(baggage.get_all(ctx)) if parent is None else None
    return Conversation.named(name) if name else None


def is_left_out(ctx: Context) -> bool:
    """Whether this point is inside a run that has no spans because it is not recorded."""
    if conversation_block.left_out.get():
        return True
    span = get_current_span(ctx)
    return not span.is_recording() and span.get_span_context().trace_id in dropped_traces


def inherit(scope: Scope, ctx: Context) -> None:
    record, parent = scope.record, scope.parent
    block = conversation_block.conversation.get()
    if record.conversation is None and (parent is None or block is not parent.named):
        record.conversation = conversation_here(parent, ctx)
    scope.named = block
    if parent is not None:
        record.parent_id = parent.record.span_id
    if record.kept is None:
        record.kept = parent.record.kept if parent else (False if is_left_out(ctx) else None)
    if record.redact is None:
        # A task that outlives its run is no longer part of it, but its data is as sensitive.
        source: Any = parent or ctx.get(KEY)
        record.redact = (
            source.record.redact if source and (parent or callable(source.record.redact)) else None
        )
