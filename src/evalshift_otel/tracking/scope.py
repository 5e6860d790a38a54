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
from evalshift_otel.model.records import Record

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter

KEY = context.create_key("evalshift-scope")
"""Under this key the innermost of our scopes travels in the OpenTelemetry context."""

OWN_WORK = context.create_key("evalshift-own-work")

_SUPPRESS = context._SUPPRESS_INSTRUMENTATION_KEY
_SUPPRESSED = Context({OWN_WORK: True, _SUPPRESS: True, "suppress_instrumentation": True})
_order = itertools.count()


def is_suppressed(ctx: Context) -> bool:
    return bool(ctx.get(_SUPPRESS) or ctx.get("suppress_instrumentation"))


def suppressed() -> Context:
    """A context for our own work, which no instrumentation should record."""
    return _SUPPRESSED


class SpanTree(list["ReadableSpan"]):
    """A whole run's spans, as the processor hands them to the exporter.

    `records[i]` is what we know beside span `i`: all the content of one of ours, which stays off the span
    itself, and only the place and conversation of a third party's.
    """

    def __init__(self, rate: float | None) -> None:
        super().__init__()
        self.records: list[Record] = []
        self.rate = rate
        """The sample rate, for runs whose draw is still to be made."""


class Group:
    """A root span, and the GenAI spans under it."""

    __slots__ = (
        "_clock",
        "closed",
        "dropped",
        "exporter",
        "indexed",
        "open",
        "own_spans",
        "root",
        "size",
        "tree",
    )

    def __init__(self, root: Scope, rate: float | None) -> None:
        self.root = root
        self.tree = SpanTree(rate)
        self.open: dict[Scope, None] = {}
        self.indexed: list[tuple[int, int]] = []
        self.exporter: SpanExporter | None = None
        self.size = self.own_spans = 0
        self.dropped = False
        """Past a limit or after a fault. It goes on absorbing its spans, or each would become a run."""
        self.closed = False
        self._clock = 0

    def now(self) -> int:
        """The time, strictly increasing, so that the order of events survives a coarse or reset clock."""
        now = self._clock = max(time.time_ns(), self._clock + 1)
        return now


class Scope:
    """One span in progress."""

    __slots__ = ("beneath", "ended", "group", "named", "order", "own", "parent", "record", "settle", "span")

    def __init__(self, record: Record, parent: Scope | None, *, own: bool) -> None:
        self.record = record
        self.parent = parent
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

    def is_genai(self) -> bool:
        """Asked late and often: most emitters set attributes after a span starts."""
        if self.own or attributes.is_genai(self.span.attributes):
            return True
        # OpenInference sets them only at the end, so nothing but the scope's name tells.
        return str(getattr(self.span.instrumentation_scope, "name", "")).startswith("openinference.")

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
