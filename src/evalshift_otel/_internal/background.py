"""Our threads. Each is started for some work, and ends when there is none left or when it is dismissed."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.guard import guard, reraise_if_application

_DISMISSAL_SECONDS = 10.0

_this: ContextVar[Any] = ContextVar("evalshift-thread", default=None)
_running: set[Any] = set()
"""Threads or, under gevent, greenlets."""


def start(name: str, work: Callable[[], object]) -> bool:
    """Run `work` on a new thread. False if none can be started, as at exit."""

    def run() -> None:
        _this.set(thread)
        try:
            work()
        finally:
            _running.discard(thread)

    gevent = _gevent()
    if gevent and not gevent.get_hub().main_hub:  # In its thread pool a greenlet would stall, half done.
        return False
    # A `Thread` is a greenlet there too, but one that cannot be ended in a forked child without a traceback.
    thread: Any = gevent.Greenlet(run) if gevent else threading.Thread(target=run, daemon=True)
    thread.name = f"evalshift-{name}"
    _running.add(thread)
    try:
        thread.start()
    except RuntimeError as error:
        reraise_if_application(error)
        if "release" in str(error) and error.__context__:
            # What the application's signal handler raised amid `Event.wait`, which then trips over its lock.
            raise error.__context__ from None
        _running.discard(thread)
        return False
    if gevent:
        gevent.sleep(0)  # Lets it begin, as `Thread.start` does.
    return True


def _gevent() -> Any:
    """The module, if it has patched `threading`."""
    is_patched = getattr(sys.modules.get("gevent.monkey"), "is_module_patched", None)
    return sys.modules["gevent"] if is_patched and is_patched("threading") else None


def dismissed() -> bool:
    """Whether the calling thread should end, and leave its work to the next that is started."""
    return _this.get() not in _running


def dismiss_all() -> None:
    """End our threads, and wait for that."""
    threads = {thread for thread in _running.copy() if isinstance(thread, threading.Thread)}
    _running.difference_update(threads)
    deadline = time.monotonic() + _DISMISSAL_SECONDS
    for thread in threads:
        if thread.is_alive():
            thread.join(max(0.0, deadline - time.monotonic()))


def _forked() -> None:
    """Unlike a thread, a greenlet lives on in the child, where it would read from its parent's socket."""
    while _running:
        if kill := getattr(_running.pop(), "kill", None):
            kill(block=False)


lifecycle.after_fork(_forked)


_TICK_SECONDS = 1.0


class Ticker:
    """Once woken, calls `tick` about once a second, for as long as that returns true."""

    def __init__(self, tick: Callable[[], bool]) -> None:
        self._tick = tick
        self._lock = threading.RLock()
        self._running = self._wanted = False

    def wake(self) -> None:
        lifecycle.arm_exit()
        with self._lock:
            self._wanted = True
            # If none can be started, the interpreter is exiting, and `finish` takes over.
            self._running = self._running or start("deadlines", self._run)

    def _run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if not self._wanted or dismissed():
                    self._running = False
                    return
                self._wanted = False
            with guard:
                if self._tick():
                    self._wanted = True
