"""Copies of the application's values, as plain JSON. A value that could load something is never read."""

from __future__ import annotations

import dataclasses
import datetime
import gc
import math
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, MappingView
from enum import Enum
from functools import lru_cache
from itertools import islice
from numbers import Number
from typing import Any, NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import reraise_if_application
from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons

_ITEM_BYTES = 12  # What an item adds to a file beside its text: its key, quotes and commas.
_MOST_COLLECTIONS = limits.BYTES_PER_RUN // (4 * _ITEM_BYTES)  # More would not fit in a run.
_LONGEST_INT_BITS = 14_000  # Python refuses to read or write integers of over 4,300 digits.
_LARGEST_COUNT = 2**53
_NUMBERS = (int, float)
_MAY_BE_A_SECRET = re.compile(r"(?!\d{4}-\d\d-\d\d)(?=.*\d|.*[a-z][A-Z])(?:[A-Z][a-z]+ )?\S{6,}")
"""One word, perhaps after a scheme such as `Basic`, that has a digit or mixed case and is no date."""


class Hidden:
    """Marks a text or a number from a field with `repr=False`, which masking takes for a secret."""


class _HiddenText(Hidden, str): ...


class _HiddenNumber(Hidden, int): ...


class _HiddenField(NamedTuple):
    value: Any


class _NotToBeRead(Exception):
    """Reading the value would take from the application, or make it load something."""


class Copier:
    """Copies values, and counts their `size`. Raises `Refused` past the limits on size and depth."""

    __slots__ = ("_path", "placeholders", "size")

    def __init__(self) -> None:
        self.size = 0
        self.placeholders = 0
        """How many values were not read, and became the name of their type."""
        self._path: list[int] = []

    def copy(self, value: Any) -> Json:
        kind = type(value)
        if kind is str:
            self.size += len(value)
            return value
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() < _LONGEST_INT_BITS else hex(value)
        if kind is float:
            return value if math.isfinite(value) else str(value)

        path = self._path
        if id(value) in path:
            return "<cycle>"
        if len(path) >= limits.DEPTH:
            raise Refused(reasons.TOO_DEEP)
        path.append(id(value))
        try:
            if kind is dict:
                return self._dict(value)
            if kind is list or kind is tuple:
                return self._list(value)
            return self._object(value)
        finally:
            path.pop()

    def _reserve(self, items: int) -> None:
        self.size += items * _ITEM_BYTES
        if self.size > limits.BYTES_PER_RUN:
            raise Refused(reasons.TOO_LARGE)

    def _list(self, items: Any) -> list[Json]:
        self._reserve(len(items) + 4)  # The 4 bounds the time spent on countless tiny containers.
        return list(map(self.copy, list(items)))  # Another thread may be changing the original.

    def _dict(self, source: dict[Any, Any]) -> dict[str, Json]:
        self._reserve(len(source))
        result: dict[str, Json] = {}
        for key, item in source.copy().items():  # Another thread may be changing the original.
            if type(key) is not str:
                key = self._key(key, source, result)
            if type(item) is str:
                self.size += len(item)
            elif not (type(item) in _NUMBERS and -_LARGEST_COUNT < item < _LARGEST_COUNT):
                item = self.copy(item)
            result[key] = item
        return result

    def _key(self, key: object, source: dict[Any, Any], result: dict[str, Json]) -> str:
        plain = self.copy(key)
        name = plain if isinstance(plain, str) else encode(plain).decode()
        return name if issubclass(type(key), str) else unused_key(name, source, result)

    def _object(self, value: Any) -> Json:
        if issubclass(type(value), Hidden):
            self.size += len(str(value))
            return value
        if type(value) is _HiddenField:
            return _hidden(self.copy(value.value))
        try:
            simpler = _simplify(value, self._reserve)
        except Refused:
            raise
        except Exception as error:
            reraise_if_application(error)
            self.placeholders += 1
            return _placeholder(value)
        if type(simpler) is dict:
            return self._dict(simpler)
        return self._list(simpler) if type(simpler) is list else self.copy(simpler)


def _simplify(value: Any, reserve: Any) -> Any:
    """Take one step from an object towards built-in values."""
    kind: Any = type(value)
    if is_proxy(kind):
        raise _NotToBeRead
    if issubclass(kind, Enum):
        return value.value
    for base, convert in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if issubclass(kind, base):
            return convert(value)
    if issubclass(kind, (bytes, bytearray, memoryview)):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            return f"<{len(value)} bytes>"
    if issubclass(kind, (Iterator, AsyncIterator, Awaitable)):
        raise _NotToBeRead
    if hasattr(kind, "model_dump"):
        if holds(value, is_proxy, _MOST_COLLECTIONS):  # Dumping it asks each value for its class.
            raise _NotToBeRead
        return _with_hidden_fields(value, value.model_dump(warnings=False))
    if dataclasses.is_dataclass(kind):
        return _fields_of(value, kind)
    if issubclass(kind, Mapping):
        if not issubclass(kind, dict) and is_backed(value):
            raise _NotToBeRead
        reserve(len(value))
        return dict(value)
    if issubclass(kind, (set, frozenset)):  # Any fixed order keeps hashes the same between processes.
        return sorted(value, key=_placeholder if holds(value, is_lazy) else repr)
    if issubclass(kind, (list, tuple, deque, MappingView)):
        return list(value)
    if issubclass(kind, (datetime.date, datetime.time)):
        return value.isoformat()
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        reserve(value.size)
        plain = value.tolist()
        return str(plain) if type(plain) is kind else plain
    if issubclass(kind, (Number, os.PathLike, datetime.timedelta)) or kind.__name__ == "UUID":
        return str(value)
    if holds(value, is_lazy):
        raise _NotToBeRead
    return str(value) if issubclass(kind, BaseException) else repr(value)


def _fields_of(value: Any, kind: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(kind)]
    if is_lazy(kind) and not vars(value).keys() >= set(names):  # An ORM has yet to load some.
        raise _NotToBeRead
    fields = {name: getattr(value, name) for name in names}
    return fields | {name: _HiddenField(fields[name]) for name in _hidden_names(kind)}


def _placeholder(value: object) -> str:
    return f"<{type(value).__name__}>"


@lru_cache(maxsize=1024)
def _hidden_names(kind: Any) -> list[str]:
    """The fields of a dataclass or a pydantic model that have `repr=False`."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if not field.repr]
    return [name for name, field in getattr(kind, "model_fields", {}).items() if not field.repr]


def _with_hidden_fields(value: Any, dumped: Any) -> Any:
    """pydantic dumps the models inside a model too, so the dump is read beside its source."""
    if type(dumped) is list and isinstance(value, (list, tuple)) and len(value) == len(dumped):
        return list(map(_with_hidden_fields, value, dumped))
    if type(dumped) is not dict:
        return dumped
    kind: Any = type(value)
    parts, hidden = (
        (value, []) if isinstance(value, dict) else (getattr(value, "__dict__", {}), _hidden_names(kind))
    )
    return {
        name: _HiddenField(item) if name in hidden else _with_hidden_fields(parts.get(name), item)
        for name, item in dumped.items()
    }


def _hidden(value: Json, is_part: bool = False) -> Json:
    """A collection is often hidden for its bulk alone, so only its likely secrets are marked."""
    if type(value) is dict:
        return {key: _hidden(item, True) for key, item in value.items()}
    if type(value) is list:
        return [_hidden(item, True) for item in value]
    if type(value) not in (str, int) or (is_part and not _MAY_BE_A_SECRET.fullmatch(str(value))):
        return value
    return _HiddenText(value) if type(value) is str else _HiddenNumber(value)


def unused_key(name: str, *taken: Mapping[str, Any]) -> str:
    """`name`, numbered if need be, so that two entries of a dict never become one."""
    number, key = len(taken[-1]), name
    while any(key in keys for keys in taken):
        number += 1
        key = f"{name}#{number}"
    return key


def snapshot(value: Any) -> Json:
    return Copier().copy(value)


def text_of(value: object) -> str:
    """A name, id or message as valid Unicode, whatever the object does when asked."""
    try:
        if isinstance(value, BaseException) and holds(value, is_lazy):
            return _placeholder(value)
        text = str(value.value if isinstance(value, Enum) else value)
    except Exception as error:
        reraise_if_application(error)
        return _placeholder(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def amount(value: Any) -> float:
    """A finite number of at least 0; anything else is 0."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return number if 0 < number < _LARGEST_COUNT else 0.0


def whole(value: Any) -> int:
    """A count, as the CLI demands it: whole, and at least 0."""
    return round(amount(value))


_ORMS = ("django.db.models.", "sqlalchemy.orm.", "peewee.", "mongoengine.", "pony.orm.", "tortoise.")
_LOOK_AT = 10_000  # Objects and collections in one value. Texts and numbers do not count.


@lru_cache(maxsize=1024)
def is_proxy(kind: Any) -> bool:
    """It passes for another class, so that even `isinstance` wakes it."""
    return any("__class__" in vars(base) for base in kind.__mro__[:-1])


@lru_cache(maxsize=1024)
def is_lazy(kind: Any) -> bool:
    """A proxy, or an ORM's query or row, whose `repr` may fetch rows or follow a relation."""
    is_of_an_orm = any(f"{base.__module__}.".startswith(_ORMS) for base in kind.__mro__)
    return is_proxy(kind) or (is_of_an_orm and not issubclass(kind, (Enum, BaseException)))


def holds(value: object, wanted: Callable[[Any], bool], budget: int = _LOOK_AT) -> bool:
    """Whether `value`, or something that its `repr` may show, may be of a class that is `wanted`.

    A value with more parts than the `budget` is not known to be free of one, so the answer is yes.
    """
    parts, seen = [value], set()
    for part in parts:  # It grows as nested parts are met.
        if wanted(type(part)) or len(parts) > budget:
            return True
        if id(part) not in seen:
            seen.add(id(part))
            parts += islice(filter(gc.is_tracked, _parts_of(part)), budget)  # Texts and numbers are not.
    return False


def is_backed(mapping: object) -> bool:
    """Whether a mapping that is no dict fetches its items: a shelf, say, or a view of an ORM's query."""
    kind: Any = type(mapping)
    attributes: list[Any] = [type(value) for value in getattr(mapping, "__dict__", {}).values()]
    return hasattr(kind, "close") or any(map(is_lazy, attributes))


def _parts_of(value: Any) -> Any:
    kind: Any = type(value)
    if kind in (list, tuple, set, dict):
        return value.values() if kind is dict else value
    if issubclass(kind, BaseException):
        return value.args
    return gc.get_referents(value) if _shows_its_parts(kind) else []


@lru_cache(maxsize=1024)
def _shows_its_parts(kind: Any) -> bool:
    is_code = issubclass(kind, type) or kind.__name__ in ("function", "module", "generator", "frame")
    return (kind.__repr__, kind.__str__) != (object.__repr__, object.__str__) and not is_code
