"""A call's arguments, by parameter name."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

from evalshift_otel import lifecycle
from evalshift_otel.bounded import Recent

_SECRET = re.compile(r"(?:^|_)(?:(?:api|access|secret|private)_?key|secret|password|passwd|token)$", re.I)
_signatures: Recent[object, inspect.Signature] = Recent(4096)
lifecycle.after_fork(_signatures.reset)


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """The signature, with any default that looks like a credential masked: no pattern can know them all."""
    function = getattr(function, "__func__", function) if not inspect.ismethod(function) else function
    found = inspect.signature(function)
    return found.replace(
        parameters=[
            parameter.replace(default="[REDACTED_KEY]")
            if isinstance(parameter.default, str) and parameter.default and _SECRET.search(name)
            else parameter
            for name, parameter in found.parameters.items()
        ]
    )


def by_name(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments with defaults applied, and without `self` or `cls`."""
    try:
        known = _signatures.get(function)
        if known is None:
            _signatures.put(function, known := signature(function))
        bound = known.bind(*args, **kwargs)
    except (TypeError, ValueError):
        return {"args": args, "kwargs": kwargs}
    bound.apply_defaults()
    arguments = bound.arguments
    if (first := next(iter(known.parameters), None)) in ("self", "cls"):
        del arguments[first]
    return arguments
