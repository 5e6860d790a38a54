"""A span in progress, and the group of spans that will be exported with it."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from opentelemetry import baggage, context
from opentelemetry.context import Context
from opentelemetry.trace import get_current_span, set_span_in_context

from evalshift_otel._internal import lifecycle
from evalshift_otel.model import attributes
from evalshift_otel.model.conversations import Conversation, current_block
from evalshift_otel.model.records import ModelCall, Record
from evalshift_otel_exporters.handover import TrackedSpans

if TYPE_CHECKING:
    from evalshift_otel_exporters.masking.renamer import Renamer

KEY = context.create_key("evalshift-scope")
"""Under this key the innermost of our scopes travels in the OpenTelemetry context."""

_forks: list[None] = []  # One item for each fork that led to this process.
lifecycle.after_fork(lambda: _forks.append(None))


@dataclass(slots=True, eq=False, repr=False)
class Group:
    """A root span, and the GenAI spans under it."""

    root: Scope
    ended: TrackedSpans = field(default_factory=TrackedSpans)
    open: dict[Scope, None] = field(default_factory=dict)
    third_party: list[tuple[int, int]] = field(default_factory=list)
    """The trace and span ids of other emitters' spans in the group."""
    prompts: list[ModelCall] = field(default_factory=list)
    """The latest call of each of the last few dialogues, whose messages the next call may share."""
    size: int = 0
    own_spans: int = 0
    dropped: bool = False
    """The run is past a limit, or met a fault. The group goes on absorbing spans, or each would be a run."""
    closed: bool = False
    renamer: Renamer | None = None
    """What masking has learned from the spans that were exported with their content."""
    _clock: int = 0
    _forks: int = field(default_factory=_forks.__len__)

    @property
    def is_over(self) -> bool:
        """In a forked child, the runs that were in progress stay the parent's."""
        return self.closed or self._forks != len(_forks)

    def call_beginning_like(self, prompt: list[Any]) -> ModelCall | None:
        """An agent's rounds begin alike, and a classifier's call between two of them does not."""
        return next((call for call in self.prompts if call.input[:1] == prompt[:1]), None)

    def now(self) -> int:
        """The time, strictly increasing, so that the order of events survives a coarse or reset clock."""
        now = self._clock = max(time.time_ns(), self._clock + 1)
        return now


@dataclass(slots=True, eq=False, repr=False)
class Scope:
    """One span in progress: ours, unless `own` is false."""

    record: Record
    parent: Scope | None
    own: bool = True
    span: Any = None
    described: dict[str, Any] = field(default_factory=dict)
    """The attributes that one of our spans began with."""
    group: Group | None = None
    ended: bool = False
    export: Callable[[TrackedSpans], None] | None = None
    """The export method of the span's processor. Only the root's is called, with all of the run's spans."""
    beneath: object = None
    """The span that stays current while this scope is entered, if its own must not become so."""
    settle: Callable[[bool], None] | None = None
    """For a stream: ends the scope if the reply is whole already or, given true, in any case."""
    order: int = field(default_factory=itertools.count().__next__)
    block: list[str] | None = field(default_factory=current_block.get)
    """The `capture.conversation` block in which the span began."""
    entered: tuple[Context, Context, list[str] | None] | None = None
    """While the scope is entered: the contexts outside and inside it, and the conversation block outside."""
    _paused: tuple[Context | None, list[str] | None] | None = None

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """An application may pickle or copy its OpenTelemetry context. Our part of it does not travel."""
        return type(None), ()

    def inherit(self, ctx: Context) -> None:
        """Take the parent, conversation, sampling decision and redactor from the code around the span."""
        record, parent = self.record, self.parent
        record.conversation = record.conversation or conversation_here(parent, ctx)
        if parent is not None:
            record.parent_id = parent.record.span_id
            record.draw, record.kept = parent.record.draw, parent.record.kept
            if self.own and not parent.own and record.conversation is None:
                record.conversation = parent.record.conversation  # Their span is exported without it.
        # A task that outlives its run is no longer part of it, but its data is as sensitive.
        source: Any = parent or ctx.get(KEY)
        if record.redact is None and source and (parent or callable(source.record.redact)):
            record.redact = source.record.redact

    def is_genai(self) -> bool:
        """This is asked late and often, since most emitters set attributes after a span starts."""
        if self.own or attributes.is_genai(self.span.attributes):
            return True
        # OpenInference sets them only at the end, and the others have spans with none that we could name.
        emitter = str(getattr(self.span.instrumentation_scope, "name", ""))
        return emitter.startswith(("openinference.", "langfuse-sdk", "litellm"))

    @property
    def is_wanted(self) -> bool:
        """Whether the span's content may still reach a capture."""
        return self.record.kept is not False and self.group is not None and not self.group.dropped

    def is_in(self, other: Scope) -> bool:
        scope: Scope | None = self
        while scope is not None and scope is not other:
            scope = scope.parent
        return scope is other

    def enter(self) -> None:
        """Make this the innermost scope. A generator keeps its context, whoever resumes it."""
        outer, outer_block = context.get_current(), current_block.get()
        inner = context.set_value(KEY, self, outer)
        if self.beneath is None:
            inner = set_span_in_context(self.span, inner)
        self.entered = outer, inner, outer_block  # Set first, so that `leave` works after an interrupt.
        resumed, block = self._paused or (None, self.block)
        context.attach(inner if resumed is None else resumed)
        if block is not outer_block:
            current_block.set(block)

    def leave(self) -> None:
        """Undo `enter`, if that is not done yet. What the application has attached meanwhile stays."""
        if self.entered is None:
            return
        # Not `detach`, which logs an error when a generator is closed by another task than its first.
        (outer, inner, outer_block), now = self.entered, context.get_current()
        innermost: Any = now.get(KEY)
        if now is inner:
            context.attach(outer)
        elif innermost is not None and innermost.is_in(self):
            if get_current_span(now) is self.span:
                now = set_span_in_context(get_current_span(outer), now)
            context.attach(context.set_value(KEY, outer.get(KEY), now))
        if outer_block is not self.block:
            current_block.set(outer_block)
        self.entered = None

    def pause(self) -> None:
        """Leave at a generator's `yield`, remembering the context that its body has built."""
        if self.entered is not None:
            (outer, inner, outer_block), now = self.entered, context.get_current()
            self._paused = None if now is inner else now, current_block.get()
            context.attach(outer)
            current_block.set(outer_block)
            self.entered = None


def conversation_here(parent: Scope | None, ctx: Context) -> Conversation | None:
    """The conversation named around this point, unless it is already that of an enclosing run."""
    block = current_block.get()
    if block and (parent is None or block is not parent.block):
        return Conversation.named(block[0])
    name = parent is None and ctx and attributes.conversation_id(baggage.get_all(ctx))
    return Conversation.named(name) if name else None
