"""Carries the run into thread pools, for the length of one job. The host's own context is not carried.

A bare thread may go on to serve others, so it is only noted which run started it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import Pool, ThreadPool
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import context

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches
from evalshift_otel.settings import switch
from evalshift_otel_exporters import runtime
from evalshift_otel_instrumentors.tracing import conversation_block, tracker
from evalshift_otel_instrumentors.tracing.scope import KEY, Group

_patches = Patches()
_installing = threading.RLock()
_starters: WeakKeyDictionary[threading.Thread, Group] = WeakKeyDictionary()


def install() -> None:
    if not _patches:
        with _installing:
            if not _patches:
                _patches.wrap(ThreadPoolExecutor, "submit", _on_submit)
                # gevent puts a subclass in the place of `Thread`.
                thread = next(kind for kind in threading.Thread.__mro__ if "start" in vars(kind))
                _patches.wrap(thread, "start", _on_start)
                for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
                    _patches.wrap(Pool, name, _on_pool_job)


def uninstall() -> None:
    _patches.restore()


def _on_submit(submit: Callable[..., Any], pool: object, args: Any, kwargs: Any) -> Any:
    if args and switch.was_on:
        with guard:
            scope = runtime.current().tracker.enclosing(context.get_current())
            carried = (scope, conversation_block.current.get())
            # An interpreter pool pickles its jobs, as a process pool does.
            if any(carried) and type(pool).__name__ != "InterpreterPoolExecutor":
                args = (partial(_job, carried, args[0]), *args[1:])
    return submit(*args, **kwargs)


def _on_pool_job(method: Callable[..., Any], pool: Pool, args: Any, kwargs: Any) -> Any:
    if not isinstance(pool, ThreadPool):
        return method(*args, **kwargs)
    if not args and "func" in kwargs:
        args, kwargs = (kwargs["func"],), {key: value for key, value in kwargs.items() if key != "func"}
    return _on_submit(method, pool, args, kwargs)


def _job(carried: tuple[Any, Any], job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    scope, conversation = carried
    outer, named = context.get_current(), conversation_block.current.set(conversation)
    context.attach(context.set_value(KEY, scope))
    try:
        return job(*args, **kwargs)
    finally:
        conversation_block.current.reset(named)
        context.attach(outer)


def _on_start(start: Callable[..., Any], thread: threading.Thread, args: Any, kwargs: Any) -> Any:
    with guard:
        scope = tracker.innermost_own()
        if scope is not None and scope.group is not None and isinstance(thread, Hashable):
            _starters[thread] = scope.group
    return start(*args, **kwargs)


def run_that_started_this_thread() -> Group | None:
    thread = threading.current_thread() if _starters else None
    group = _starters.get(thread) if thread and isinstance(thread, Hashable) else None
    return None if group is None or group.is_over else group
