"""What two lists have in common. Each prompt of a loop begins with the one before."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, count
from operator import is_not, ne
from typing import Any


def equal_start(one: list[Any], other: list[Any]) -> int:
    """How many of their first items are equal."""
    length = min(len(one), len(other))
    if one[:length] == other[:length]:  # Unlike `ne`, this does not look into an item that both hold.
        return length
    return next(compress(count(), map(ne, one, other)), length)


def shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many of their first items are the same objects."""
    return next(compress(count(), map(is_not, one, other)), min(len(one), len(other)))
