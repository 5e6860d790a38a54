"""One lifecycle (begin, enter, leave, finish) around each kind of callable, and the streams it returns."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from itertools import chain, islice
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from evalshift_otel._internal.guard import ignoring, report
from evalshift_otel.model.values import is_proxy

if TYPE_CHECKING:
    from evalshift_otel_instrumentors.recording.steps import Step

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")
Begin = Callable[[tuple[Any, ...], dict[str, Any]], "Step | None"]

YIELDED: Any = object()
"""Stands for a generator's result, which is what it yielded."""

_FUTURE_MODULES = ("_asyncio", "asyncio.tasks", "asyncio.futures", "concurrent.futures._base")


def guarded(function: Callable[P, T]) -> Callable[P, T | None]:
    """On a fault, return None and drop the run: the first argument's if that is a scope, or else this one."""

    @functools.wraps(function)
    def guard(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            _drop_run(args[0] if args else None, error)
            return None

    return guard


def _drop_run(subject: Any, error: BaseException) -> None:
    tracker = getattr(sys.modules.get("evalshift_otel_instrumentors.tracing.tracker"), "tracker", None)
    if tracker is None:  # Capture is off, or OpenTelemetry cannot be imported, so there is no run.
        report(error)
    else:
        tracker.drop_run_of(subject, error)


def wrap(function: F, begin: Begin, *, is_tool: bool) -> F:
    """Wrap `function`, keeping its signature, its kind and its picklability."""
    if isinstance(function, (staticmethod, classmethod)):
        return cast(F, type(function)(wrap(function.__func__, begin, is_tool=is_tool)))
    if not callable(function):
        raise TypeError(f"expected a function, not {type(function).__name__}; pass options by keyword")
    bodies = (function, type(function).__call__)
    if any(map(inspect.isasyncgenfunction, bodies)):
        wrapper = _async_generator(function, begin)
    elif any(map(inspect.iscoroutinefunction, bodies)):
        wrapper = _coroutine(function, begin, is_tool)
    elif any(map(inspect.isgeneratorfunction, bodies)):
        wrapper = _generator(function, begin)
    else:
        wrapper = _plain(function, begin, is_tool)
    return cast(F, functools.wraps(function)(wrapper))


def _plain(function: Callable[..., Any], begin: Begin, is_tool: bool) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = begin(args, kwargs)
        if step is None:
            return function(*args, **kwargs)
        try:
            step.enter()
            result = function(*args, **kwargs)
            step.leave()
            followed = _finish_or_follow(step, result, is_tool)
            return result if followed is None else followed
        except BaseException as error:
            step.leave()
            step.finish(None, error)
            raise

    return wrapper


@guarded
def _finish_or_follow(step: Step, result: Any, is_tool: bool) -> Any:
    """Finish the step, unless its work goes on in the coroutine, stream or future that it returns.

    Returns what the caller should get in place of `result`, if anything.
    """
    kind = type(result)
    if kind is CoroutineType:
        return _awaited(step, lambda: result, is_tool)
    if is_tool or kind is str or result is None:
        step.finish(result, None)
    elif kind in GENERATORS:
        return _followed(step, result)
    elif kind is tuple and result and type(result[0]) in GENERATORS:  # Flask's (body, status).
        return (_followed(step, result[0]), *result[1:])
    elif kind.__module__ in _FUTURE_MODULES and hasattr(kind, "add_done_callback"):
        # Not `exception()`, after which asyncio would no longer report one that nobody retrieves.
        result.add_done_callback(
            lambda done: step.finish(None, GeneratorExit() if done.cancelled() else done._exception)
        )
    else:
        _finish_or_follow_body(step, result)
    return None


def _followed(step: Step, body: Any) -> Any:
    @guarded
    def begin(*call: object) -> Step:
        unstarted.detach()
        return step

    stream = (_generator if type(body) is GeneratorType else _async_generator)(lambda: body, begin)()
    unstarted = weakref.finalize(stream, step.finish, None, GeneratorExit())  # It would run none of its code.
    unstarted.atexit = False
    return stream


async def _awaited(step: Step, work: Callable[[], Awaitable[Any]], is_tool: bool) -> Any:
    try:
        step.enter()
        result = await work()  # Called here, so that wrong arguments raise inside the step.
        step.leave()
        followed = _finish_or_follow(step, result, is_tool)
        return result if followed is None else followed
    except BaseException as error:
        step.leave()
        step.finish(None, error)
        raise


def _coroutine(function: Callable[..., Any], begin: Begin, is_tool: bool) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = begin(args, kwargs)
        if step is None:
            return await function(*args, **kwargs)
        return await _awaited(step, functools.partial(function, *args, **kwargs), is_tool)

    return wrapper


def _generator(function: Callable[..., Any], begin: Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        body = function(*args, **kwargs)
        step = begin(args, kwargs)
        if step is None:
            return (yield from body)
        advance, value, closing = body.send, None, None
        try:
            while True:
                step.enter()
                try:
                    item = advance(value)
                except StopIteration as stop:
                    _ended(step, closing)
                    return stop.value
                _paused(step, item)
                try:
                    advance, value = body.send, (yield item)
                except BaseException as error:  # Also GeneratorExit: the body decides what closing means.
                    advance, value = body.throw, error
                    closing = error if isinstance(error, GeneratorExit) else None
        except BaseException as error:
            _ended(step, error)
            raise

    return wrapper


def _async_generator(function: Callable[..., Any], begin: Begin) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        body = function(*args, **kwargs)
        step, closing = begin(args, kwargs), None
        # It starts unknown to the event loop, which at shutdown would close it and its wrapper at once.
        hooks = sys.get_asyncgen_hooks()
        try:
            sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda body: None)
            pending = body.asend(None)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        try:
            while True:
                if step is not None:
                    step.enter()
                try:
                    item = await pending
                except StopAsyncIteration:
                    _ended(step, closing)
                    return
                _paused(step, item)
                try:
                    pending = body.asend((yield item))
                except BaseException as error:
                    pending = body.athrow(error)
                    closing = error if isinstance(error, GeneratorExit) else None
        except BaseException as error:
            _ended(step, error)
            raise

    return wrapper


@guarded
def _paused(step: Step | None, item: Any) -> None:
    if step is not None:
        step.pause()
        step.yielded(item)


@guarded
def _ended(step: Step | None, error: BaseException | None) -> None:
    if step is not None:
        step.pause()
        step.finish(YIELDED, error)


GENERATORS = (GeneratorType, AsyncGeneratorType)

_BODIES = {
    "starlette": "body_iterator",
    "werkzeug": "response",
    "django": "streaming_content",
}
"""By the package of a response's class, or of a base: the public attribute that has its stream."""

_LOOK_AT = 32


def _finish_or_follow_body(step: Step, result: Any) -> None:
    """Follow a streaming response's body. Any other result ends the step, whatever work is left in it."""
    response = result[0] if type(result) is tuple and result else result  # Flask's (response, status).
    name = _body_attribute(type(response))
    body = getattr(response, name, None) if name else result
    if name and type(body) is map:  # Django wraps a sync stream in one.
        body = (item for item in body)
    if name and type(body) in GENERATORS:
        setattr(response, name, _followed(step, body))
        return
    if name and isinstance(body, (Iterator, AsyncIterator)):
        if not getattr(response, "direct_passthrough", False):  # Werkzeug's word for a file.
            step.outlived()
    elif any(map(_is_lazy, (body, *_parts(body)))):
        step.outlived()
    step.finish(result, None)


def _body_attribute(own: Any) -> str:
    """If `own` is the class of a web framework's response, the attribute in which it may have a stream."""
    for kind in () if is_proxy(own) else own.__mro__:
        if name := _BODIES.get(str(kind.__module__).partition(".")[0]):
            return name
    return ""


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
