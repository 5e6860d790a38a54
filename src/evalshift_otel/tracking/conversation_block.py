"""What a block of code inherits without any span. Nothing here needs OpenTelemetry to be imported."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import Any

conversation: ContextVar[list[str] | None] = ContextVar("evalshift_conversation", default=None)
"""Holds the id given to the innermost `capture.conversation`."""

left_out: ContextVar[LeftOut | None] = ContextVar("evalshift_left_out", default=None)
"""True inside a run that is not recorded: what it calls must not be mistaken for runs of their own."""


class LeftOut(list[bool]):
    """The step of such a run, made as `LeftOut((True,))`. Emptied at its end: tasks may live on."""

    __slots__ = ()

    def enter(self) -> Any:
        outer = left_out.get()
        left_out.set(self)
        return outer

    def leave(self, outer: Any) -> None:
        if left_out.get() is self:
            left_out.set(outer)

    pause = leave

    def yielded(self, item: Any) -> None:
        return None

    def finish(self, result: Any, error: BaseException | None) -> None:
        self.clear()


def _forked() -> None:
    """A pool forks its workers inside whichever request comes first, and they go on to serve others."""
    conversation.set(None)
    left_out.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)
