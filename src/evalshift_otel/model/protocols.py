"""The two points at which users extend the package: sinks and redactors."""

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
