"""Keeps work off the thread of an event loop, where masking or a slow sink would stop every task."""

from __future__ import annotations

import math
import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from evalshift_otel._internal import background, lifecycle, limits
from evalshift_otel._internal.guard import guard, serially

_HEALTHY_SECONDS = 0.005  # A wait this short is not held against the loop's patience.
_RECOVERY = 0.1  # The share of its time that a loop may spend on longer ones.
_IDLE_SECONDS = 2.0
_EXIT_SHARE = 0.9  # Each wait at exit leaves some of the time to the work that follows it.
_BYTES_PER_SECOND = limits.MIB  # How fast content that is full of private values is masked.


class _Job:
    """It has only a plain lock, since an interrupt can leave an `Event` or a `Condition` locked for ever."""

    def __init__(self, work: Callable[[], None], size: int) -> None:
        self.work, self.size = work, size
        self.is_done = False
        self.pending = threading.Lock()
        """Held until the work is done."""
        self.pending.acquire()


def is_on_loop() -> bool:
    asyncio, trio = sys.modules.get("asyncio.events"), sys.modules.get("trio.lowlevel")
    is_running = (asyncio and asyncio._get_running_loop()) or (trio and getattr(trio, "in_trio_run", bool)())
    # Lambda serves one request, and then freezes our threads.
    return bool(is_running) and "AWS_LAMBDA_FUNCTION_NAME" not in os.environ


class OffLoop:
    """Does event loops' work in order, and lets them wait only while that is quick. Threads do their own."""

    _patient_from = 0.0
    """The time at which the loops' patience, which all instances draw on, is whole again."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._jobs: queue.SimpleQueue[_Job] | None = None
        """The queue of the thread that is at work, if one is."""
        self._undone: deque[_Job] = deque()
        self._size = 0
        self._late: _Job | None = None
        self._is_standing_by = False

    @property
    def is_stalled(self) -> bool:
        """Whether work that a loop has stopped waiting for is still not done."""
        return self._late is not None and not self._late.is_done

    @property
    def is_full(self) -> bool:
        return len(self._undone) >= limits.WAITING_RUNS or self._size > limits.WAITING_BYTES

    def do(self, work: Callable[[], None], size: int) -> None:
        """`size` is the memory that the work holds until it is done."""
        if is_on_loop() and (job := self.submit(work, size)):
            self._wait_briefly(job)
        else:
            work()

    def wait(self, timeout: float | None) -> bool:
        """Whether all that was asked for so far got done in time."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self._lock:
            last = self._undone[-1] if self._undone else None
        while last and not last.is_done and time.monotonic() < deadline:
            time.sleep(_HEALTHY_SECONDS)
        return last is None or last.is_done

    def submit(self, work: Callable[[], None], size: int) -> _Job | None:
        """Queue the work. None if no thread can be started."""
        with self._lock:
            if self._jobs is None:
                jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()  # gevent may have replaced the class.
                if not background.start("storage", partial(self._work, jobs)):
                    return None
                self._jobs = jobs
            self._jobs.put(job := _Job(work, size))
            self._undone.append(job)
            self._size += size
        return job

    def _wait_briefly(self, job: _Job) -> None:
        if self.is_stalled or job.size > limits.LOOP_WAIT_SECONDS * _BYTES_PER_SECOND:
            self._late = job
            return
        start = time.monotonic()
        spent = max(0.0, OffLoop._patient_from - start) * _RECOVERY
        in_time = job.pending.acquire(timeout=max(_HEALTHY_SECONDS, limits.LOOP_WAIT_SECONDS - spent))
        self._late, now = None if in_time else job, time.monotonic()
        OffLoop._patient_from = now + (spent + max(0.0, now - start - _HEALTHY_SECONDS)) / _RECOVERY

    def _work(self, jobs: queue.SimpleQueue[_Job]) -> None:
        while job := self._next(jobs):
            with suppress(BaseException), guard:  # The guard counts a sink's `SystemExit`, and passes it on.
                job.work()
            with self._lock:
                if self._undone and self._undone[0] is job:  # An interrupt may have kept it from the list.
                    self._undone.popleft()
                    self._size = self._size - job.size if self._undone else 0
            job.is_done = True
            job.pending.release()

    def _next(self, jobs: queue.SimpleQueue[_Job]) -> _Job | None:
        while True:
            with suppress(queue.Empty):
                return jobs.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if jobs.empty() and not self._is_standing_by:
                    self._jobs = None
                    return None


class _Storage(OffLoop, lifecycle.Listener):
    """The process's queue for storing runs. It also does the work at exit, where a disk or sink may hang."""

    _spent_at_exit = 0.0

    def reset(self) -> None:
        self._spent_at_exit = 0.0

    def after_fork(self) -> None:
        OffLoop.__init__(self)
        self.reset()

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


storage = _Storage()
lifecycle.add_listener(storage)
