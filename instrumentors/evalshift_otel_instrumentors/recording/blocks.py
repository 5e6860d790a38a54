"""The `with` blocks of the recording API. Each serves `async with` too."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from evalshift_otel_instrumentors.recording import loader
from evalshift_otel_instrumentors.recording.faults import guarded
from evalshift_otel_instrumentors.recording.options import RunOptions
from evalshift_otel_instrumentors.tracing import conversation_block

if TYPE_CHECKING:
    from evalshift_otel_instrumentors.recording.model_calls import HandCall
    from evalshift_otel_instrumentors.recording.protocol import Step

T = TypeVar("T")


class _Block(Generic[T]):
    def __enter__(self) -> T:
        raise NotImplementedError

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> T:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.__exit__(kind, error, trace)


class Session(_Block[object | None]):
    def __init__(self, options: RunOptions, agent_input: Any) -> None:
        self._options = options
        self._input = agent_input
        self._step: Step | None = None

    def __enter__(self) -> object | None:
        return self._enter(sys._getframe(1))

    async def __aenter__(self) -> object | None:
        return self._enter(sys._getframe(1))

    @guarded
    def _enter(self, caller: FrameType) -> object | None:
        self._step = loader.begin_run(self._options, None, self._input, caller)
        if self._step is None:
            return None
        self._step.enter()
        return self if self._step.recording else None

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
        self._ids = loader.name_conversation(self._id), conversation_block.current.get()
        # An interrupt can skip the block's exit, and later runs must not take on its conversation.
        self._collected = weakref.finalize(self, _leave_conversation, *self._ids)
        self._collected.atexit = False
        conversation_block.current.set(self._ids[0])

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        _leave_conversation(*self._ids)
        self._collected.detach()


@guarded
def _leave_conversation(mine: list[str] | None, outer: list[str] | None) -> None:
    if conversation_block.current.get() is mine:  # Not so if a generator is closed by another task.
        conversation_block.current.set(outer)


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
