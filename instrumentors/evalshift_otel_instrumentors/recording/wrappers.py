"""One lifecycle (begin, enter, leave, finish) around each kind of Python callable."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import CoroutineType, GeneratorType
from typing import Any, TypeVar, cast

from evalshift_otel_instrumentors.recording import responses
from evalshift_otel_instrumentors.recording.arguments import Binder
from evalshift_otel_instrumentors.recording.faults import guarded
from evalshift_otel_instrumentors.recording.protocol import YIELDED, Step

F = TypeVar("F", bound=Callable[..., Any])


Begin = Callable[[Any, tuple[Any, ...], dict[str, Any]], Step | None]
_FUTURE_MODULES = ("_asyncio", "asyncio.tasks", "asyncio.futures", "concurrent.futures._base")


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
    binder = Binder(function)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = begin(binder, args, kwargs)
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
        return _awaited(step, result, is_tool)
    if is_tool or kind is str or result is None:
        step.finish(result, None)
    elif kind in responses.GENERATORS:
        return _followed(step, result)
    elif kind is tuple and result and type(result[0]) in responses.GENERATORS:  # Flask's (body, status).
        return (_followed(step, result[0]), *result[1:])
    elif kind.__module__ in _FUTURE_MODULES and hasattr(kind, "add_done_callback"):
        # Not `exception()`, after which asyncio would no longer report one that nobody retrieves.
        result.add_done_callback(
            lambda done: step.finish(None, GeneratorExit() if done.cancelled() else done._exception)
        )
    elif not responses.replace_body(result, functools.partial(_followed, step)):
        if responses.holds_stream(result):
            step.outlived()
        step.finish(result, None)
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


async def _awaited(step: Step, work: Awaitable[Any], is_tool: bool) -> Any:
    try:
        step.enter()
        result = await work
        step.leave()
        followed = _finish_or_follow(step, result, is_tool)
        return result if followed is None else followed
    except BaseException as error:
        step.leave()
        step.finish(None, error)
        raise


def _coroutine(function: Callable[..., Any], begin: Begin, is_tool: bool) -> Callable[..., Any]:
    binder = Binder(function)

    async def call(args: Any, kwargs: Any) -> Any:  # So that wrong arguments raise inside the step.
        return await function(*args, **kwargs)

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = begin(binder, args, kwargs)
        if step is None:
            return await function(*args, **kwargs)
        return await _awaited(step, call(args, kwargs), is_tool)

    return wrapper


def _generator(function: Callable[..., Any], begin: Begin) -> Callable[..., Any]:
    binder = Binder(function)

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        body = function(*args, **kwargs)
        step = begin(binder, args, kwargs)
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
    binder = Binder(function)

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        body = function(*args, **kwargs)
        step, closing = begin(binder, args, kwargs), None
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
