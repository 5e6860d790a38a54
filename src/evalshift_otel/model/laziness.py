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

_IMPLICIT = frozenset(
    f"__{name}__"
    for name in ["repr", "str", "format", "iter", "next", "len", "bool", "getitem", "getattr", "getattribute"]
)
"""The methods that code runs without naming them."""
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
_TABLES = frozenset({"numpy", "pandas", "polars", "pyarrow", "torch"})
"""Their objects show only data that is in memory, with far too much code to follow."""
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


def is_lazy(value: object) -> bool:
    pending: list[tuple[Any, Names]] = [(value, frozenset())]
    seen: dict[int, object] = {}  # It holds them, so that no id is used again.
    while pending:
        item, names = pending.pop()
        key = hash((id(item), names))
        if key in seen:
            continue
        seen[key] = item
        step = _step(item, names)
        if step is None or len(seen) > _MOST_STEPS:
            return True
        pending += ((part, step[1]) for part in step[0] if type(part) not in _SCALARS)
    return False


def _step(item: Any, names: Names) -> tuple[list[Any], Names] | None:
    """What is reached from `item` by code that uses `names`, and the names used on it. None if it is lazy."""
    kind: Any = type(item)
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
        used = [members[name] for name in names if name in members]
        return None if any(map(_loads, used)) else ([f for member in used for f in _functions(member)], names)
    if _package(kind) in _TABLES:
        return [], names

    reading, state = _reading(kind, names), _state(item)
    if reading.is_lazy or not reading.fields.issubset(state):
        return None
    parts = _outside(reading.outside)
    if reading.shows_all:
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
    lazy, unvisited = is_proxy(kind), [*asked, *_IMPLICIT]
    own_names: set[str] = set()
    while unvisited:
        for function in _functions(members.get(unvisited.pop())):
            reach = _reach(function)
            lazy |= reach.assigns
            outside.update(reach.outside)
            own_names |= reach.names
            unvisited += reach.names - names
            names |= reach.names

    used = {name: members[name] for name in names | _IMPLICIT if name in members}
    is_handle = type(members.get("close")) is MethodDescriptorType
    lazy |= is_handle and any(type(members.get(name)) is MethodDescriptorType for name in names - _IMPLICIT)
    any_field = any("getattr" in _reach(function).names for function in outside)
    is_built_in = (
        type(members["__repr__"]) is WrapperDescriptorType and members["__repr__"] is not object.__repr__
    )
    return _Reading(
        is_lazy=lazy,
        names=frozenset(names),
        outside=tuple(outside),
        fields=frozenset(name for name, member in (members if any_field else used).items() if _loads(member)),
        slots=tuple(member for member in used.values() if type(member) is MemberDescriptorType),
        shows_all=(is_built_in and not is_handle)
        or not own_names.isdisjoint(("__dict__", "vars", "getattr")),
    )


@lru_cache(maxsize=1024)
def _reach(function: FunctionType) -> _Reach:
    codes = list(_codes(function.__code__))
    names = frozenset(name for code in codes for name in code.co_names)
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package in _TRUSTED or function.__code__.co_filename.startswith("<attrs"):
        return _Reach(names)
    steps = {step.opname for code in codes for step in dis.get_instructions(code)}
    return _Reach(names, not steps.isdisjoint(("STORE_ATTR", "STORE_GLOBAL")), (function,))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _codes(constant)


def _outside(functions: tuple[FunctionType, ...]) -> list[Any]:
    found: list[Any] = []
    for function in functions:
        found += map(function.__globals__.get, _reach(function).names)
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
