"""A call's arguments, by parameter name."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

_SECRET = re.compile(r"(?:^|_)(?:(?:api|access|secret|private)_?key|secret|password|passwd|token)$", re.I)


class _Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        found = inspect.signature(function)
        # A default that looks like a credential is masked by its name: no pattern can know them all.
        parameters = [
            parameter.replace(default="[REDACTED_KEY]")
            if isinstance(parameter.default, str) and parameter.default and _SECRET.search(name)
            else parameter
            for name, parameter in found.parameters.items()
        ]
        self._signature = found.replace(parameters=parameters)
        self._names = [parameter.name for parameter in parameters]
        self._defaults = tuple(p.default for p in parameters if p.default is not p.empty)
        self._is_plain = all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        names, missing = self._names, len(self._names) - len(args)
        if self._is_plain and not kwargs and 0 <= missing <= len(self._defaults):
            arguments = dict(zip(names, args + self._defaults[len(self._defaults) - missing :], strict=True))
        else:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = bound.arguments
        if names and names[0] in ("self", "cls"):
            del arguments[names[0]]
        return arguments


class Binder:
    """For one decorated function. Its signature is read at the first call that is recorded."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._parameters: _Parameters | None = None

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments with defaults applied, and without `self` or `cls`."""
        try:
            self._parameters = self._parameters or _Parameters(self._function)
            return self._parameters.bind(args, kwargs)
        except (TypeError, ValueError):
            return {"args": args, "kwargs": kwargs}
