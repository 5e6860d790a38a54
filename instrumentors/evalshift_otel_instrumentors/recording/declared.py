"""The suites and `@capture.tool` functions of this process, from which a toolset may be inferred."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

suites: set[str] = set()
"""At most two: all that matters is whether there is more than one."""

tools: dict[str, Callable[..., Any]] = {}
unreliable = False
"""Two different functions go by one tool name, or this process was sent only some of the program's."""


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
