"""Work that must not interrupt itself."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from evalshift_otel._internal.guard import guard

_thread = threading.local()


def _this_thread() -> dict[str, Any]:
    global _thread
    # If gevent has patched since, all greenlets would share the old one.
    if type(_thread) is not threading.local:
        _thread = threading.local()
    return _thread.__dict__


def serially(work: Callable[[], object]) -> None:
    """Do `work` now or, if this thread is in the middle of such work, straight after that.

    The garbage collector can end a generator's run at any allocation, also while we hold a lock.
    """
    state = _this_thread()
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
