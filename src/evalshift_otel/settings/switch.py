"""The `EVALSHIFT_CAPTURE` switch. It is read at every run's start, so this module stays small and quick."""

from __future__ import annotations

import os

VARIABLE = "EVALSHIFT_CAPTURE"
ON = frozenset({"1", "true", "yes", "on"})
OFF = frozenset({"0", "false", "no", "off", "none"})

was_on = False
"""Whether capture was ever seen to be on. Until then no run exists, and a tool has nothing to look for."""


def is_on() -> bool:
    global was_on
    word = os.environ.get(VARIABLE, "").strip().lower()
    if word in ON:
        was_on = True
    elif word and word not in OFF:
        from evalshift_otel._internal.outcomes import warn_once

        warn_once(f"{VARIABLE} is not one of 1, true, yes, on, 0, false, no, off, so capture is off.")
    return word in ON
