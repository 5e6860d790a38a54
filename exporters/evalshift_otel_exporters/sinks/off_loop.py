"""Keeps work off the thread of an event loop, where masking or a slow sink would stop every task."""

from __future__ import annotations

import math
import os
import queue
import sys
import threading
import time
from _thread import LockType
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from evalshift_otel._internal import background, lifecycle, limits
from evalshift_otel._internal.guard import guard, serially

_HEALTHY_SECONDS = 0.005  # A wait this short is not held against the loop's patience.
_RECOVERY = 0.1  # The share of its time that a loop may spend on longer ones.
_IDLE_SECONDS = 2.0
_EXIT_SHARE = 0.9  # Each wait at exit leaves some of the time to the work that follows it.
_BYTES_PER_SECOND = limits.MIB  # How fast content that is full of private values is masked.

_Jobs: TypeAlias = "queue.SimpleQueue[tuple[Callable[[], None], LockType]]"
"""Each work's lock is held until it is done. An interrupt can leave an `Event` locked for ever."""


def is_on_loop() -> bool:
    asyncio, trio = sys.modules.get("asyncio.events"), sys.modules.get("trio.lowlevel")
    is_running = (asyncio and asyncio._get_running_loop()) or (trio and getattr(trio, "in_trio_run", bool)())
    # Lambda serves one request, and then freezes our threads.
    return bool(is_running) and "AWS_LAMBDA_FUNCTION_NAME" not in os.environ


class OffLoop(lifecycle.Listener):
    """Does event loops' work in order, and lets them wait only while that is quick. Threads do their own."""

    _patient_from = 0.0
    """The time at which the loops' patience, which all instances draw on, is whole again."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._jobs: _Jobs | None = None
        """The queue of the thread that is at work, if one is."""
        self._undone: dict[LockType, int] = {}
        """The size of each job, by its lock."""
        self._size, self._is_standing_by = 0, False
        self._late: LockType | None = None
        self.reset()

    after_fork = __init__

    def reset(self) -> None:
        self._spent_at_exit = 0.0

    @property
    def is_stalled(self) -> bool:
        """Whether work that a loop has stopped waiting for is still not done."""
        return self._late in self._undone

    @property
    def is_full(self) -> bool:
        return len(self._undone) >= limits.WAITING_RUNS or self._size > limits.WAITING_BYTES

    def do(self, work: Callable[[], None], size: int) -> None:
        """`size` is the memory that the work holds until it is done."""
        if is_on_loop() and (job := self.submit(work, size)):
            self._wait_briefly(job, size)
        else:
            work()

    def wait(self, timeout: float | None) -> bool:
        """Whether all that was asked for so far got done in time."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self._lock:
            last = next(reversed(self._undone), None)
        while last in self._undone and time.monotonic() < deadline:
            time.sleep(_HEALTHY_SECONDS)
        return last not in self._undone

    def submit(self, work: Callable[[], None], size: int) -> LockType | None:
        """Queue the work. None if no thread can be started."""
        job = threading.Lock()
        job.acquire()
        with self._lock:
            if self._jobs is None:
                jobs: _Jobs = queue.SimpleQueue()  # gevent may have replaced the class.
                if not background.start("storage", partial(self._work, jobs)):
                    return None
                self._jobs = jobs
            self._jobs.put((work, job))
            self._undone[job] = size
            self._size += size
        return job

    def _wait_briefly(self, job: LockType, size: int) -> None:
        if self.is_stalled or size > limits.LOOP_WAIT_SECONDS * _BYTES_PER_SECOND:
            self._late = job
            return
        start = time.monotonic()
        spent = max(0.0, OffLoop._patient_from - start) * _RECOVERY
        in_time = job.acquire(timeout=max(_HEALTHY_SECONDS, limits.LOOP_WAIT_SECONDS - spent))
        self._late, now = None if in_time else job, time.monotonic()
        OffLoop._patient_from = now + (spent + max(0.0, now - start - _HEALTHY_SECONDS)) / _RECOVERY

    def _work(self, jobs: _Jobs) -> None:
        while True:
            with suppress(queue.Empty):
                self._carry_out(*jobs.get(timeout=_IDLE_SECONDS))
                continue
            with self._lock:
                if jobs.empty() and not self._is_standing_by:
                    self._jobs = None
                    return

    def _carry_out(self, work: Callable[[], None], job: LockType) -> None:
        with suppress(BaseException), guard:  # The guard counts a sink's `SystemExit`, and passes it on.
            work()
        with self._lock:
            size = self._undone.pop(job, 0)  # An interrupt may have kept it from being listed.
            self._size = self._size - size if self._undone else 0
        job.release()

    def stand_by(self) -> None:
        """Keep a thread for the work at exit: by then, Python 3.12 starts no more."""
        self._is_standing_by = True
        self.submit(lambda: None, 0)

    def do_at_exit(self, works: Iterable[Callable[[], None]]) -> bool:
        """Whether these works, and all before them, got done in time. All calls share one limit."""
        start = time.monotonic()
        for work in works:
            if not self.submit(partial(serially, work), 0):
                serially(work)
        in_time = self.wait((limits.EXIT_SECONDS - self._spent_at_exit) * _EXIT_SHARE)
        self._spent_at_exit += time.monotonic() - start
        return in_time


storage = OffLoop()
"""The process's queue for storing runs. It also does the work at exit, where a disk or sink may hang."""
lifecycle.add_listener(storage)
