"""Runs across threads. A pool's job takes its run along, but not the host's own context.

A bare thread may go on to serve others, so what it records is not put into the run that started it. Without
those steps the run may be a wrong case, so it is marked as incomplete.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import Pool, ThreadPool
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import context

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import current_block
from evalshift_otel.model.records import ModelCall, Source
from evalshift_otel.settings import switch
from evalshift_otel_instrumentors.tracing.scope import KEY, Group
from evalshift_otel_instrumentors.tracing.tracker import tracker

_POOLS = (ThreadPoolExecutor, ThreadPool)

patches = Patches()
_installing = threading.RLock()
_starters: WeakKeyDictionary[threading.Thread, Group] = WeakKeyDictionary()
tools_outside_runs: Recent[str, tuple[int, int]] = Recent(limits.REMEMBERED)
"""By name: when a tool was last called outside any run, and on which thread."""


def install() -> None:
    if patches.undoings:  # Asked without the lock, which a forked child may find held for ever.
        return
    with _installing:
        if not patches.undoings:
            patches.wrap(ThreadPoolExecutor, "submit", _on_submit)
            # gevent puts a subclass in the place of `Thread`.
            thread = next(kind for kind in threading.Thread.__mro__ if "start" in vars(kind))
            patches.wrap(thread, "start", _on_start)
            for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
                patches.wrap(Pool, name, _on_submit)


def _on_submit(submit: Callable[..., Any], pool: object, args: Any, kwargs: Any) -> Any:
    if switch.was_on:
        with guard:
            carried = (tracker.enclosing(context.get_current()), current_block.get())
            # An interpreter pool pickles its jobs, as a process pool does.
            if any(carried) and isinstance(pool, _POOLS) and type(pool).__name__ != "InterpreterPoolExecutor":
                if args:
                    args = (partial(_job, carried, args[0]), *args[1:])
                elif "func" in kwargs:
                    kwargs = {**kwargs, "func": partial(_job, carried, kwargs["func"])}
    return submit(*args, **kwargs)


def _job(carried: tuple[Any, Any], job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    scope, conversation = carried
    outer, named = context.get_current(), current_block.set(conversation)
    context.attach(context.set_value(KEY, scope))
    try:
        return job(*args, **kwargs)
    finally:
        current_block.reset(named)
        context.attach(outer)


def _on_start(start: Callable[..., Any], thread: threading.Thread, args: Any, kwargs: Any) -> Any:
    with guard:
        scope: Any = context.get_value(KEY)
        if scope is not None and scope.group is not None and isinstance(thread, Hashable):
            _starters[thread] = scope.group
    return start(*args, **kwargs)


def note_step_outside_run(tool_name: str | None) -> None:
    """Note a step that was recorded by hand outside any run: a tool's call or, with no name, a model's."""
    if tool_name is not None:
        tools_outside_runs.put(tool_name, (time.time_ns(), threading.get_ident()))
    elif _starters and isinstance(thread := threading.current_thread(), Hashable):
        group = _starters.get(thread)
        if group and not group.is_over:
            group.root.record.mark_incomplete(reasons.STEP_ELSEWHERE)


def mark_if_tool_ran_elsewhere(group: Group) -> None:
    """For a run that ends. Where the model's requests are not known, the tools that ran stand for them."""
    for call in list(group.ended.records):
        if isinstance(call, ModelCall) and call.source is Source.HAND and call.requested is None:
            offered = call.tools.names if call.tools else ()
            for when, thread in filter(None, map(tools_outside_runs.get, offered)):
                if when >= group.root.record.start and thread != threading.get_ident():
                    group.root.record.mark_incomplete(reasons.STEP_ELSEWHERE)
