"""What users give at set-up: sinks, redactors, and the checks by which a wrong argument raises."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

if TYPE_CHECKING:
    from pathlib import Path

    from evalshift_otel.format.envelope import CaptureEnvelope

Redactor: TypeAlias = Callable[[Any], Any]
"""Takes a plain JSON value and returns it masked."""


@runtime_checkable
class Sink(Protocol):
    """Where captures go."""

    def write(self, envelope: CaptureEnvelope) -> Path | None:
        """Store one masked capture and its `toolsets`. Raising counts the run as lost.

        A capture whose `revision` is above 0 takes the place of any with its `suite` and `capture_id`.
        """


Redactors: TypeAlias = tuple[bool | Redactor | None, ...]
"""Values of `redact`, each once, where None stands for the setting's. Content keeps the redactor that it was
recorded under, whichever capture it ends up in."""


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
