"""The `Step` of a run or tool that has a span."""

from __future__ import annotations

import weakref
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, ToolRun
from evalshift_otel.model.values import Copier
from evalshift_otel_instrumentors.recording.faults import guarded
from evalshift_otel_instrumentors.recording.protocol import YIELDED
from evalshift_otel_instrumentors.tracing import conversation_block, spans, strays
from evalshift_otel_instrumentors.tracing.scope import Scope

_NO_CONTEXT = Context()


class SpanStep:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.recording = scope.record.kept is not False
        self._resume: Context | None = None
        self._collected: weakref.finalize[Any, Any] | None = None
        self._conversation = conversation_block.current.get()
        self._entered: tuple[Context, Context] | None = None
        self._outer_conversation: list[str] | None = None

    @guarded
    def enter(self) -> None:
        """A generator's body keeps its conversation and its own spans, whoever resumes it."""
        self._outer_conversation = conversation_block.current.get()
        self._entered = (context.get_current(), _NO_CONTEXT)  # First, so that `leave` works from here on.
        self._entered = self.scope.enter()
        if self._resume is not None:
            context.attach(self._resume)
        if self._outer_conversation is not self._conversation:
            conversation_block.current.set(self._conversation)

    @guarded
    def leave(self) -> None:
        if self._entered is not None:
            self.scope.leave(self._entered)
            if self._outer_conversation is not self._conversation:
                conversation_block.current.set(self._outer_conversation)
            self._entered = None

    @guarded
    def pause(self) -> None:
        if self._entered is not None:
            (before, entered), inside = self._entered, context.get_current()
            self._resume = None if inside is entered else inside
            self._conversation = conversation_block.current.get()
            context.attach(before)
            conversation_block.current.set(self._outer_conversation)
            self._entered = None

    @guarded
    def yielded(self, item: Any) -> None:
        return None

    @guarded
    def outlived(self) -> None:
        group = self.scope.group
        if group and len(group.open) == 1:  # Otherwise it is a model's stream, which the run waits for.
            self.scope.record.mark_incomplete(reasons.UNFINISHED)

    @guarded
    def finish(self, result: Any, error: BaseException | None) -> None:
        record, group = self.scope.record, self.scope.group
        if isinstance(record, Agent) and group is not None:
            if isinstance(error, GeneratorExit):
                record.abandoned, error = True, None
            group.tracker.sessions.discard(self.scope)
            strays.doubt(group)
        if self._collected:
            self._collected.detach()
        spans.finish(self.scope, error)

    def end_if_collected(self) -> None:
        """An interrupt can skip a `with` block's exit. Left open, its run would take in the next."""
        # Not `__del__`, which runs for every step: Python discards what a signal handler raises in there.
        self._collected = weakref.finalize(self, _give_up, self.scope, context.get_current())
        self._collected.atexit = False


def _give_up(scope: Scope, outer: Context) -> None:
    with guard:
        if scope.group and not scope.group.is_over:
            scope.leave((outer, _NO_CONTEXT))
            spans.abandon(scope, Refused(reasons.UNFINISHED))


class ToolStep(SpanStep):
    def __init__(self, scope: Scope, record: ToolRun, copier: Copier) -> None:
        super().__init__(scope)
        self._record, self._copier = record, copier
        self._items: list[Any] = []

    @guarded
    def _copy(self, value: Any) -> Any:
        before = self._copier.placeholders
        plain = self._copier.copy(value) if self.scope.is_wanted else None
        self._record.result_unread |= self._copier.placeholders > before
        return plain

    @guarded
    def yielded(self, item: Any) -> None:
        self._items += self._copy([item]) or ()

    @guarded
    def finish(self, result: Any, error: BaseException | None) -> None:
        if isinstance(error, GeneratorExit):  # The application has taken all that it wanted.
            error = None
        if error is None:
            self._record.result = self._items if result is YIELDED else self._copy(result)
        spans.finish(self.scope, error)
