"""The `Step` of a run or tool that has a span."""

from __future__ import annotations

from typing import Any

from opentelemetry import context
from opentelemetry.context import Context

from evalshift_otel.model.records import Agent, ToolRun
from evalshift_otel.model.values import Copier
from evalshift_otel.recording.wrappers import YIELDED
from evalshift_otel.tracing import spans
from evalshift_otel.tracking import conversation_block, tracker
from evalshift_otel.tracking.scope import Scope


class SpanStep:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.recording = scope.record.kept is not False
        self._resume: Context | None = None
        self._conversation = conversation_block.current.get()

    def enter(self) -> Any:
        """A generator's body keeps its conversation and its own spans, whoever resumes it."""
        try:
            outer = (self.scope.enter(), conversation_block.current.get())
            if self._resume is not None:
                context.attach(self._resume)
            if outer[1] is not self._conversation:
                conversation_block.current.set(self._conversation)
        except BaseException as fault:
            tracker.drop(self.scope.group, fault)
            return None
        return outer

    def leave(self, outer: Any) -> None:
        if outer is not None:
            try:
                self.scope.leave(outer[0])
                if outer[1] is not self._conversation:
                    conversation_block.current.set(outer[1])
            except BaseException as fault:
                tracker.drop(self.scope.group, fault)

    def pause(self, outer: Any) -> None:
        if outer is not None:
            try:
                (before, entered), inside = outer[0], context.get_current()
                self._resume = None if inside is entered else inside
                self._conversation = conversation_block.current.get()
                context.attach(before)
                conversation_block.current.set(outer[1])
            except BaseException as fault:
                tracker.drop(self.scope.group, fault)

    def yielded(self, item: Any) -> None:
        return None

    def finish(self, result: Any, error: BaseException | None) -> None:
        record = self.scope.record
        if isinstance(error, GeneratorExit) and isinstance(record, Agent):
            record.abandoned, error = True, None
        try:
            if self.scope.group is not None:
                self.scope.group.tracker.sessions.discard(self.scope)
        except BaseException as fault:
            tracker.drop(self.scope.group, fault)
        spans.finish(self.scope, error)


class ToolStep(SpanStep):
    def __init__(self, scope: Scope, record: ToolRun, copier: Copier) -> None:
        super().__init__(scope)
        self._record, self._copier = record, copier
        self._items: list[Any] = []

    def _copy(self, value: Any) -> Any:
        try:
            return self._copier.copy(value) if self.scope.is_wanted else None
        except BaseException as fault:
            tracker.drop(self.scope.group, fault)
            return None

    def yielded(self, item: Any) -> None:
        if (copy := self._copy([item])) is not None:
            self._items += copy

    def finish(self, result: Any, error: BaseException | None) -> None:
        if isinstance(error, GeneratorExit):  # The application has taken all that it wanted.
            error = None
        if error is None:
            self._record.result = self._items if result is YIELDED else self._copy(result)
        spans.finish(self.scope, error)
