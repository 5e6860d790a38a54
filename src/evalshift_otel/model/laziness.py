"""Tells, without running any of its code, whether showing a value could make it load something."""

from __future__ import annotations

import gc
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import Any

_ORMS = ("django.db.models.", "sqlalchemy.orm.", "peewee.", "mongoengine.", "pony.orm.", "tortoise.")
_LOOK_AT = 10_000  # Parts of one value, the outermost first.


@lru_cache(maxsize=1024)
def is_proxy(kind: Any) -> bool:
    """It passes for another class, so that even `isinstance` wakes it."""
    return any("__class__" in vars(base) for base in kind.__mro__[:-1])


@lru_cache(maxsize=1024)
def is_lazy(kind: Any) -> bool:
    """A proxy, or an ORM's query or row, whose `repr` may fetch rows or follow a relation."""
    is_of_an_orm = any(f"{base.__module__}.".startswith(_ORMS) for base in kind.__mro__)
    return is_proxy(kind) or (is_of_an_orm and not issubclass(kind, (Enum, BaseException)))


def holds(value: object, wanted: Callable[[Any], bool]) -> bool:
    """Whether `value`, or something that its `repr` may show, is of a class that is `wanted`."""
    parts, seen, left = [value], set(), _LOOK_AT
    for part in parts:  # It grows as nested parts are met.
        if wanted(type(part)):
            return True
        if left and id(part) not in seen:
            seen.add(id(part))
            inner = _parts_of(part)[:left]
            left -= len(inner)
            parts += filter(gc.is_tracked, inner)  # Texts and numbers are not.
    return False


def is_backed(mapping: object) -> bool:
    """Whether a mapping that is no dict fetches its items: a shelf, say, or a view of an ORM's query."""
    kind: Any = type(mapping)
    attributes: list[Any] = [type(value) for value in getattr(mapping, "__dict__", {}).values()]
    return hasattr(kind, "close") or any(map(is_lazy, attributes))


def _parts_of(value: Any) -> list[object]:
    kind: Any = type(value)
    if kind in (list, tuple, set, dict):
        return list(islice(value.values() if kind is dict else value, _LOOK_AT))
    if issubclass(kind, BaseException):
        return list(value.args)
    return gc.get_referents(value) if _shows_its_parts(kind) else []


@lru_cache(maxsize=1024)
def _shows_its_parts(kind: Any) -> bool:
    is_code = issubclass(kind, type) or kind.__name__ in ("function", "module", "generator", "frame")
    return (kind.__repr__, kind.__str__) != (object.__repr__, object.__str__) and not is_code
