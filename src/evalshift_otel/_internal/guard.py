"""The guards around our work: against its faults, and against its interrupting itself."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import pairwise
from traceback import walk_tb
from types import FrameType, TracebackType
from typing import Any

from evalshift_otel._internal.outcomes import FAULT, INTERRUPTED, Counted, Refused, count


def raised_by_application(error: BaseException) -> bool:
    """Whether the application raised it inside our code: by a signal handler, or as a `KeyboardInterrupt`."""
    if not isinstance(error, Exception):
        return True
    return any(_handles_signal(frame) for frame, _ in list(walk_tb(error.__traceback__))[1:] if frame.f_back)


def _handles_signal(frame: FrameType) -> bool:
    """Known by its arguments, `(number, interrupted)`: by now another handler may be installed."""
    interrupted = frame.f_back  # The traceback may lack this frame: Python leaves out those of an import.
    values: list[object] = []
    for value in frame.f_locals.values():
        values += value if type(value) is tuple else (value,)
    return any(place is interrupted and isinstance(number, int) for number, place in pairwise(values))


def reraise_if_application(error: BaseException) -> None:
    """For an `except` clause that handles a wide kind of error by itself, such as `OSError`."""
    if raised_by_application(error):
        raise error


def report(error: BaseException) -> None:
    """Count a run as lost to `error`, and raise it again if it is the application's."""
    try:
        if not raised_by_application(error):
            return _count_fault(error)
        if not any(frame.f_code is report.__code__ for frame, _ in walk_tb(error.__traceback__)):
            count("lost", INTERRUPTED)  # Once, however many guards it passes.
    except Exception as second:  # Near the recursion limit even this fails.
        if isinstance(error, Exception):
            return None if isinstance(second, RecursionError) else reraise_if_application(second)
    raise error


def _count_fault(error: BaseException) -> None:
    """Names only the class and the place: the text may quote content."""
    if isinstance(error, Refused):
        count("lost", error.reason)
    elif not isinstance(error, Counted):
        place = ""
        for frame, line in walk_tb(error.__traceback__):
            place = f" at {os.path.basename(frame.f_code.co_filename)}:{line}"
        count("lost", FAULT, f"({type(error).__name__}{place})")


class _Guard(AbstractContextManager["_Guard"]):
    """`with guard:` keeps an exception of ours from the application, whose own exceptions always pass."""

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if error is not None:
            report(error)
        return True


guard = _Guard()


class ignoring(suppress):
    """As `contextlib.suppress`, but for the application's own: its alarm's `TimeoutError` is an `OSError`."""

    def __exit__(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> bool:
        return error is not None and not raised_by_application(error) and super().__exit__(kind, error, trace)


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
