"""Spreads an import's work over the cores."""

from __future__ import annotations

import copyreg
import logging
import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.model import reasons

T = TypeVar("T")
R = TypeVar("R")

_MOST = 8  # The main process cannot keep more of them busy.
_JOBS_ALONE = 8  # A small import is over before a process has started.
_BATCH_BYTES = limits.MIB
_LARGEST_BYTES = 8 * limits.MIB  # A larger batch is done here, so that only one such is in memory.
_REASONS = {reason: reason for reason in vars(reasons).values() if isinstance(reason, Reason)}


def _same_reason(*fields: str) -> Reason:
    """Reasons are compared with `is`, so one that was pickled must come back as itself."""
    return _REASONS.get(reason := Reason(*fields), reason)


copyreg.pickle(Reason, lambda reason: (_same_reason, tuple(reason)))


def _batches(items: Iterable[T], size: Callable[[T], int]) -> Iterator[tuple[list[T], int]]:
    batch: list[T] = []
    total = 0
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= _BATCH_BYTES:
            yield batch, total
            batch, total = [], 0
    if batch:
        yield batch, total


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST)


class Workers:
    def __init__(self, count: int) -> None:
        self._count, self._jobs = count, 0
        self._pool: ProcessPoolExecutor | None = None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def map(self, work: Callable[[list[T]], R], items: Iterable[T], size: Callable[[T], int]) -> Iterator[R]:
        """The result for each batch of `items`, in order. `work` must be safe to do twice."""
        started: deque[tuple[Callable[[], R], Future[Any] | None]] = deque()
        for batch, total in _batches(items, size):
            job = partial(work, batch)
            future = self._start(job) if total <= _LARGEST_BYTES else None
            started.append((job, future))
            while len(started) > (2 * self._count if future else 0):
                yield _result(*started.popleft())
        while started:
            yield _result(*started.popleft())

    def _start(self, job: Callable[[], T]) -> Future[Any] | None:
        self._jobs += 1
        if self._count > 1 and self._jobs > _JOBS_ALONE:
            with suppress(OSError, RuntimeError):  # This system has no semaphores, or a worker was killed.
                self._pool = self._pool or ProcessPoolExecutor(self._count, initializer=_become_worker)
                return self._pool.submit(_work, job)
        return None


def _result(job: Callable[[], T], future: Future[Any] | None) -> T:
    """A job that no worker could do, or that cannot be pickled, is done here."""
    if future is None or future.exception():
        return job()
    result: T
    result, counts, warnings = future.result()
    for outcome, reason in counts.elements():
        outcomes.count(outcome, reason)
    for warning in warnings:
        outcomes.warn_once(warning)
    return result


_warnings: list[str] = []


def _become_worker() -> None:
    def hold_back(record: logging.LogRecord) -> bool:
        _warnings.append(record.getMessage().removeprefix("evalshift-otel: "))
        return False

    def end_with_parent() -> None:
        parent: Any = multiprocessing.parent_process()
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    outcomes.log.filters = [hold_back]
    threading.Thread(target=end_with_parent, daemon=True).start()


def _work(job: Callable[[], T]) -> tuple[T, Counter[Any], list[str]]:
    outcomes.reset()
    _warnings.clear()
    return job(), Counter(outcomes.tally()), _warnings
