"""Which run each span belongs to, and when a run is whole. One tracker serves all providers."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context, get_current
from opentelemetry.trace import get_current_span

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard, raised_by_application, report
from evalshift_otel._internal.jsonio import footprint
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Source
from evalshift_otel_instrumentors.tracing.generators import GeneratorSessions
from evalshift_otel_instrumentors.tracing.scope import KEY, Group, Scope

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_PROMPTS = 8

finders: list[Callable[[], Scope | None]] = []
"""Each finds the innermost scope of a framework that keeps a context of its own."""


def drop(group: Group | None, error: BaseException) -> None:
    """Give up on a whole run: with a step missing it could only become a wrong case.

    Raises `error` if it is the application's own.
    """
    is_a_loss = group is None or (group.tracker.empty(group) and group.root.record.kept is not False)
    if is_a_loss or raised_by_application(error):
        report(error)


def innermost_own() -> Any:
    """The scope that the context here has entered, whether or not its run is over."""
    return get_current().get(KEY)


class Tracker:
    """`wake` asks for `expire` to be called until it returns false."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.by_span: Recent[tuple[int, int], Scope] = Recent(5 * limits.OPEN_RUNS)
        """By trace and span id: third-party spans in progress, and each of ours while it ends."""
        self.sessions = GeneratorSessions()
        self.retired = False
        self._wake = wake
        self._groups: dict[Group, None] = {}
        self._deadlines: dict[Group, float] = {}
        self._held_bytes = 0
        self._lock = threading.RLock()

    def retire(self) -> None:
        """In a forked child: the runs in progress stay the parent's."""
        self.retired, self._lock = True, threading.RLock()
        self.by_span.reset()

    def enclosing(self, ctx: Context) -> Scope | None:
        """The innermost GenAI span of a run in progress, as seen from `ctx`."""
        own: Any = ctx.get(KEY)
        found = self._in_run(own)
        if (running := self.sessions.running()) and not (found and found.is_in(running)):
            found = self._in_run(running)
        others = [finder() for finder in finders] if finders else []
        if self.by_span:
            current = get_current_span(ctx).get_span_context()
            others.append(self.by_span.get((current.trace_id, current.span_id)))
        for other in others:
            if (other := self._in_run(other)) and (found is None or other.order > found.order):
                found = other
        return found

    def _in_run(self, scope: Scope | None) -> Scope | None:
        while scope is not None and scope.group is None:
            if not scope.ended and scope.is_genai():
                self._adopt(scope)
            else:
                scope = scope.parent
        return scope if scope and scope.group and not scope.group.is_over else None

    def _adopt(self, scope: Scope) -> None:
        """Put a third-party span into its parent's group, or a new one, now that it is known to be GenAI."""
        with self._lock:
            if scope.group is None:
                group = scope.parent.group if scope.parent else None
                if group is None or group.is_over:
                    self.hold(group := Group(scope, self))
                scope.group = group
                group.open[scope] = None
                group.indexed.append((scope.record.trace_id, scope.record.span_id))

    def hold(self, group: Group, size: int = 0) -> None:
        """Count the group, and `size` more bytes of it, against the limits."""
        with self._lock:
            self._groups[group] = None
            group.size += size
            self._held_bytes += size
            if group.size > limits.MEMORY_PER_RUN or len(group.ended) > limits.SPANS_PER_RUN:
                drop(group, Refused(reasons.TOO_LARGE))
            while self._groups and (
                len(self._groups) > limits.OPEN_RUNS or self._held_bytes > limits.OPEN_BYTES
            ):
                drop(next(iter(self._groups)), Refused(reasons.TOO_MANY_OPEN))

    def empty(self, group: Group) -> bool:
        """Let go of all that the group holds. False if it was dropped or over already."""
        with self._lock:
            self._forget(group)
            if group.dropped or group.is_over:
                return False
            group.dropped = True
            group.ended, group.prompts = [], []
            group.open.clear()
            group.root.parent = None  # Runs that are begun and never ended would form an endless chain.
            return True

    def _forget(self, group: Group) -> None:
        if self._groups.pop(group, True) is None:
            # Whatever an interrupt has done to the sum, it is right again when no run is open.
            self._held_bytes = self._held_bytes - group.size if self._groups else 0
        self._deadlines.pop(group, None)

    def end(self, scope: Scope, span: ReadableSpan) -> None:
        """Note that a span has ended, and export its run if that was the last."""
        record = scope.record
        if scope.group is None and scope.is_genai():
            self._adopt(scope)
        if scope.group is None:
            self.by_span.pop((record.trace_id, record.span_id))
        group = scope.group or (scope.parent.group if scope.parent else None)
        with self._lock:
            if scope.ended:
                return
            scope.ended = True
            if group is None or group.is_over:
                return
            group.open.pop(scope, None)
            # Of a run that is not kept, the calls that were observed may be the history of one that is.
            is_read = record.kept is not False or record.source in (Source.HOOK, Source.THIRD_PARTY)
            if scope.group is group and is_read and not group.dropped:
                group.ended.append((span, record))
                self.hold(group, _weighed(group, scope))
            if not group.root.ended:
                return
        if scope is group.root:
            _settle(group, force=False)
        with self._lock:
            waiting = not group.dropped and any(map(Scope.is_genai, list(group.open)))
            if waiting:
                self._deadlines.setdefault(group, time.monotonic() + limits.STRAGGLER_SECONDS)
        if waiting:
            self._wake()
        else:
            self._close(group)

    def _close(self, group: Group) -> None:
        with guard:  # Once the group is closed, `drop` would take its run for stored.
            with self._lock:
                if group.closed:
                    return
                group.closed = True
                self._forget(group)
                # A context that outlives the run still points at the group, so it must not hold the content.
                ended, group.ended, group.prompts = group.ended, [], []
                group.open.clear()
            for key in group.indexed:
                self.by_span.pop(key)
            if ended:
                group.root.export(ended)

    def _give_up_on(self, group: Group) -> None:
        """Export a run as far as it got."""
        with self._lock:
            if group.closed:
                return
            group.root.record.mark_incomplete(reasons.UNFINISHED)
            for scope in list(group.open):
                if scope.group is group and scope.is_wanted:
                    scope.record.end = group.now()
                    scope.record.mark_incomplete(reasons.UNFINISHED)
                    group.ended.append((scope.span, scope.record))
        self._close(group)

    def expire(self) -> bool:
        with self._lock:
            due = [group for group, deadline in list(self._deadlines.items()) if deadline <= time.monotonic()]
        for group in due:
            _settle(group, force=True)
            self._give_up_on(group)
        return bool(self._deadlines)

    def finish(self) -> None:
        for group in list(self._groups):
            with guard:
                _settle(group, force=True)
                if group.ended:
                    self._give_up_on(group)
                else:
                    drop(group, Refused(reasons.UNFINISHED))


def _weighed(group: Group, scope: Scope) -> int:
    record = scope.record
    if not scope.own:  # Its content is on its span.
        holders = [scope.span.attributes, *(event.attributes for event in scope.span.events)]
        record.size = footprint([dict(held) for held in holders if held])
    elif isinstance(record, ModelCall) and type(record.input) is list and record.input:
        earlier = group.call_beginning_like(record.input)
        if earlier is None:
            record.weigh()
        else:
            record.share_prompt(earlier)
        group.prompts = [record, *(call for call in group.prompts if call is not earlier)][:_PROMPTS]
    else:
        record.weigh()
    return record.size


def _settle(group: Group, *, force: bool) -> None:
    for scope in list(group.open):
        if scope.settle is not None:
            scope.settle(force)
