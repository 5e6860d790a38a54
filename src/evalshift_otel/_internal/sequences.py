"""What two lists have in common. Each prompt of a loop begins with the one before."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, count
from operator import is_not
from typing import Any


def equal_start(one: list[Any], other: list[Any]) -> int:
    """How many of their first items are equal, and of the same types throughout."""
    length = min(len(one), len(other))
    for index in range(shared_start(one, other), length):
        if not _is_same(one[index], other[index]):
            return index
    return length


def _is_same(one: Any, other: Any) -> bool:
    """To `==`, 1 is True, a text that is marked as hidden is a plain one, and an object is what it says."""
    kind = type(one)
    if kind is not type(other):
        return False
    if kind is dict:
        for key, item in one.items():
            if key not in other or (item is not other[key] and not _is_same(item, other[key])):
                return False
        return len(one) == len(other)
    if kind is list:
        return len(one) == len(other) and all(map(_is_same, one, other))
    return bool(one == other)


def shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many of their first items are the same objects."""
    return next(compress(count(), map(is_not, one, other)), min(len(one), len(other)))
