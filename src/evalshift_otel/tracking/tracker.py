"""Which run each span belongs to, and when a run is whole. One tracker serves all providers."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context
from opentelemetry.trace import get_current_span

from evalshift_otel import wiring
from evalshift_otel._internal import lifecycle, limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard, report
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons
from evalshift_otel.settings.configuration import settings
from evalshift_otel.tracking import generators
from evalshift_otel.tracking.scope import KEY, Group, Scope

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter

finders: list[Callable[[], Scope | None]] = []
"""Each finds the innermost scope of a framework that keeps a context of its own."""

by_span: Recent[tuple[int, int], Scope] = Recent(5 * limits.OPEN_RUNS)
"""Third-party spans in progress, by trace and span id."""

ending: dict[tuple[int, int], Scope] = {}
"""Ours, for the moment in which the SDK tells the processors of their end."""

_groups: dict[Group, None] = {}
_deadlines: dict[Group, float] = {}
_held_bytes = 0
_lock = threading.RLock()


def enclosing(ctx: Context) -> Scope | None:
    """The innermost GenAI span of a run in progress, as seen from `ctx`."""
    own: Any = ctx.get(KEY)
    found = _in_run(own)
    if generators.sessions and (running := generators.running()) and not (found and found.is_in(running)):
        found = _in_run(running)
    if not (finders or by_span):
        return found
    current = get_current_span(ctx).get_span_context()
    others = [by_span.get((current.trace_id, current.span_id))]
    for finder in finders:
        others.append(finder())
    for other in others:
        if other is not None and (other := _in_run(other)) and (found is None or other.order > found.order):
            found = other
    return found


def _in_run(scope: Scope | None) -> Scope | None:
    while scope is not None and scope.group is None:
        if not scope.ended and scope.is_genai():
            _adopt(scope)
        else:
            scope = scope.parent
    return scope if scope and scope.group and not scope.group.closed else None


def _adopt(scope: Scope) -> None:
    """Put a third-party span into its parent's group, or a new one, now that it is known to be GenAI."""
    with _lock:
        if scope.group is None:
            rate = getattr(getattr(scope.span, "_sampler", None), "explicit_rate", None)
            group = scope.parent.group if scope.parent else None
            if group is None or group.closed:
                group = open_group(scope, settings().sample_rate if rate is None else rate)
            scope.group = group
            group.open[scope] = None
            group.indexed.append((scope.record.trace_id, scope.record.span_id))


def open_group(root: Scope, rate: float | None) -> Group:
    group = Group(root, rate)
    with _lock:
        _groups[group] = None
        if len(_groups) > limits.OPEN_RUNS:
            drop(next(iter(_groups)), Refused(reasons.TOO_MANY_OPEN))
    return group


def drop(group: Group | None, error: Exception) -> None:
    """Give up on a whole run: with a step missing it could only become a wrong case."""
    if group is not None:
        with _lock:
            if group.dropped or group.closed:
                return
            group.dropped = True
            _forget(group)
            group.tree.clear()
            group.tree.records.clear()
            group.open.clear()
            group.root.parent = None  # Runs that are begun and never ended would form an endless chain.
        if group.root.record.kept is False:
            return
    report(error)


def _forget(group: Group) -> None:
    global _held_bytes
    if _groups.pop(group, True) is None:
        _held_bytes -= group.size
    _deadlines.pop(group, None)


def end(scope: Scope, span: ReadableSpan, exporter: SpanExporter | None) -> None:
    """Note that a span has ended, and export its run if that was the last."""
    global _held_bytes
    record = scope.record
    if scope.group is None and scope.is_genai():
        _adopt(scope)
    if scope.group is None:
        by_span.pop((record.trace_id, record.span_id))
    group = scope.group or (scope.parent.group if scope.parent else None)
    with _lock:
        if scope.ended:
            return
        scope.ended = True
        if group is None or group.closed:
            return
        group.open.pop(scope, None)
        if scope.group is group and not group.dropped:
            group.exporter = exporter or group.exporter
            group.tree.append(span)
            group.tree.records.append(record)
            group.size += record.size
            _held_bytes += record.size
            if group.size > limits.BYTES_PER_RUN or len(group.tree) > limits.SPANS_PER_RUN:
                drop(group, Refused(reasons.TOO_LARGE))
            while _held_bytes > limits.OPEN_BYTES:
                drop(next(iter(_groups)), Refused(reasons.TOO_MANY_OPEN))
        if not group.root.ended:
            return
    if scope is group.root and group.open:
        _settle(group, force=False)
    with _lock:
        waiting = not group.dropped and any(other.is_genai() for other in list(group.open))
        if waiting:
            _deadlines.setdefault(group, time.monotonic() + limits.STRAGGLER_SECONDS)
    if waiting:
        lifecycle.watch(_expire)
    else:
        _close(group)


def _settle(group: Group, *, force: bool) -> None:
    for scope in list(group.open):
        if scope.settle is not None:
            scope.settle(force)


def _close(group: Group) -> None:
    with _lock:
        if group.closed:
            return
        group.closed = True
        _forget(group)
        # A context that outlives the run still points at the group, so it must not hold the content.
        tree, group.tree = group.tree, type(group.tree)(None)
        group.open.clear()
    for key in group.indexed:
        by_span.pop(key)
    if not group.dropped:
        exporter = group.exporter or wiring.exporter()
        lifecycle.serially(lambda: exporter.export(tree))


def _give_up_on(group: Group) -> None:
    """Export a run as far as it got."""
    _settle(group, force=True)
    with _lock:
        if group.closed:
            return
        group.root.record.mark_incomplete(reasons.UNFINISHED)
        for scope in list(group.open):
            if scope.group is group:
                scope.record.end = group.now()
                scope.record.mark_incomplete(reasons.UNFINISHED)
                group.tree.append(scope.span)
                group.tree.records.append(scope.record)
    _close(group)


def _expire() -> bool:
    with _lock:
        due = [group for group, deadline in list(_deadlines.items()) if deadline <= time.monotonic()]
    for group in due:
        _give_up_on(group)
    return bool(_deadlines)


def _finish() -> None:
    for group in list(_groups):
        with guard:
            _settle(group, force=True)
            if group.tree:
                _give_up_on(group)
            else:
                drop(group, Refused(reasons.UNFINISHED))


def _forked() -> None:
    """Runs in progress stay the parent's."""
    global _lock, _held_bytes
    for group in _groups:
        group.closed = True
    _groups.clear()
    _deadlines.clear()
    by_span.reset()
    _lock, _held_bytes = threading.RLock(), 0


lifecycle.after_fork(_forked)
lifecycle.at_exit(lifecycle.Stage.OPEN_RUNS, _finish)
