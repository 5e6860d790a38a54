"""Hosts that end a process in good order, but without running `atexit`."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from typing import Any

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
