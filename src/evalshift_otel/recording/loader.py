"""The way from `capture` into the modules that need OpenTelemetry, which load only once the gate is open."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from evalshift_otel.settings import gate

if TYPE_CHECKING:
    from evalshift_otel.recording.model_calls import HandCall
    from evalshift_otel.recording.options import RunOptions
    from evalshift_otel.recording.protocol import Step


@cache
def steps() -> Any:
    from evalshift_otel.recording import steps

    return steps


def report(error: BaseException) -> None:
    """Count the fault, and drop the run in progress, if there is one."""
    if steps.cache_info().currsize:
        steps().lose_step(error)
    else:
        from evalshift_otel._internal import guard

        guard.report(error)


def _guarded(name: str, *args: Any) -> Any:
    try:
        return getattr(steps(), name)(*args)
    except BaseException as error:
        report(error)
        return None


def preload() -> None:
    """Import at start-up rather than in the first request."""
    if gate.is_open():
        _guarded("warm_up")


def begin_run(options: RunOptions, binder: Any, args: Any, kwargs: Any) -> Step | None:
    """A session has no `binder`: its `args` are its input, and its `kwargs` its frame."""
    return _guarded("begin_run", options, binder, args, kwargs) if gate.is_open() else None


def begin_tool(name: str, binder: Any, args: Any, kwargs: Any) -> Step | None:
    return _guarded("begin_tool", name, binder, args, kwargs) if gate.opened else None


def hand_call(model_id: Any, input: Any, tools: Any, config: Any) -> HandCall | None:
    return _guarded("hand_call", model_id, input, tools, config) if gate.opened else None
