"""Content keeps the redactor that it was recorded under, whichever capture it ends up in."""

from __future__ import annotations

from typing import TypeAlias

from evalshift_otel.model.protocols import Redactor

Redactors: TypeAlias = tuple[bool | Redactor | None, ...]
"""Values of `redact`, each once. None stands for the setting's."""


def union(*groups: Redactors) -> Redactors:
    found: list[bool | Redactor | None] = []  # Not a set: a callable object need not be hashable.
    for group in groups:
        for redactor in group:
            if redactor not in found:
                found.append(redactor)
    return tuple(found)
