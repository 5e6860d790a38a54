"""Streams inside what an agent returns. Such a run's work begins when a web server reads the body."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain, islice
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from evalshift_otel._internal.guard import ignoring
from evalshift_otel.model.laziness import is_proxy

GENERATORS = (GeneratorType, AsyncGeneratorType)

_BODIES = {
    "starlette": "body_iterator",
    "werkzeug": "response",
    "django": "streaming_content",
}
"""By the package of a response's class, or of a base: the public attribute that has its stream."""

_LOOK_AT = 32


def _body_of(result: Any) -> tuple[Any, str]:
    """If `result` is a web framework's response: that, and the attribute in which it may have a stream."""
    response = result[0] if type(result) is tuple and result else result  # Flask's (response, status).
    own: Any = type(response)
    for kind in () if is_proxy(own) else own.__mro__:
        if name := _BODIES.get(str(kind.__module__).partition(".")[0]):
            return response, name
    return response, ""


def replace_body(result: Any, follow: Callable[[Any], Any]) -> bool:
    """If `result` is a streaming response, pass its body through `follow`, which takes a generator."""
    response, name = _body_of(result)
    body = getattr(response, name, None) if name else None
    if type(body) is map:  # Django wraps a sync stream in one.
        body = (item for item in body)
    if type(body) in GENERATORS:
        setattr(response, name, follow(body))
    return type(body) in GENERATORS


def holds_stream(result: Any) -> bool:
    """Whether the result, its body, or one of their own items or attributes has work left to do."""
    response, name = _body_of(result)
    if name:
        result = getattr(response, name, None)
        if isinstance(result, (Iterator, AsyncIterator)):
            return not getattr(response, "direct_passthrough", False)  # Werkzeug's word for a file.
    return any(map(_is_lazy, (result, *_parts(result))))


def _parts(result: Any) -> tuple[Any, ...]:
    kind = type(result)
    with ignoring(AttributeError, RuntimeError):  # A proxy without a dict, or one that a thread changes.
        if kind.__dictoffset__:
            result, kind = object.__getattribute__(result, "__dict__"), dict
        if kind in (tuple, list, dict):
            return tuple(islice(result.values() if kind is dict else result, _LOOK_AT))
    return ()


def _is_lazy(part: Any) -> bool:
    kind = type(part)
    if kind in GENERATORS:
        return (part.gi_frame if kind is GeneratorType else part.ag_frame) is not None
    return kind in (map, filter, chain)
