"""The life of the process: forks, resets, flushing and exit."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable

from evalshift_otel._internal import hard_exits
from evalshift_otel._internal.guard import guard


class Resident:
    """Holds state for as long as the process lives: the runtime, or what all sinks of one kind share."""

    def after_fork(self) -> None:
        """In the child: leave the parent's work to the parent, and replace locks, which may be held."""

    def reset(self) -> None:
        """At `reset_config()`."""

    def flush(self, timeout: float | None) -> bool:
        """Wait for finished runs to be stored, and say whether they are."""
        return True

    def finish(self) -> None:
        """At exit, perhaps more than once: end whatever is still waiting, and store it."""


residents: list[Resident] = []
"""Each feeds those after it, so runtimes go in at the front."""


def after_fork(action: Callable[[], object]) -> None:
    """Run `action` in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def arm_exit() -> None:
    """Make sure that this process runs `finish`, even if its host skips `atexit`."""
    hard_exits.arm(finish)


def exiting() -> bool:
    return not threading.main_thread().is_alive()


def reset() -> None:
    for resident in residents:
        resident.reset()


def flush(timeout: float | None) -> bool:
    deadline = None if timeout is None else time.monotonic() + timeout
    stored = True
    for resident in residents:
        done = False
        with guard:
            done = resident.flush(None if deadline is None else max(0.0, deadline - time.monotonic()))
        stored = stored and done
    return stored


def finish() -> None:
    for resident in residents:
        with guard:
            resident.finish()


def _forked() -> None:
    for resident in residents:
        resident.after_fork()


after_fork(_forked)
atexit.register(finish)
