"""The way from `capture` into the modules that need OpenTelemetry, which load only once the gate is open."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, cast

from evalshift_otel.recording.faults import guarded
from evalshift_otel.settings import gate

if TYPE_CHECKING:
    from evalshift_otel.recording.model_calls import HandCall
    from evalshift_otel.recording.options import RunOptions
    from evalshift_otel.recording.protocol import Step


@cache
def steps() -> Any:
    from evalshift_otel.recording import steps

    return steps


@guarded
def preload() -> None:
    """Import at start-up rather than in the first request."""
    if gate.is_open():
        steps().warm_up()


@guarded
def begin_run(options: RunOptions, binder: Any, args: Any, kwargs: Any) -> Step | None:
    """A session has no `binder`: its `args` are its input, and its `kwargs` its frame."""
    return steps().begin_run(options, binder, args, kwargs) if gate.is_open() else None


@guarded
def begin_tool(name: str, binder: Any, args: Any, kwargs: Any) -> Step | None:
    return steps().begin_tool(name, binder, args, kwargs) if gate.opened else None


@guarded
def hand_call(model_id: Any, input: Any, tools: Any, config: Any) -> HandCall | None:
    return steps().hand_call(model_id, input, tools, config) if gate.opened else None


@guarded
def name_conversation(conversation_id: object) -> list[str] | None:
    if gate.is_open():
        return cast("list[str] | None", steps().name_conversation(conversation_id))
    # The gate may open inside the block.
    return [conversation_id] if isinstance(conversation_id, str) and conversation_id else None
