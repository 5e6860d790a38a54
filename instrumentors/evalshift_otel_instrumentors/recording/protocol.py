"""What the wrappers, which need no OpenTelemetry, ask of a run or tool call."""

from __future__ import annotations

from typing import Any, Protocol

YIELDED: Any = object()
"""A generator's result is what it yielded."""


class Step(Protocol):
    """A run or a tool call that has begun. No method raises an exception of ours.

    The application's own can come at any point, from a signal, so `leave` and `finish` may be called twice.
    """

    recording: bool
    """False in a run that is sampled out."""

    def enter(self) -> None:
        """Put what runs from now on inside this step."""

    def leave(self) -> None: ...

    def pause(self) -> None:
        """Leave at a generator's `yield`, remembering the context that its body has built."""

    def yielded(self, item: Any) -> None: ...

    def finish(self, result: Any, error: BaseException | None) -> None: ...

    def outlived(self) -> None:
        """Its result holds a stream that we cannot follow, and that may do the rest of its work."""
