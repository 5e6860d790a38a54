"""Which run each span belongs to, and when a run is whole. One tracker serves all providers."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import FrameType
from typing import Any

from opentelemetry.context import Context, get_value
from opentelemetry.trace import get_current_span

from evalshift_otel._internal import lifecycle, limits
from evalshift_otel._internal.background import Ticker
from evalshift_otel._internal.guard import guard, raised_by_application, report
from evalshift_otel._internal.jsonio import footprint
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Source
from evalshift_otel_exporters import handover
from evalshift_otel_exporters.handover import TrackedSpans
from evalshift_otel_instrumentors.tracing.scope import KEY, Group, Scope

_PROMPTS = 8


class GeneratorSessions(dict[int, list[Scope]]):
    """Sessions whose `with` block is in a generator, by the id of its frame.

    Such a block cannot live in the context alone: its generator may be resumed from another thread, or in
    turn with another on the same one. So what runs while its frame is on the stack belongs to it. Holding
    the frame itself could keep the generator from being closed.
    """

    def add(self, frame: FrameType, scope: Scope, ctx: Context) -> bool:
        """False if the frame cannot yield. Behind `@contextmanager`, it yields to put its caller inside."""
        caller = frame.f_back and frame.f_back.f_globals.get("__name__")
        if caller == "contextlib" or not frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
            return False
        scope.beneath = get_current_span(ctx)  # Its span would stay current for the generator's consumer.
        self.setdefault(id(frame), []).append(scope)
        return True

    def discard(self, frame_id: int, scope: Scope) -> None:
        if scope in (scopes := self.get(frame_id, [])):
            scopes.remove(scope)
            if not scopes:
                del self[frame_id]

    def running(self) -> Scope | None:
        """The innermost session whose generator is being advanced."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not self.get(id(frame)):
            frame = frame.f_back
        return None if frame is None else self[id(frame)][-1]


class _Tracker(lifecycle.Listener):
    stage = 0

    def __init__(self) -> None:
        self.finders: list[Callable[[], Scope | None]] = []
        """Each finds the innermost scope of a framework that keeps a context of its own."""
        self.after_fork()

    def after_fork(self) -> None:
        self.sessions = GeneratorSessions()
        self._ticker = Ticker(self._expire)
        self._groups: dict[Group, None] = {}
        self._deadlines: dict[Group, float] = {}
        self._held_bytes = 0
        self._lock = threading.RLock()

    def enclosing(self, ctx: Context) -> Scope | None:
        """The innermost GenAI span of a run in progress, as seen from `ctx`."""
        own: Any = ctx.get(KEY)
        found = own and self._in_run(own)
        if self.sessions and (running := self.sessions.running()) and not (found and found.is_in(running)):
            found = self._in_run(running)
        others = [finder() for finder in self.finders] if self.finders else []
        if handover.in_progress:
            current = get_current_span(ctx).get_span_context()
            others.append(handover.in_progress.get((current.trace_id, current.span_id)))
        for other in others:
            if (other := self._in_run(other)) and (found is None or other.order > found.order):
                found = other
        return found or None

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
                    self.hold(group := Group(scope))
                scope.group = group
                group.open[scope] = None
                group.third_party.append((scope.record.trace_id, scope.record.span_id))

    def hold(self, group: Group, size: int = 0) -> None:
        """Count the group, and `size` more bytes of it, against the limits."""
        with self._lock:
            self._groups[group] = None
            group.size += size
            self._held_bytes += size
            if group.size > limits.MEMORY_PER_RUN or len(group.ended) > limits.SPANS_PER_RUN:
                self.drop(group, Refused(reasons.TOO_LARGE))
            while self._groups and (
                len(self._groups) > limits.OPEN_RUNS or self._held_bytes > limits.OPEN_BYTES
            ):
                self.drop(next(iter(self._groups)), Refused(reasons.TOO_MANY_OPEN))

    def drop(self, group: Group | None, error: BaseException) -> None:
        """Give up on a whole run: with a step missing it could only become a wrong case.

        Raises `error` if it is the application's own.
        """
        is_a_loss = group is None
        with self._lock:
            if group is not None:
                self._release(group)
                if not (group.dropped or group.is_over):
                    group.dropped, is_a_loss = True, group.root.record.kept is not False
                    group.root.parent = None  # Runs that are begun and never ended would form a chain.
        if is_a_loss or raised_by_application(error):
            report(error)

    def drop_run_of(self, subject: object, error: BaseException) -> None:
        """Drop the run of `subject` if that is a scope, or else the run that this context has entered."""
        scope: Any = subject if issubclass(type(subject), Scope) else get_value(KEY)
        self.drop(scope and scope.group, error)

    def _release(self, group: Group) -> None:
        """A context that outlives the run still points at the group, so the group must hold no content."""
        if self._groups.pop(group, True) is None:
            # Whatever an interrupt has done to the sum, it is right again when no run is open.
            self._held_bytes = self._held_bytes - group.size if self._groups else 0
        self._deadlines.pop(group, None)
        group.ended, group.prompts, group.open = TrackedSpans(), [], {}

    def end(self, scope: Scope, span: Any) -> None:
        """Note that a span has ended, and export its run if that was the last."""
        record = scope.record
        if scope.group is None and scope.is_genai():
            self._adopt(scope)
        if scope.group is None:
            handover.mark_handled((record.trace_id, record.span_id))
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
                group.ended.add(span, record)
                self.hold(group, _weigh(group, scope))
            if not group.root.ended:
                return
        if scope is group.root and group.open:
            _settle(group, force=False)
        with self._lock:
            waiting = not group.dropped and any(map(Scope.is_genai, list(group.open)))
            if waiting:
                self._deadlines.setdefault(group, time.monotonic() + limits.STRAGGLER_SECONDS)
        if waiting:
            self._ticker.wake()
        else:
            self._close(group)

    def _close(self, group: Group) -> None:
        with guard:  # Once the group is closed, `drop` would take its run for stored.
            with self._lock:
                if group.closed:
                    return
                group.closed, ended = True, group.ended
                self._release(group)
            for key in group.third_party:
                handover.mark_handled(key)
            if ended and group.root.export:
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
                    group.ended.add(scope.span, scope.record)
        self._close(group)

    def _expire(self) -> bool:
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
                    self.drop(group, Refused(reasons.UNFINISHED))


def _weigh(group: Group, scope: Scope) -> int:
    record = scope.record
    if not scope.own:  # Its content is on its span.
        holders = [scope.span.attributes, *(event.attributes for event in scope.span.events)]
        record.size = footprint([dict(held) for held in holders if held])
    elif isinstance(record, ModelCall) and type(record.input) is list and record.input:
        if group.prompts and (earlier := group.call_beginning_like(record.input)):
            record.share_prompt(earlier)
            group.prompts.remove(earlier)
        else:
            record.weigh()
        group.prompts = [record, *group.prompts][:_PROMPTS]
    else:
        record.weigh()
    return record.size


def _settle(group: Group, *, force: bool) -> None:
    for scope in list(group.open):
        if scope.settle is not None:
            scope.settle(force)


tracker = _Tracker()
lifecycle.add_listener(tracker)
