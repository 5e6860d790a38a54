"""The life of the process: forks, resets, flushing and exit, also under hosts that skip `atexit`."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches

_armed: set[object] = set()


def arm(finish: Callable[[], None]) -> None:
    """Have each such host that the application has imported call `finish` at the end."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and os.getpid() not in _armed:
        from multiprocessing.util import Finalize

        Finalize(None, finish, exitpriority=-1)
        _armed.add(os.getpid())  # A child inherits the other two hooks, but not this one.
    for module, name, hook in _HOSTS:
        if module not in _armed and (target := getattr(sys.modules.get(module), name, None)):
            hook(target, finish)
            _armed.add(module)


def _hook_celery(shutdown: Any, finish: Callable[[], None]) -> None:
    """A process of its pool ends by `os._exit`."""
    shutdown.connect(lambda **details: finish(), weak=False)


def _hook_uvicorn(server_class: type, finish: Callable[[], None]) -> None:
    """After its shutdown it raises SIGTERM again. Stopped in another way, the program may go on."""

    async def shutdown(wrapped: Any, server: object, args: Any, kwargs: Any) -> None:
        await wrapped(*args, **kwargs)
        if signal.SIGTERM in getattr(server, "_captured_signals", ()):
            finish()

    Patches().wrap(server_class, "shutdown", shutdown)


_HOSTS: tuple[tuple[str, str, Callable[[Any, Callable[[], None]], None]], ...] = (
    ("celery.signals", "worker_process_shutdown", _hook_celery),
    ("uvicorn.server", "Server", _hook_uvicorn),
)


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
    arm(finish)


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
