"""The life of the process: forks, resets, deadlines, flushing and exit."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from enum import IntEnum

from evalshift_otel._internal.guard import guard

_TICK_SECONDS = 1.0


class Stage(IntEnum):
    """The order of work at exit: each stage feeds the next."""

    OPEN_RUNS = 0
    BUFFERED_SPANS = 1
    WAITING_RUNS = 2
    STORAGE = 3


_resets: list[Callable[[], None]] = []
_exits: list[tuple[Stage, Callable[[], None]]] = []
_flushers: list[Callable[[float | None], bool]] = []
_watched: dict[Callable[[], bool], None] = {}
_ticker: threading.Thread | None = None
_ticker_lock = threading.RLock()
_exit_armed = False
_local = threading.local()


def after_fork(action: Callable[[], None]) -> None:
    """Run `action` in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def on_reset(action: Callable[[], None]) -> None:
    """Run `action` at every `reset_config()`."""
    _resets.append(action)


def reset() -> None:
    for action in _resets:
        action()


def at_exit(stage: Stage, action: Callable[[], None]) -> None:
    """Run `action` when the process ends. Call `arm_exit` whenever it comes to have work."""
    _exits.append((stage, action))


def arm_exit() -> None:
    """Make sure that this process runs the exit work: `multiprocessing` children skip `atexit`."""
    global _exit_armed
    multiprocessing = sys.modules.get("multiprocessing")
    if not _exit_armed and multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        _exit_armed = True
        Finalize(None, finish, exitpriority=-1)


def exiting() -> bool:
    return not threading.main_thread().is_alive()


def finish() -> None:
    """End whatever is still waiting, and store it."""
    for _, action in sorted(_exits, key=lambda entry: entry[0]):
        with guard:
            action()


def on_flush(wait: Callable[[float | None], bool]) -> None:
    """Have `flush_captures` call `wait(seconds left)`, in order of registration."""
    _flushers.append(wait)


def flush_captures(timeout: float | None = None) -> bool:
    """Wait up to `timeout` seconds for finished runs to be stored.

    False means that one still is not, or that one could not be stored since the last flush. Runs in
    progress are left alone: they may be another user's.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    stored = True
    for wait in _flushers:
        done = False
        with guard:
            done = wait(None if deadline is None else max(0.0, deadline - time.monotonic()))
        stored = stored and done
    return stored


def watch(check: Callable[[], bool]) -> None:
    """Call `check` about once a second, on a thread that lives only while some check returns true."""
    global _ticker
    arm_exit()
    with _ticker_lock:
        _watched[check] = None
        if _ticker is None:
            ticker = threading.Thread(target=_tick, name="evalshift-deadlines", daemon=True)
            try:
                ticker.start()
            except RuntimeError:  # The interpreter is exiting, and `finish` takes over.
                return
            _ticker = ticker


def _tick() -> None:
    global _ticker
    while True:
        time.sleep(_TICK_SECONDS)
        with _ticker_lock:
            checks = list(_watched)
            _watched.clear()
            if not checks:
                _ticker = None
                return
        for check in checks:
            with guard:
                if check():
                    watch(check)


def serially(work: Callable[[], object]) -> None:
    """Do `work` now or, if this thread is in the middle of such work, straight after that.

    The garbage collector can end a generator's run at any allocation, also while we hold a lock.
    """
    queue: deque[Callable[[], object]] | None = getattr(_local, "queue", None)
    if queue is not None:
        queue.append(work)
        return
    queue = _local.queue = deque([work])
    try:
        while queue:
            with guard:
                queue.popleft()()
    finally:
        _local.queue = None


def _forked() -> None:
    global _ticker, _ticker_lock, _exit_armed
    _ticker, _ticker_lock, _exit_armed = None, threading.RLock(), False
    _watched.clear()


after_fork(_forked)
atexit.register(finish)
