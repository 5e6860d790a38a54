"""The way from `capture` into the modules that need OpenTelemetry, which load only once capture is on."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, cast

from evalshift_otel.settings import switch
from evalshift_otel_instrumentors.recording.faults import guarded

if TYPE_CHECKING:
    from evalshift_otel_instrumentors.recording.model_calls import HandCall
    from evalshift_otel_instrumentors.recording.options import RunOptions
    from evalshift_otel_instrumentors.recording.protocol import Step


@cache
def steps() -> Any:
    from evalshift_otel_instrumentors.recording import steps

    return steps


@guarded
def preload() -> None:
    """Import at start-up rather than in the first request."""
    if switch.is_on():
        steps().warm_up()


@guarded
def begin_run(options: RunOptions, binder: Any, args: Any, kwargs: Any) -> Step | None:
    """A session has no `binder`: its `args` are its input, and its `kwargs` its frame."""
    return steps().begin_run(options, binder, args, kwargs) if switch.is_on() else None


@guarded
def begin_tool(name: str, binder: Any, args: Any, kwargs: Any) -> Step | None:
    return steps().begin_tool(name, binder, args, kwargs) if switch.was_on else None


@guarded
def hand_call(model_id: Any, input: Any, tools: Any, config: Any) -> HandCall | None:
    return steps().hand_call(model_id, input, tools, config) if switch.was_on else None


@guarded
def name_conversation(conversation_id: object) -> list[str] | None:
    if switch.is_on():
        return cast("list[str] | None", steps().name_conversation(conversation_id))
    # Capture may be switched on inside the block.
    return [conversation_id] if isinstance(conversation_id, str) and conversation_id else None
