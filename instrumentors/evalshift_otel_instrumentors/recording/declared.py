"""What the decorators declare: suites, tools from which a toolset may be inferred, and signatures."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

_SECRET = re.compile(r"(?:^|_)(?:(?:api|access|secret|private)_?key|secret|password|passwd|token)$", re.I)

suites: set[str] = set()
"""At most two: all that matters is whether there is more than one."""

tools: dict[str, Callable[..., Any]] = {}
unreliable = False
"""Two different functions go by one tool name, or this process was sent only some of the program's."""


class RunOptions(NamedTuple):
    """What the user said about a run."""

    suite: str
    redact: Any
    tools: Any
    code_version: Any
    conversation_id: Any
    turn_index: Any
    parent_capture_id: Any


def _unpickled(begin: Any, *arguments: Any) -> Declared:
    global unreliable
    unreliable = True
    return Declared(begin, *arguments)


class Declared(partial[Any]):
    """What a decorator begins each call with. cloudpickle sends it to workers, which run no decorator."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.func, *self.args)


def suite(name: str) -> None:
    if len(suites) < 2:
        suites.add(name)


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # A `functools.partial`.
    return str(
        getattr(function, "_evalshift_tool", None) or getattr(function, "__name__", type(function).__name__)
    )


def tool(name: str, wrapper: Any) -> None:
    global unreliable
    function = getattr(wrapper, "__func__", wrapper)
    function._evalshift_tool = name
    known = tools.get(name, function)
    # A tool defined inside a function is declared anew at each call, and is still one tool.
    unreliable = unreliable or (known.__module__, known.__qualname__) != (
        function.__module__,
        function.__qualname__,
    )
    tools[name] = function


class Binder:
    """Names a decorated function's arguments. The signature is read at the first call that is recorded."""

    def __init__(self, function: Any) -> None:
        self._function = function.__func__ if isinstance(function, (staticmethod, classmethod)) else function
        self._signature: inspect.Signature | None = None

    def _read_signature(self) -> inspect.Signature:
        found = inspect.signature(self._function)
        # A default that looks like a credential is masked by its name: no pattern can know them all.
        parameters = [
            parameter.replace(default="[REDACTED_KEY]")
            if isinstance(parameter.default, str) and parameter.default and _SECRET.search(name)
            else parameter
            for name, parameter in found.parameters.items()
        ]
        return found.replace(parameters=parameters)

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments with defaults applied, and without `self` or `cls`."""
        try:
            signature = self._signature = self._signature or self._read_signature()
            bound = signature.bind(*args, **kwargs)
        except (TypeError, ValueError):
            return {"args": args, "kwargs": kwargs}
        bound.apply_defaults()
        if (first := next(iter(signature.parameters), None)) in ("self", "cls"):
            del bound.arguments[first]
        return bound.arguments
