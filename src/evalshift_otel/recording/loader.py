"""The way from `capture` into the modules that need OpenTelemetry, which load only once the gate is open."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from evalshift_otel import ambient, gate

if TYPE_CHECKING:
    from evalshift_otel.recording.model_calls import HandCall
    from evalshift_otel.recording.options import RunOptions
    from evalshift_otel.recording.wrappers import Step


class LeftOut:
    """A run that is not recorded. What it calls must not be mistaken for runs of their own."""

    __slots__ = ("_mark",)

    def __init__(self) -> None:
        self._mark = [True]

    def enter(self) -> Any:
        outer = ambient.left_out.get()
        ambient.left_out.set(self._mark)
        return outer

    def leave(self, outer: Any) -> None:
        if ambient.left_out.get() is self._mark:
            ambient.left_out.set(outer)

    pause = leave

    def yielded(self, item: Any) -> None:
        return None

    def finish(self, result: Any, error: BaseException | None) -> None:
        self._mark.clear()


@cache
def steps() -> Any:
    from evalshift_otel.recording import steps

    return steps


def report(error: Exception) -> None:
    from evalshift_otel import outcomes

    outcomes.report(error)


def preload() -> None:
    """Import at start-up rather than in the first request."""
    try:
        if gate.is_open():
            steps().warm_up()
    except Exception as error:
        report(error)


def begin_run(options: RunOptions, function: Any, args: Any, kwargs: Any) -> Step | None:
    """Begin a run of `function`, or with None a session whose input is `args`."""
    try:
        step: Step | None = steps().begin_run(options, function, args, kwargs)
    except Exception as error:
        report(error)
        return LeftOut()
    return step


def begin_tool(name: str, function: Any, args: Any, kwargs: Any) -> Step | None:
    if ambient.left_out.get():
        return None
    try:
        step: Step | None = steps().begin_tool(name, function, args, kwargs)
    except Exception as error:
        report(error)
        return None
    return step


def hand_call(model_id: Any, input: Any, tools: Any, config: Any) -> HandCall | None:
    if not gate.opened or ambient.left_out.get():
        return None
    try:
        call: HandCall | None = steps().hand_call(model_id, input, tools, config)
    except Exception as error:
        report(error)
        return None
    return call
