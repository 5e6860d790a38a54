"""Sessions whose `with` block is in a generator.

Such a block cannot live in the context alone: its generator may be resumed from another thread, or in turn
with another on the same one. So what runs while its frame is on the stack belongs to it.
"""

from __future__ import annotations

import sys
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import FrameType

from opentelemetry.context import Context
from opentelemetry.trace import get_current_span

from evalshift_otel_instrumentors.tracing.scope import Scope


def can_yield(frame: FrameType) -> bool:
    """A generator behind `@contextmanager` does not count: it yields so that its caller is in the block."""
    if not frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
        return False
    return frame.f_back is None or frame.f_back.f_globals.get("__name__") != "contextlib"


class GeneratorSessions:
    def __init__(self) -> None:
        self._by_frame: dict[int, Scope] = {}
        """By the id of the frame. Holding the frame itself could keep its generator from being closed."""
        self._frames: dict[Scope, tuple[int, Scope | None]] = {}

    def add(self, frame: FrameType, scope: Scope, ctx: Context) -> None:
        scope.beneath = get_current_span(ctx)  # Its span would stay current for the generator's consumer.
        self._frames[scope] = (id(frame), self._by_frame.get(id(frame)))
        self._by_frame[id(frame)] = scope

    def discard(self, scope: Scope) -> None:
        if (entry := self._frames.pop(scope, None)) is not None:
            key, outer = entry
            self._by_frame.pop(key, None)
            if outer in self._frames:
                self._by_frame[key] = outer

    def running(self) -> Scope | None:
        """The innermost such session whose generator is being advanced."""
        frame: FrameType | None = sys._getframe(1) if self._by_frame else None
        while frame is not None and id(frame) not in self._by_frame:
            frame = frame.f_back
        return None if frame is None else self._by_frame.get(id(frame))

    def is_suspended(self, scope: Scope) -> bool:
        return scope in self._frames and self.running() is not scope
