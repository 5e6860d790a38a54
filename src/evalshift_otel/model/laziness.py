"""Tells, without running any of its code, whether showing an object could make it load something.

We follow the names in the code that `repr`, `str` and iteration would run, through the object's methods, what
it holds, and the globals that they use. The object is lazy if that leads to

- a proxy, which passes for another class;
- an assignment to an attribute, as when a result is cached;
- a field that a descriptor has yet to load, as in an ORM; or
- a method of a connection, a cursor, a file or any other built-in thing that can be closed.
"""

from __future__ import annotations

import dis
import gc
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

from evalshift_otel._internal.guard import ignoring

Names = frozenset[str]

_SHOWING = frozenset({"__repr__", "__str__", "__format__", "__getattr__", "__getattribute__"})
ITERATING = frozenset({"__iter__", "__next__", "__len__", "__bool__", "__getitem__"})
_IMPLICIT = _SHOWING | ITERATING
"""The methods that code runs without naming them."""
_FILLS_IN_TEXT = re.compile(
    r"RESUME|NOP|RETURN_\w+|LOAD_(?:FAST\w*|CONST|ATTR)|FORMAT_\w+|CONVERT_VALUE|BUILD_STRING"
)
"""The instructions of an f-string of attributes, which iterates over nothing."""
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
_TABLES = frozenset({"ipaddress", "numpy", "pandas", "polars", "pyarrow", "torch", "yarl"})
"""Their objects show only data that is in memory, with caches or far too much code to follow."""
_TRUSTED = sys.stdlib_module_names | {"attr", "httpx", "pydantic"}
"""Their code may keep a cache, and loads nothing unasked. What their objects hold is still looked at."""
_MOST_STEPS = 100_000


class _Reach(NamedTuple):
    """What some code uses."""

    names: Names = frozenset()
    assigns: bool = False
    outside: tuple[FunctionType, ...] = ()
    """The functions whose globals and closures count too."""


class _Reading(NamedTuple):
    """What showing an instance of a class involves."""

    is_lazy: bool
    names: Names
    outside: tuple[FunctionType, ...]
    fields: Names
    """Those that must have been loaded."""
    slots: tuple[MemberDescriptorType, ...]
    shows_all: bool


@lru_cache(maxsize=1024)
def is_proxy(kind: Any) -> bool:
    """Even `isinstance` wakes one."""
    return any("__class__" in vars(base) for base in kind.__mro__[:-1])


def holds_proxy(model: object) -> bool:
    """Whether a pydantic model does. Dumping it asks each value for its class."""
    pending: list[Any] = [model]
    seen: set[int] = set()
    while pending:
        item = pending.pop()
        kind: Any = type(item)
        if kind in _SCALARS or id(item) in seen:
            continue
        seen.add(id(item))
        if kind is dict or kind is list or kind is tuple:
            pending += item.values() if kind is dict else item
        elif is_proxy(kind):
            return True
        elif hasattr(kind, "model_dump"):
            pending += _state(item).values()
    return False


def is_unloaded(value: Any, name: str) -> bool:
    """Whether reading that attribute would have a descriptor load it."""
    kind: Any = type(value)
    return _loads(_members(kind).get(name)) and name not in _state(value)


class Inspector:
    """For the parts of one value, which may share much. It holds on to all that it has seen."""

    def __init__(self) -> None:
        self._plain: dict[int, object] = {}
        self._steps_left = _MOST_STEPS
        """Spent only by what proves lazy, since that is not remembered."""

    def is_lazy(self, value: object, names: Names = frozenset()) -> bool:
        """`names` are the methods that we would call, besides those that show it."""
        pending: list[tuple[Any, Names]] = [(value, names)]
        seen: dict[int, object] = {}  # It holds them, so that no id is used again.
        while pending:
            item, names = pending.pop()
            key = hash((id(item), names))
            if key in seen or key in self._plain:
                continue
            seen[key] = item
            step = _step(item, names)
            if step is None or len(seen) > self._steps_left:
                self._steps_left -= len(seen)
                return True
            pending += [(part, step[1]) for part in step[0] if type(part) not in _SCALARS]
        self._plain |= seen
        return False


def _step(item: Any, names: Names) -> tuple[list[Any], Names] | None:
    """What is reached from `item` by code that uses `names`, and the names used on it. None if it is lazy."""
    kind: Any = type(item)
    if kind is dict or kind is list or kind is tuple:
        return gc.get_referents(item), names
    if kind is FunctionType:  # Only code can call it.
        reach = _reach(item) if names else _Reach()
        return None if reach.assigns else (_outside(reach.outside), reach.names)
    if issubclass(kind, ModuleType):
        found = {} if _package(item) in _TRUSTED | _TABLES else vars(item)
        return [found[name] for name in names if name in found], names
    if kind is BuiltinFunctionType:
        return None if names and item is open else ([], names)
    if issubclass(kind, type):  # The code may make an instance, or ask the class for its rows.
        if not names or _package(item) in _TRUSTED | _TABLES:
            return [], names
        members = _members(item)
        used = [members[name] for name in names - ITERATING if name in members]
        return None if any(map(_loads, used)) else ([f for member in used for f in _functions(member)], names)
    if _package(kind) in _TABLES:
        return [], names

    reading, state = _reading(kind, names), _state(item)
    if reading.is_lazy or not reading.fields.issubset(state):
        return None
    parts = _outside(reading.outside)
    if issubclass(kind, BaseException) and not reading.outside:  # Not its traceback, nor a response.
        parts.append(item.args)
    elif reading.shows_all:
        parts += (part for part in gc.get_referents(item) if part is not kind)
    members = _members(kind)
    for name in reading.names:
        if name in state or not hasattr(type(members.get(name)), "__get__"):
            parts.append(state.get(name, members.get(name)))
    for slot in reading.slots:
        with ignoring(AttributeError):
            parts.append(slot.__get__(item))
    return parts, reading.names


@lru_cache(maxsize=1024)
def _reading(kind: Any, asked: Names) -> _Reading:
    members, names = _members(kind), set(asked)
    outside: set[FunctionType] = set()
    is_built_in = (
        type(members["__repr__"]) is WrapperDescriptorType and members["__repr__"] is not object.__repr__
    )
    lazy, unvisited = is_proxy(kind), [*asked, *(_IMPLICIT if is_built_in else _SHOWING)]
    own_names: set[str] = set()
    while unvisited:
        for function in _functions(members.get(unvisited.pop())):
            reach = _reach(function)
            lazy |= reach.assigns
            outside.update(reach.outside)
            own_names |= reach.names
            unvisited += reach.names - names
            names |= reach.names

    used = {name: members[name] for name in names | _SHOWING if name in members}
    is_handle = type(members.get("close")) is MethodDescriptorType
    lazy |= is_handle and any(type(members.get(name)) is MethodDescriptorType for name in names - _IMPLICIT)
    any_field = any("getattr" in _reach(function).names for function in outside)
    return _Reading(
        is_lazy=lazy,
        names=frozenset(names),
        outside=tuple(outside),
        fields=frozenset(name for name, member in (members if any_field else used).items() if _loads(member)),
        slots=tuple(member for member in used.values() if type(member) is MemberDescriptorType),
        shows_all=(is_built_in and not is_handle)
        or not own_names.isdisjoint(("__dict__", "vars", "getattr")),
    )


def _reach(function: FunctionType) -> _Reach:
    names, assigns = _scan(function.__code__)
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package in _TRUSTED or function.__code__.co_filename.startswith("<attrs"):
        return _Reach(names)
    return _Reach(names, assigns, (function,))


@lru_cache(maxsize=1024)  # By code: a function would keep the application's objects alive in its closure.
def _scan(outer: CodeType) -> tuple[Names, bool]:
    """The names that it uses, and whether it assigns."""
    codes = list(_codes(outer))
    names = frozenset(name for code in codes for name in code.co_names)
    steps = {step.opname for code in codes for step in dis.get_instructions(code)}
    if not all(map(_FILLS_IN_TEXT.fullmatch, steps)):
        names |= ITERATING
    return names, not steps.isdisjoint(("STORE_ATTR", "STORE_GLOBAL"))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _codes(constant)


def _outside(functions: tuple[FunctionType, ...]) -> list[Any]:
    found: list[Any] = []
    for function in functions:
        found += map(function.__globals__.get, _scan(function.__code__)[0])
        for cell in function.__closure__ or ():
            with ignoring(ValueError):  # It is empty.
                found.append(cell.cell_contents)
    return found


def _functions(member: Any) -> Iterator[FunctionType]:
    """What runs when a class's member is used, also behind decorators."""
    kind = type(member)
    if issubclass(kind, property):
        yield from _functions(member.fget)
    elif kind in (classmethod, staticmethod):
        yield from _functions(member.__func__)
    elif kind is FunctionType:
        yield member
        yield from _functions(vars(member).get("__wrapped__"))


def _loads(member: Any) -> bool:
    """Whether it is a descriptor other than a method, a property or a slot."""
    kind = type(member)
    if not hasattr(kind, "__get__") or issubclass(kind, property):
        return False
    return _package(kind) == "functools" or _package(kind) not in _TRUSTED


@lru_cache(maxsize=1024)
def _members(kind: Any) -> dict[str, Any]:
    return {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}


def _state(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    holder: Any = _members(kind).get("__dict__")
    return holder.__get__(value) if type(holder) in (GetSetDescriptorType, MemberDescriptorType) else {}


def _package(thing: Any) -> str:
    """Of a class or a module."""
    name = thing.__name__ if issubclass(type(thing), ModuleType) else thing.__module__
    return str(name).partition(".")[0]
