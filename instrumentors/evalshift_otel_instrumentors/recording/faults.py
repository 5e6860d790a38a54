"""The fault guard of the recording API, which loads nothing until there is a fault."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def guarded(function: Callable[P, T]) -> Callable[P, T | None]:
    """On a fault, return None and drop the run: that of the first argument's `scope`, or the one around."""

    @wraps(function)
    def guard(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            _drop_run(getattr(args[0], "scope", None) if args else None, error)
            return None

    return guard


def _drop_run(scope: Any, error: BaseException) -> None:
    from evalshift_otel._internal.guard import report, reraise_if_application

    try:
        from evalshift_otel_instrumentors.tracing import tracker
    except Exception as second:  # OpenTelemetry cannot be imported, so there is no run.
        reraise_if_application(second)
        return report(error)
    scope = scope or tracker.innermost_own()
    return tracker.drop(scope.group if scope else None, error)
