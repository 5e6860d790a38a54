"""Work that must not interrupt itself."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from evalshift_otel._internal.guard import guard


class _Thread(threading.local):
    def __init__(self) -> None:
        self.queue: deque[Callable[[], object]] = deque()
        self.worker: Any = None


_thread = _Thread()


def serially(work: Callable[[], object]) -> None:
    """Do `work` now or, if this thread is in the middle of such work, straight after that.

    The garbage collector can end a generator's run at any allocation, also while we hold a lock.
    """
    _thread.queue.append(work)
    # The interpreter keeps `gi_running`. A flag of ours could be left set by a KeyboardInterrupt.
    if not (_thread.worker and _thread.worker.gi_running):
        _thread.worker = _work_off(_thread.queue)
        next(_thread.worker, None)


def _work_off(queue: deque[Callable[[], object]]) -> Iterator[None]:
    while queue:
        with guard:
            queue.popleft()()
    yield from ()
