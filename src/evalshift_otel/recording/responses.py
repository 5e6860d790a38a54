"""Streams inside what an agent returns. Such a run's work begins when a web server reads the body."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from types import AsyncGeneratorType, GeneratorType
from typing import Any

GENERATORS = (GeneratorType, AsyncGeneratorType)

_BODIES = {
    "starlette": "body_iterator",
    "werkzeug": "response",
    "django": "streaming_content",
}
"""By the package of a response's class, or of a base: the public attribute that has its stream."""

_LOOK_AT = 32


def replace_body(result: Any, follow: Callable[[Any], Any]) -> bool:
    """If `result` is a streaming response, pass its body through `follow`, which takes a generator."""
    response = result[0] if type(result) is tuple and result else result  # Flask's (response, status).
    for kind in type(response).__mro__:
        name = _BODIES.get(str(kind.__module__).partition(".")[0])
        if name and (body := _generator_of(getattr(response, name, None))):
            setattr(response, name, follow(body))
            return True
    return False


def _generator_of(body: Any) -> Any:
    # Django wraps a sync stream in `map`. Any other iterator may be a file, which a server sends its own way.
    return _items(body) if type(body) is map else body if type(body) in GENERATORS else None


def _items(body: Iterator[Any]) -> Iterator[Any]:
    yield from body


def holds_stream(result: Any) -> bool:
    """Whether one of the result's own items or attributes is a generator that has yet to finish."""
    kind = type(result)
    parts: Iterable[Any] = ()
    try:
        if kind in (tuple, list):
            parts = result
        elif kind is dict:
            parts = result.values()
        elif kind.__dictoffset__:
            parts = object.__getattribute__(result, "__dict__").values()
        return any(
            (part.gi_frame if type(part) is GeneratorType else part.ag_frame) is not None
            for part in tuple(islice(parts, _LOOK_AT))
            if type(part) in GENERATORS
        )
    except (AttributeError, RuntimeError):  # A proxy without a dict, or one that another thread changes.
        return False
