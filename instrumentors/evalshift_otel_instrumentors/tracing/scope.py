"""A span in progress, and the group of spans that will be exported with it."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import get_current_span, set_span_in_context

from evalshift_otel.model import attributes
from evalshift_otel.model.records import ModelCall, Record

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

    from evalshift_otel_exporters.masking.renamer import Renamer
    from evalshift_otel_instrumentors.tracing.tracker import Tracker

KEY = context.create_key("evalshift-scope")
"""Under this key the innermost of our scopes travels in the OpenTelemetry context."""

Ended = list[tuple["ReadableSpan", Record]]
"""Spans, each with what we know beside it: all the content of one of ours, and the place of any other."""

_order = itertools.count()


class Group:
    """A root span, and the GenAI spans under it."""

    __slots__ = (
        "_clock",
        "closed",
        "dropped",
        "ended",
        "indexed",
        "open",
        "own_spans",
        "prompts",
        "renamer",
        "root",
        "size",
        "tracker",
    )

    def __init__(self, root: Scope, tracker: Tracker) -> None:
        self.root, self.tracker = root, tracker
        self.ended: Ended = []
        self.open: dict[Scope, None] = {}
        self.indexed: list[tuple[int, int]] = []
        self.prompts: list[ModelCall] = []
        """The latest call of each of its last few dialogues, whose messages the next call may share."""
        self.size = self.own_spans = 0
        self.dropped = False
        """Past a limit or after a fault. It goes on absorbing its spans, or each would become a run."""
        self.closed = False
        self.renamer: Renamer | None = None
        """What masking has learned from the spans that were exported with their content."""
        self._clock = 0

    @property
    def is_over(self) -> bool:
        return self.closed or self.tracker.retired

    def call_beginning_like(self, prompt: list[Any]) -> ModelCall | None:
        """An agent's rounds begin alike, and a classifier's call between two of them does not."""
        for call in self.prompts:
            if call.input[:1] == prompt[:1]:
                return call
        return None

    def now(self) -> int:
        """The time, strictly increasing, so that the order of events survives a coarse or reset clock."""
        now = self._clock = max(time.time_ns(), self._clock + 1)
        return now


class Scope:
    """One span in progress."""

    __slots__ = (
        "beneath",
        "ended",
        "export",
        "group",
        "named",
        "order",
        "own",
        "parent",
        "record",
        "settle",
        "span",
    )

    def __init__(
        self, record: Record, parent: Scope | None, export: Callable[[Ended], None], *, own: bool
    ) -> None:
        self.record = record
        self.parent = parent
        self.export = export
        """Of the processor that has its span. A root's gets the whole group."""
        self.own = own
        self.order = next(_order)
        self.span: Any = None
        self.group: Group | None = None
        self.ended = False
        self.beneath: object = None
        """The span that stays current while this scope is entered, if its own must not become so."""
        self.named: object = parent.named if parent else None
        """The `capture.conversation` block that the run has taken as its own."""
        self.settle: Callable[[bool], None] | None = None
        """For a stream: ends the scope if the reply is whole already or, given true, in any case."""

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """An application may pickle or copy its OpenTelemetry context. Our part of it does not travel."""
        return type(None), ()

    def is_genai(self) -> bool:
        """Asked late and often: most emitters set attributes after a span starts."""
        if self.own or attributes.is_genai(self.span.attributes):
            return True
        # OpenInference sets them only at the end, and the others have spans with none that we could name.
        emitter = str(getattr(self.span.instrumentation_scope, "name", ""))
        return emitter.startswith(("openinference.", "langfuse-sdk", "litellm"))

    @property
    def is_wanted(self) -> bool:
        """Whether its content may still reach a capture."""
        return self.record.kept is not False and self.group is not None and not self.group.dropped

    def is_in(self, other: Scope) -> bool:
        scope: Scope | None = self
        while scope is not None and scope is not other:
            scope = scope.parent
        return scope is other

    def enter(self) -> tuple[Context, Context]:
        """Make this the innermost scope. Returns the contexts before and after, for `leave`."""
        outer = context.get_current()
        inner = context.set_value(KEY, self, outer)
        if self.beneath is None:
            inner = set_span_in_context(self.span, inner)
        context.attach(inner)
        return outer, inner

    def leave(self, entered: tuple[Context, Context]) -> None:
        # Not `detach`, which logs an error when a generator is closed by another task than its first.
        outer, inner = entered
        now = context.get_current()
        innermost: Any = now.get(KEY)
        if now is inner:
            context.attach(outer)
        elif innermost is not None and innermost.is_in(self):  # What the application has attached stays.
            if get_current_span(now) is self.span:
                now = set_span_in_context(get_current_span(outer), now)
            context.attach(context.set_value(KEY, outer.get(KEY), now))
