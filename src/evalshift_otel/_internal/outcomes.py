"""What became of each run: the counts and the warnings."""

from __future__ import annotations

import logging
import os
import threading
from typing import Literal, NamedTuple, TypedDict

log = logging.getLogger("evalshift")

Outcome = Literal["written", "skipped", "incomplete", "lost", "dropped"]
"""An incomplete run, and one whose capture the cap has dropped, also count as written."""


class Reason(NamedTuple):
    """Why a run is no case: a stable name, and a text that says what happened and what to do."""

    name: str
    text: str


class Stats(TypedDict):
    written: int
    skipped: dict[str, int]
    incomplete: dict[str, int]
    lost: dict[str, int]


class Refused(Exception):
    """Raised inside the package to give up on a run for a known reason."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.text)
        self.reason = reason


class Counted(Exception):
    """Raised inside the package to unwind from a loss that has been counted already."""


STORED = Reason("stored", "The capture was stored.")
FAULT = Reason("internal_fault", "evalshift-otel hit a fault of its own. Please report it.")
INTERRUPTED = Reason(
    "interrupted",
    "The application was interrupted (by a signal or a time limit) while its run was being recorded.",
)

_WARNINGS = {
    "incomplete": "A run cannot become a case",
    "lost": "A run was lost",
    "dropped": "A capture was deleted",
}

_counts: dict[tuple[Outcome, Reason], int] = {}
_warned: set[str] = set()
_lock = threading.RLock()


def count(outcome: Outcome, reason: Reason, detail: str = "", *, level: int = logging.WARNING) -> None:
    """Count one run. `detail` joins the log line, so it must hold nothing that was recorded."""
    with _lock:
        _counts[outcome, reason] = _counts.get((outcome, reason), 0) + 1
    if outcome == "skipped":
        log.debug("Run left out (%s).", reason.name)
    elif outcome != "written" and reason.name not in _warned:
        message = f"{_WARNINGS[outcome]} ({reason.name}). {reason.text} {detail}"
        warn_once(message.rstrip(), key=reason.name, level=level)


def take_back(outcome: Outcome, reason: Reason) -> None:
    """Undo one `count`, for a run that is tried again."""
    with _lock:
        if (runs := _counts.pop((outcome, reason), 0)) > 1:
            _counts[outcome, reason] = runs - 1


def warn_once(message: str, *, key: str = "", level: int = logging.WARNING) -> None:
    """Log `message` the first time that its `key` (by default, itself) comes up in this process."""
    with _lock:
        if (key or message) in _warned:
            return
        _warned.add(key or message)
    log.log(level, "evalshift-otel: %s", message)


def tally() -> dict[tuple[Outcome, Reason], int]:
    return _counts.copy()


def stats() -> Stats:
    """Count this process's runs.

    `written` is the captures stored. The rest are counts by reason: `skipped` runs were left out on purpose,
    `incomplete` ones were written but cannot become cases, and `lost` ones should have been written.
    """
    result = Stats(written=0, skipped={}, incomplete={}, lost={})
    for (outcome, reason), runs in tally().items():
        if outcome == "written":
            result["written"] += runs
        elif outcome != "dropped":
            result[outcome][reason.name] = result[outcome].get(reason.name, 0) + runs
    return result


def reset() -> None:
    """Forget the counts, and which warnings were given."""
    global _lock
    _lock = threading.RLock()
    _counts.clear()
    _warned.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset)
