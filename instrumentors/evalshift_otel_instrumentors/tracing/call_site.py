"""Names a model call after the application's functions that made it.

Only code is read, never a value, so the name is the same in every process and whatever the prompt holds.
"""

from __future__ import annotations

import dis
import inspect
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType

from evalshift_otel._internal.guard import ignoring

_MOST_FUNCTIONS = 4
_INSTALLED = re.compile(r"[\\/](?:site|dist)-packages[\\/]")
_PROMPT_PARAMETER = re.compile(r"prompt|messages|msgs|system|instruction|template|request|payload")
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_GENERATOR
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD", "LOAD_DEREF")


def call_site() -> str:
    """Such as `shop.route.ask`, if `route` in `shop.py` called `ask`. Empty if only libraries are calling.

    The innermost function may serve many agents, so its caller is named too, and so on outwards for as
    long as the prompt seems to be passed in. If one function calls such a helper in several places, the
    second is `ask_2`.
    """
    frames = _application_frames()
    frame, callees = next(frames, (None, ()))
    if frame is None:
        return ""
    inner = frame.f_code
    names = [_numbered("", inner, frame.f_lasti, callees), _name(inner)]
    for count, (frame, _) in enumerate(frames, 2):
        code = frame.f_code
        is_helper = _takes_prompt(inner) or (count == 2 and inner.co_varnames[:1] == ("self",))
        if count > _MOST_FUNCTIONS or not (is_helper or (count == 2 and _name(code))):
            break
        if is_helper:
            names[-1] = _numbered(names[-1], code, frame.f_lasti, (inner.co_name,))
        names.append(_name(inner := code))
    names.append(os.path.splitext(os.path.basename(inner.co_filename))[0].strip("_<>"))
    return ".".join(filter(None, reversed(names)))


def _application_frames() -> Iterator[tuple[FrameType, tuple[str, ...]]]:
    """From the inside out, each with the names of the last few library functions that it has called."""
    frame: FrameType | None = sys._getframe(1)
    callees: deque[str] = deque(maxlen=3)  # The one that it names may be decorated.
    in_task = False
    while frame is not None:
        code = frame.f_code
        if code.co_flags & inspect.CO_COROUTINE:
            in_task = True
        elif in_task and not code.co_flags & _SUSPENDS:  # Whoever runs the event loop has no part in it.
            return
        if _is_library(code.co_filename, frame.f_globals.get("__name__")):
            callees.append(code.co_name)
        elif not code.co_name.endswith("comp>"):  # Only before Python 3.12 has a comprehension one.
            yield frame, tuple(callees)
        frame = frame.f_back


@lru_cache(maxsize=4096)
def _is_library(path: str, module: object) -> bool:
    package = str(module).partition(".")[0]
    return (
        package.startswith("evalshift_otel")
        or path.startswith(("<frozen", os.path.dirname(os.__file__) + os.sep))
        or bool(_INSTALLED.search(path))
        or _has_metadata(path.rpartition(f"{os.sep}{package}{os.sep}")[0], package)
    )


@lru_cache(maxsize=256)
def _has_metadata(folder: str, package: str) -> bool:
    """`pip install --target`, as for Lambda, puts libraries beside the application."""
    with ignoring(OSError):
        return any(name.startswith(package) and name.endswith(".dist-info") for name in os.listdir(folder))
    return False


def _name(code: CodeType) -> str:
    """Empty for a module's own code, or a lambda."""
    name: str = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return "" if name.startswith("<") else name.strip("_")


@lru_cache(maxsize=1024)
def _takes_prompt(code: CodeType) -> bool:
    parameters = " ".join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return bool(code.co_flags & inspect.CO_VARKEYWORDS or _PROMPT_PARAMETER.search(parameters.lower()))


@lru_cache(maxsize=1024)
def _numbered(name: str, caller: CodeType, offset: int, callees: tuple[str, ...]) -> str:
    """By how often `caller` has mentioned the function so far. A line number would change at any edit."""
    steps = dis.get_instructions(caller)
    number = sum(step.offset <= offset and step.opname in _LOADS and step.argval in callees for step in steps)
    return f"{name}_{number}".lstrip("_") if number > 1 else name
