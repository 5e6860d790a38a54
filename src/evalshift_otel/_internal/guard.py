"""The one guard between our own faults and the application."""

from __future__ import annotations

import os
from contextlib import suppress
from types import TracebackType

from evalshift_otel._internal.outcomes import FAULT, Counted, Refused, count


def report(error: Exception) -> None:
    """Count a run as lost to `error`, naming only its class and place: its text may quote content."""
    with suppress(Exception):  # Near the recursion limit even logging fails.
        if isinstance(error, Counted):
            return
        if isinstance(error, Refused):
            count("lost", error.reason)
            return
        place, frame = "", error.__traceback__
        while frame is not None:
            place = f" at {os.path.basename(frame.tb_frame.f_code.co_filename)}:{frame.tb_lineno}"
            frame = frame.tb_next
        count("lost", FAULT, f"({type(error).__name__}{place})")


class _Guard:
    """`with guard:` keeps an exception of ours from the application. `KeyboardInterrupt` and its kin pass."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        report(error)
        return True


guard = _Guard()
