"""The ways into recording. The modules that need OpenTelemetry load only once capture is on."""

from __future__ import annotations

import sys
import weakref
from contextlib import AbstractContextManager
from functools import cache
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from evalshift_otel.model.conversations import current_block
from evalshift_otel.settings import switch
from evalshift_otel_instrumentors.recording.declared import Binder, RunOptions
from evalshift_otel_instrumentors.recording.wrappers import guarded

if TYPE_CHECKING:
    from evalshift_otel_instrumentors.recording.steps import HandCall, RunStep, Step

T = TypeVar("T")


@cache
def _steps() -> Any:
    from evalshift_otel_instrumentors.recording import steps

    return steps


@guarded
def preload() -> None:
    """Import at start-up rather than in the first request."""
    if switch.is_on():
        _steps().prepare()


@guarded
def begin_step(declared: RunOptions | str, binder: Binder, args: Any, kwargs: Any) -> Step | None:
    """Begin a call of a decorated agent, or of the tool with this name."""
    if isinstance(declared, str):
        return _steps().begin_tool(declared, binder, args, kwargs) if switch.was_on else None
    return _steps().begin_run(declared, binder, args, kwargs) if switch.is_on() else None


@guarded
def hand_call(model_id: Any, input: Any, tools: Any, config: Any) -> HandCall | None:
    return _steps().hand_call(model_id, input, tools, config) if switch.was_on else None


class _Block(AbstractContextManager[T]):
    """A `with` block that serves `async with` too."""

    async def __aenter__(self) -> T:
        return self.__enter__()

    async def __aexit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self.__exit__(kind, error, trace)


class Session(_Block[object | None]):
    def __init__(self, options: RunOptions, agent_input: Any) -> None:
        self._options = options
        self._input = agent_input
        self._step: RunStep | None = None

    def __enter__(self) -> object | None:
        return self._enter(sys._getframe(1))

    async def __aenter__(self) -> object | None:
        return self._enter(sys._getframe(1))

    @guarded
    def _enter(self, caller: FrameType) -> object | None:
        step = self._step = _steps().begin_run(self._options, None, self._input) if switch.is_on() else None
        if step is None:
            return None
        step.enter_block(self, caller)
        return None if step.record.kept is False else self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._step is not None:
            try:
                self._step.leave()
            finally:
                self._step.finish(None, error)


class ConversationBlock(_Block[None]):
    def __init__(self, conversation_id: object) -> None:
        self._id = conversation_id

    def __enter__(self) -> None:
        self._ids = _name_conversation(self._id), current_block.get()
        # An interrupt can skip the block's exit, and later runs must not take on its conversation.
        self._collected = weakref.finalize(self, _leave_conversation, *self._ids)
        self._collected.atexit = False
        current_block.set(self._ids[0])

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        _leave_conversation(*self._ids)
        self._collected.detach()


@guarded
def _name_conversation(conversation_id: object) -> list[str] | None:
    if switch.is_on():
        conversation_id = _steps().name_conversation(conversation_id)
    # Even with capture off the block counts, since capture may be switched on inside it.
    return [conversation_id] if isinstance(conversation_id, str) and conversation_id else None


@guarded
def _leave_conversation(mine: list[str] | None, outer: list[str] | None) -> None:
    if current_block.get() is mine:  # Not so if a generator is closed by another task.
        current_block.set(outer)


class ModelCallRecorder(_Block["ModelCallRecorder"]):
    """A model call in progress. Outside a run its methods do nothing."""

    def __init__(self, call: HandCall | None) -> None:
        self._call = call

    def __enter__(self) -> ModelCallRecorder:
        if self._call:
            self._call.begin()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._call:
            self._call.finish(error)
        self._call = None

    def add_text(self, text: str) -> None:
        """Add a piece of the reply. The output is the pieces joined."""
        if self._call:
            self._call.add_text(text)

    def set_usage(
        self,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cost_usd: float = 0.0,
        latency_ms: int | None = None,
    ) -> None:
        if self._call:
            self._call.set_usage(input_tokens, output_tokens, cost_usd, latency_ms)

    def set_requested_tool_calls(self, calls: Any) -> None:
        """Give the tool calls that the model asked for, each `{name, arguments, call_id}`."""
        if self._call:
            self._call.set_requested(calls)

    def set_generation_config(self, config: Any) -> None:
        if self._call:
            self._call.set_config(config)
