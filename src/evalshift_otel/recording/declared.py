"""The suites and `@capture.tool` functions of this process, from which a toolset may be inferred."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

suites: set[str] = set()
"""At most two: all that matters is whether there is more than one."""

tools: dict[str, Callable[..., Any]] = {}
clashing = False
"""Two different functions go by one tool name."""


def suite(name: str) -> None:
    if len(suites) < 2:
        suites.add(name)


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # A `functools.partial`.
    return str(
        getattr(function, "_evalshift_tool", None) or getattr(function, "__name__", type(function).__name__)
    )


def tool(name: str, wrapper: Any) -> None:
    global clashing
    function = getattr(wrapper, "__func__", wrapper)
    function._evalshift_tool = name
    known = tools.get(name, function)
    # A tool defined inside a function is declared anew at each call, and is still one tool.
    clashing = clashing or (known.__module__, known.__qualname__) != (
        function.__module__,
        function.__qualname__,
    )
    tools[name] = function
