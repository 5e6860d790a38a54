"""Work that must not interrupt itself."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator

from evalshift_otel._internal.guard import guard

_thread = threading.local()


def serially(work: Callable[[], object]) -> None:
    """Do `work` now or, if this thread is in the middle of such work, straight after that.

    The garbage collector can end a generator's run at any allocation, also while we hold a lock.
    """
    global _thread
    if type(_thread) is not threading.local:  # gevent has patched since, and all greenlets would share it.
        _thread = threading.local()
    state = _thread.__dict__
    state.setdefault("queue", deque()).append(work)
    # The interpreter keeps `gi_running`. A flag of ours could be left set by a KeyboardInterrupt.
    if not ("worker" in state and state["worker"].gi_running):
        state["worker"] = _work_off(state["queue"])
        next(state["worker"], None)


def _work_off(queue: deque[Callable[[], object]]) -> Iterator[None]:
    while queue:
        with guard:
            queue.popleft()()
    yield from ()
