"""The `EVALSHIFT_CAPTURE` switch. It is read at every run's start, so this module stays small and quick."""

from __future__ import annotations

import os

VARIABLE = "EVALSHIFT_CAPTURE"
ON = frozenset({"1", "true", "yes", "on"})
OFF = frozenset({"0", "false", "no", "off", "none"})

opened = False
"""Whether the gate was ever seen open. Until then no run exists, and a tool has nothing to look for."""


_STORED_KEY = os.fsencode(VARIABLE) if os.name == "posix" else VARIABLE
_last: tuple[object, bool] = (None, False)


def is_open() -> bool:
    global _last, opened
    try:
        # Going through `os.environ` costs more than all the rest of a call that is not recorded.
        stored = os.environ._data.get(_STORED_KEY)  # type: ignore[attr-defined]
    except AttributeError:  # A test has put a dict in its place.
        stored = os.environ.get(VARIABLE)
    last = _last
    if stored is not last[0]:
        last = _last = (stored, _means_on(os.fsdecode(stored or "").strip().lower()))
        opened = opened or last[1]
    return last[1]


def _means_on(word: str) -> bool:
    if word and word not in ON | OFF:
        from evalshift_otel._internal.outcomes import warn_once

        warn_once(f"{VARIABLE} is not one of 1, true, yes, on, 0, false, no, off, so capture is off.")
    return word in ON
