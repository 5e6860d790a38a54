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

from evalshift_otel._internal import lifecycle
from evalshift_otel.tracking.scope import Scope

sessions: dict[int, Scope] = {}
"""By the id of the frame. Holding the frame itself could keep its generator from ever being closed."""

_frames: dict[Scope, tuple[int, Scope | None]] = {}


def can_yield(frame: FrameType) -> bool:
    """A generator behind `@contextmanager` does not count: it yields so that its caller is in the block."""
    if not frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
        return False
    return frame.f_back is None or frame.f_back.f_globals.get("__name__") != "contextlib"


def add(frame: FrameType, scope: Scope, ctx: Context) -> None:
    scope.beneath = get_current_span(ctx)  # Its span would stay current for the generator's consumer.
    _frames[scope] = (id(frame), sessions.get(id(frame)))
    sessions[id(frame)] = scope


def discard(scope: Scope) -> None:
    if (entry := _frames.pop(scope, None)) is not None:
        key, outer = entry
        sessions.pop(key, None)
        if outer in _frames:
            sessions[key] = outer


def running() -> Scope | None:
    """The innermost such session whose generator is being advanced."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and id(frame) not in sessions:
        frame = frame.f_back
    return None if frame is None else sessions.get(id(frame))


def is_suspended(scope: Scope) -> bool:
    return scope in _frames and running() is not scope


lifecycle.after_fork(sessions.clear)
lifecycle.after_fork(_frames.clear)
