"""A thread for deadlines, which exists only while something waits."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.guard import guard

_TICK_SECONDS = 1.0


class Ticker:
    """Once woken, calls `tick` about once a second, for as long as that returns true."""

    def __init__(self, tick: Callable[[], bool]) -> None:
        self._tick = tick
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._wanted = self._stopped = False

    def wake(self) -> None:
        lifecycle.arm_exit()
        with self._lock:
            self._wanted = True
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="evalshift-deadlines", daemon=True)
                with suppress(RuntimeError):  # The interpreter is exiting, and `finish` takes over.
                    thread.start()
                    self._thread = thread

    def stop(self) -> None:
        self._stopped = True

    def _run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if self._stopped or not self._wanted:
                    self._thread = None
                    return
                self._wanted = False
            with guard:
                if self._tick():
                    self._wanted = True
