"""A thread for deadlines, which exists only while something waits."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from evalshift_otel._internal import background, lifecycle
from evalshift_otel._internal.guard import guard

_TICK_SECONDS = 1.0


class Ticker:
    """Once woken, calls `tick` about once a second, for as long as that returns true."""

    def __init__(self, tick: Callable[[], bool]) -> None:
        self._tick = tick
        self._lock = threading.RLock()
        self._running = self._wanted = self._stopped = False

    def wake(self) -> None:
        lifecycle.arm_exit()
        with self._lock:
            self._wanted = True
            # If none can be started, the interpreter is exiting, and `finish` takes over.
            self._running = self._running or background.start("deadlines", self._run)

    def stop(self) -> None:
        self._stopped = True

    def _run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if self._stopped or not self._wanted or background.dismissed():
                    self._running = False
                    return
                self._wanted = False
            with guard:
                if self._tick():
                    self._wanted = True
