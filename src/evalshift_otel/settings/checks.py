"""Checks of the arguments that users give at set-up, where a mistake should raise."""

from __future__ import annotations

RESERVED_SUITE = "overall"  # One capture in it makes `capture sync` fail for all suites.
_LONGEST_SUITE = 200  # In bytes. It names a folder, and file systems stop at 255.


def check_suite(suite: object) -> str:
    if not isinstance(suite, str):
        raise TypeError(f"suite must be a string, not {type(suite).__name__}")
    if not suite.strip():
        raise ValueError("suite must not be empty")
    if suite == RESERVED_SUITE:
        raise ValueError(f"the evalshift CLI reserves the suite name {suite!r}")
    if not suite.isprintable() or len(suite.encode()) > _LONGEST_SUITE:
        raise ValueError(f"suite must be printable text of at most {_LONGEST_SUITE} bytes")
    return str.__str__(suite)


def check_redact(redact: object) -> None:
    if not (redact is None or isinstance(redact, bool) or callable(redact)):
        raise TypeError(f"redact must be True, False or a function, not {type(redact).__name__}")


def check_layout(layout: str | None) -> str | None:
    if layout not in (None, "conversation", "flat"):
        raise ValueError("layout must be 'conversation' or 'flat'")
    return layout


def check_rate(rate: object) -> None:
    if rate is not None and not (isinstance(rate, (int, float)) and 0 <= rate <= 1):
        raise ValueError("the sample rate must be a number from 0 to 1, or None")
