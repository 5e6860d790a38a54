"""What a new span takes from the code around it: its parent, conversation, sampling and redactor."""

from __future__ import annotations

from typing import Any

from opentelemetry import baggage
from opentelemetry.context import Context

from evalshift_otel.model import attributes
from evalshift_otel.model.conversations import Conversation
from evalshift_otel_instrumentors.tracing import conversation_block
from evalshift_otel_instrumentors.tracing.scope import KEY, Scope


def conversation_here(parent: Scope | None, ctx: Context) -> Conversation | None:
    """The conversation named around this point, unless it is already that of an enclosing run."""
    block = conversation_block.current.get()
    if block and (parent is None or block is not parent.named):
        return Conversation.named(block[0])
    name = attributes.conversation_id(baggage.get_all(ctx)) if parent is None else None
    return Conversation.named(name) if name else None


def inherit(scope: Scope, ctx: Context) -> None:
    record, parent = scope.record, scope.parent
    record.conversation = record.conversation or conversation_here(parent, ctx)
    scope.named = conversation_block.current.get()
    if parent is not None:
        record.parent_id = parent.record.span_id
        record.draw, record.kept = parent.record.draw, parent.record.kept
        if scope.own and not parent.own and record.conversation is None:
            record.conversation = parent.record.conversation  # Their span is exported without it.
    if record.redact is None:
        # A task that outlives its run is no longer part of it, but its data is as sensitive.
        source: Any = parent or ctx.get(KEY)
        record.redact = (
            source.record.redact if source and (parent or callable(source.record.redact)) else None
        )
