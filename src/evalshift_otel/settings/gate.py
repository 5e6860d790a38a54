"""The `EVALSHIFT_CAPTURE` switch. It is read at every run's start, so this module stays small and quick."""

from __future__ import annotations

import os

VARIABLE = "EVALSHIFT_CAPTURE"
ON = frozenset({"1", "true", "yes", "on"})
OFF = frozenset({"0", "false", "no", "off", "none"})

opened = False
"""Whether the gate was ever seen open. Until then no run exists, and a tool has nothing to look for."""


def is_open() -> bool:
    global opened
    word = os.environ.get(VARIABLE, "").strip().lower()
    if word in ON:
        opened = True
    elif word and word not in OFF:
        from evalshift_otel._internal.outcomes import warn_once

        warn_once(f"{VARIABLE} is not one of 1, true, yes, on, 0, false, no, off, so capture is off.")
    return word in ON
