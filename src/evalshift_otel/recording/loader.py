"""The way from `capture` into the modules that need OpenTelemetry, which load only once the gate is open."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evalshift_otel.settings import gate
from evalshift_otel.settings.gate import is_open
from evalshift_otel.tracking import conversation_block
from evalshift_otel.tracking.conversation_block import LeftOut

if TYPE_CHECKING:
    from evalshift_otel.recording.model_calls import HandCall
    from evalshift_otel.recording.options import RunOptions
    from evalshift_otel.recording.wrappers import Begin, Step


_steps: Any = None


def steps() -> Any:
    global _steps
    if _steps is None:
        from evalshift_otel.recording import steps

        _steps = steps
    return _steps


def report(error: Exception) -> None:
    from evalshift_otel._internal import guard

    guard.report(error)


def preload() -> None:
    """Import at start-up rather than in the first request."""
    try:
        if is_open():
            steps().warm_up()
    except Exception as error:
        report(error)


def run_starter(options: RunOptions) -> Begin:
    """What begins a run. A session has no `binder`: its `args` are its input, and its `kwargs` its frame."""

    def begin(binder: Any, args: Any, kwargs: Any) -> Step | None:
        try:
            if not is_open():
                return None
            step: Step | None = (_steps or steps()).begin_run(options, binder, args, kwargs)
        except Exception as error:
            report(error)
            return LeftOut((True,))
        return step

    return begin


def begin_tool(name: str, binder: Any, args: Any, kwargs: Any) -> Step | None:
    if not gate.opened or conversation_block.left_out.get():
        return None
    try:
        step: Step | None = steps().begin_tool(name, binder, args, kwargs)
    except Exception as error:
        report(error)
        return None
    return step


def hand_call(model_id: Any, input: Any, tools: Any, config: Any) -> HandCall | None:
    if not gate.opened or conversation_block.left_out.get():
        return None
    try:
        call: HandCall | None = steps().hand_call(model_id, input, tools, config)
    except Exception as error:
        report(error)
        return None
    return call
