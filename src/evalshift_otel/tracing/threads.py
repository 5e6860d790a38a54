"""Carries the run into thread pools, for the length of one job. The host's own context is not carried."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import Pool, ThreadPool
from typing import Any

from opentelemetry import context

from evalshift_otel import runtime
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches
from evalshift_otel.settings import gate
from evalshift_otel.tracking import conversation_block
from evalshift_otel.tracking.scope import KEY

_patches = Patches()
_installing = threading.Lock()


def install() -> None:
    if not _patches and _installing.acquire(blocking=False):
        try:
            _patches.wrap(ThreadPoolExecutor, "submit", _on_submit)
            for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
                _patches.wrap(Pool, name, _on_pool_job)
        finally:
            _installing.release()


def uninstall() -> None:
    _patches.restore()


def _on_submit(submit: Callable[..., Any], pool: object, args: Any, kwargs: Any) -> Any:
    if args and gate.opened:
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
    outer = context.attach(context.set_value(KEY, scope))
    named = conversation_block.current.set(conversation)
    try:
        return job(*args, **kwargs)
    finally:
        conversation_block.current.reset(named)
        context.detach(outer)
