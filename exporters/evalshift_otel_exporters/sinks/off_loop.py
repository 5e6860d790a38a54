"""Keeps storage off the thread of an event loop, where a slow disk or sink would stop every task."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import NamedTuple

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons

_HEALTHY_SECONDS = 0.005  # A wait this short is not held against the loop's patience.
_RECOVERY = 0.1  # The share of its time that a loop may spend on longer ones.
_IDLE_SECONDS = 2.0


class _Job(NamedTuple):
    work: Callable[[], None]
    size: int
    done: threading.Event


def _is_on_loop() -> bool:
    if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:  # It serves one request, and then freezes our threads.
        return False
    asyncio, trio = sys.modules.get("asyncio.events"), sys.modules.get("trio.lowlevel")
    return bool((asyncio and asyncio._get_running_loop()) or (trio and getattr(trio, "in_trio_run", bool)()))


class OffLoop:
    """Does work in order. An event loop waits for it only while that is quick; any other thread waits."""

    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._size = 0
        self._changed = threading.Condition()
        self._worker: threading.Thread | None = None
        self._patient_from = 0.0
        """The time at which the loops' patience is whole again."""
        self._late: _Job | None = None

    def do(self, work: Callable[[], None], size: int) -> None:
        """`size` is the memory that the work holds until it is done."""
        on_loop = _is_on_loop()
        if not (on_loop or self._jobs) or threading.current_thread() is self._worker:
            return work()
        job = _Job(partial(copy_context().run, work), size, threading.Event())
        if not self._submit(job):
            return work()
        if on_loop:
            self._wait_briefly(job)
        else:
            job.done.wait()
        return None

    def wait(self, timeout: float | None) -> bool:
        """Whether all that was asked for so far got done in time."""
        with self._changed:
            last = self._jobs[-1] if self._jobs else None
        return last is None or last.done.wait(timeout)

    def finish(self) -> None:
        """At exit. What a hung disk has not taken by the deadline is counted, and left."""
        if not self.wait(limits.EXIT_SECONDS):
            with self._changed:
                jobs, self._jobs, self._size, self._worker = self._jobs, deque(), 0, None
            for _ in jobs:
                outcomes.count("lost", reasons.SINK_STALLED)

    def _submit(self, job: _Job) -> bool:
        with self._changed:
            if len(self._jobs) >= limits.WAITING_RUNS or self._size > limits.WAITING_BYTES:
                raise Refused(reasons.SINK_STALLED)
            if self._worker is None:
                worker = threading.Thread(target=self._work, name="evalshift-storage", daemon=True)
                try:
                    worker.start()
                except RuntimeError:  # The interpreter is exiting.
                    return False
                self._worker = worker
            self._jobs.append(job)
            self._size += job.size
            self._changed.notify_all()
        return True

    def _wait_briefly(self, job: _Job) -> None:
        if self._late is not None and not self._late.done.is_set():
            return
        start = time.monotonic()
        spent = max(0.0, self._patient_from - start) * _RECOVERY
        in_time = job.done.wait(max(_HEALTHY_SECONDS, limits.LOOP_WAIT_SECONDS - spent))
        self._late, now = None if in_time else job, time.monotonic()
        self._patient_from = now + (spent + max(0.0, now - start - _HEALTHY_SECONDS)) / _RECOVERY

    def _work(self) -> None:
        while True:
            with self._changed:
                if (
                    self._worker is not threading.current_thread()
                ):  # It was given up, or its start interrupted.
                    return
                if not self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS):
                    self._worker = None
                    return
                job = self._jobs[0]
            with suppress(BaseException), guard:  # The guard counts a sink's `SystemExit`, and passes it on.
                job.work()
            with self._changed:
                if self._worker is threading.current_thread():
                    self._size -= self._jobs.popleft().size
            job.done.set()
