"""The life of the process: forks, resets, flushing and exit, also under hosts that skip `atexit`."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import time
from bisect import insort
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Literal

from evalshift_otel._internal.guard import guard, ignoring
from evalshift_otel._internal.patching import Patches


class Listener:
    """Holds state for as long as the process lives, and is told of its forks, resets, flushes and exit."""

    stage = 2
    """Each stage feeds the next, and so is told before it: the tracker, the runtime, and then storage."""

    def after_fork(self) -> None:
        """In the child: leave the parent's work to the parent, and replace locks, which may be held."""

    def reset(self) -> None:
        """At `reset_config()`."""

    def flush(self, timeout: float | None) -> bool:
        """Wait for finished runs to be stored, and say whether they are."""
        return True

    def stand_by(self) -> None:
        """Before exit, at the last moment at which a thread can start."""

    def finish(self) -> None:
        """At exit, perhaps more than once: end whatever is still waiting, and store it."""


listeners: list[Listener] = []
finishing: set[int] = set()
"""The threads that are inside `finish`. They leave their writes to a thread that they can give up on."""
_armed: set[object] = set()


def add_listener(listener: Listener) -> None:
    insort(listeners, listener, key=attrgetter("stage"))


def after_fork(action: Callable[[], object]) -> None:
    """Run `action` in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def arm_exit() -> None:
    """Make sure that this process runs `finish`, even under a host that skips `atexit`."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and os.getpid() not in _armed:
        from multiprocessing.util import Finalize

        Finalize(None, finish, exitpriority=-1)
        _armed.add(os.getpid())  # A child inherits the other two hooks, but not this one.
    celery = getattr(sys.modules.get("celery.signals"), "worker_process_shutdown", None)
    if celery and "celery" not in _armed:
        celery.connect(lambda **details: finish(), weak=False)  # A process of its pool ends by `os._exit`.
        _armed.add("celery")
    if (server := getattr(sys.modules.get("uvicorn.server"), "Server", None)) and server not in _armed:
        Patches().wrap(server, "shutdown", _on_uvicorn_shutdown)
        _armed.add(server)


async def _on_uvicorn_shutdown(shutdown: Any, server: object, args: Any, kwargs: Any) -> None:
    """After its shutdown uvicorn raises SIGTERM again. Stopped in another way, the program may go on."""
    await shutdown(*args, **kwargs)
    if signal.SIGTERM in getattr(server, "_captured_signals", ()):
        finish()


def exiting() -> bool:
    return not threading.main_thread().is_alive()


def tell(event: Literal["after_fork", "reset", "stand_by", "finish"]) -> None:
    """Call this method of each listener. A fault in one does not keep the others from being told."""
    for listener in listeners:
        with guard:
            getattr(listener, event)()


def flush(timeout: float | None) -> bool:
    deadline = None if timeout is None else time.monotonic() + timeout
    stored = True
    for listener in listeners:
        done = False
        with guard:
            done = listener.flush(None if deadline is None else max(0.0, deadline - time.monotonic()))
        stored = stored and done
    return stored


def finish() -> None:
    finishing.add(thread := threading.get_ident())
    try:
        tell("finish")
    finally:
        finishing.discard(thread)


after_fork(lambda: tell("after_fork"))
atexit.register(finish)
with ignoring(RuntimeError):  # Shutdown has begun.
    # `concurrent.futures` relies on this hook too.
    threading._register_atexit(tell, "stand_by")  # type: ignore[attr-defined]
