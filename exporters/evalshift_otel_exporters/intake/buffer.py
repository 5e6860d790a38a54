"""The buffer: holds finished spans until their trace is whole, and passes the trees on in time order."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel.model import attributes as names
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import Agent, ModelCall, Source, is_run
from evalshift_otel_exporters.assembly.tree import own_spans_missing
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.entries import Entry, Key, key_of
from evalshift_otel_exporters.intake.trees import Tree, spans_of, trees_of
from evalshift_otel_exporters.pipeline import Pipeline

LONGEST_SECONDS = 3600.0
_LONG_TRACE = 100  # Entries. Past that, a look at each new span would take quadratic time.
_ENTRY_BYTES, _FIELD_BYTES = 1000, 100  # What holding them costs, beside their content.


@dataclass(slots=True)
class _Trace:
    opened: float
    touched: float = 0.0
    start: float = math.inf
    entries: dict[Key, tuple[Entry, int]] = field(default_factory=dict)
    """Each with its size."""
    size: int = 0
    spans: set[int] = field(default_factory=set)
    missing: set[int] = field(default_factory=set)
    """The parents that spans name in their own process, and that have not come."""
    has_own_spans: bool = False
    next_review: float = -math.inf
    loops: set[object] = field(default_factory=set)
    """The keys of the tool loops that it had rounds of, when it was last looked into."""
    looked: float = -math.inf


class _Ready(NamedTuple):
    order: tuple[int, int, int]
    serial: int
    tree: Tree
    since: float
    size: int


class Buffer:
    """For one thread at a time. Times are seconds, on any one clock.

    Where spans may overtake each other, a trace must be quiet for `settle` seconds before it counts as whole.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        settle: float = 0.0,
        remembered: int = limits.REMEMBERED,
        on_leaving: Callable[[int, list[Key]], None] = lambda trace_id, keys: None,
    ) -> None:
        self._pipeline, self._settle, self._on_leaving = pipeline, settle, on_leaving
        self._traces: OrderedDict[int, _Trace] = OrderedDict()
        """The longest silent first."""
        self._changed: dict[int, _Trace] = {}
        self._ready: list[_Ready] = []
        self._serial = itertools.count()
        self.passed: Recent[tuple[int, int], int] = Recent(remembered)
        """The start of each span that has left, by its ids."""
        self._held_size = self._ready_size = 0
        self._now = 0.0

    def __bool__(self) -> bool:
        return bool(self._traces or self._ready)

    @property
    def is_full(self) -> bool:
        return self._held_size + self._ready_size >= limits.WAITING_BYTES

    def held_traces(self) -> set[int]:
        return set(self._traces)

    def ready_traces(self) -> Iterator[int]:
        """Those with a tree that has left, and waits for its turn."""
        return (ready.tree.records[0].trace_id for ready in self._ready)

    def is_new(self, entry: Entry) -> bool:
        if isinstance(entry, SpanData) and self.passed.get((entry.trace_id, entry.span_id)) == entry.start:
            return False
        return entry.trace_id not in self._traces or key_of(entry) not in self._traces[entry.trace_id].entries

    def add(self, entries: Iterable[Entry], now: float) -> None:
        self._now = now
        for entry in filter(self.is_new, entries):
            trace_id = entry.trace_id
            trace = self._traces.setdefault(trace_id, _Trace(now))
            trace.entries[key_of(entry)] = entry, (size := _size(entry))
            trace.touched, trace.size = now, trace.size + size
            self._held_size += size
            self._changed[trace_id] = trace
            self._traces.move_to_end(trace_id)
            if isinstance(span := entry, SpanData):
                trace.start = min(trace.start, span.start)
                trace.has_own_spans |= span.scope == names.SCOPE
                trace.spans.add(span.span_id)
                trace.missing.discard(span.span_id)
                is_there = span.parent_id in trace.spans or (trace_id, span.parent_id) in self.passed
                if not (span.is_local_root or is_there):
                    trace.missing.add(span.parent_id)

    def advance(self, now: float = math.inf) -> None:
        """Pass on what is due: by default, everything."""
        self._now = now if now < math.inf else self._now
        for trace_id, trace in list(self._changed.items()):
            if now - trace.opened >= LONGEST_SECONDS:
                self._release(trace_id)
            elif now - trace.touched >= self._settle and now >= trace.next_review:
                self._review(trace_id)
        self._make_room(now)
        self._deliver(now)

    def hurry(self, now: float) -> None:
        """Pass on what looks whole, without waiting for it to settle."""
        self._now = now
        for trace_id in list(self._changed):
            self._review(trace_id)
        for trace in self._traces.values():
            trace.looked = -math.inf
        self._deliver(now)

    def release_rooted(self, now: float) -> None:
        """Pass on the traces that lack no parent, so that later spans would not change their capture ids."""
        for trace_id, trace in list(self._traces.items()):
            if not trace.missing:
                self._release(trace_id)
        self._deliver(now)

    def _review(self, trace_id: int) -> None:
        """The trace has settled. Let it go if it is whole, or else those of our own runs in it that are."""
        trace = self._changed.pop(trace_id)
        is_rooted = trace.spans and not trace.missing
        if is_rooted or trace.has_own_spans:
            found = self._trees(trace)
            if len(trace.entries) > _LONG_TRACE:
                trace.next_review = self._now + 1
            if is_rooted and all(map(_looks_whole, found)):
                self._pass(trace_id, found, list(trace.entries))
            elif runs := list(filter(_is_whole_run, found)):
                self._pass(trace_id, runs, [(r.span_id, r.start, b"") for run in runs for r in run.records])

    def _make_room(self, now: float) -> None:
        """Traces that may never be whole get ten minutes, and half the room, so that others can come in."""
        young = sum(trace.size for trace in self._changed.values() if now - trace.opened < self._settle)
        excess, leaving = self._held_size - young - limits.WAITING_BYTES // 2, []
        for trace_id, trace in self._traces.items():
            if excess <= 0 and now - trace.touched < limits.STRAGGLER_SECONDS:
                break
            if now - trace.opened >= self._settle:
                excess -= trace.size
                leaving.append(trace_id)
        for trace_id in leaving:
            self._release(trace_id)

    def _trees(self, trace: _Trace) -> list[Tree]:
        keys = sorted(trace.entries, key=lambda key: key[:2])  # Log records of one time keep their order.
        return list(trees_of(spans_of(trace.entries[key][0] for key in keys), self.passed))

    def _release(self, trace_id: int) -> None:
        trace = self._traces[trace_id]
        self._pass(trace_id, self._trees(trace), list(trace.entries))

    def _pass(self, trace_id: int, found: list[Tree], keys: list[Key]) -> None:
        trace, size = self._traces[trace_id], 0
        for entry, entry_size in map(trace.entries.pop, keys):
            size += entry_size
            if isinstance(entry, SpanData):
                self.passed.put((trace_id, entry.span_id), entry.start)
        self._on_leaving(trace_id, keys)
        trace.size -= size
        self._held_size -= size
        if not trace.entries:
            del self._traces[trace_id]
            self._changed.pop(trace_id, None)
        for tree in found:
            share = size // len(found)
            self._ready_size += share
            heapq.heappush(self._ready, _Ready(tree.order, next(self._serial), tree, self._now, share))

    def _deliver(self, now: float) -> None:
        # A trace that is still settling may hold the round before one that is ready.
        settling = min((trace.start for trace in self._changed.values()), default=math.inf)
        overdue = [ready.order[0] for ready in self._ready if now >= ready.since + self._settle]
        horizon, due = max([settling, *overdue]), []
        while self._ready and self._ready[0].order[0] <= horizon:
            due.append(heapq.heappop(self._ready))
        continuing = {
            r.serial: (loop, r.order[0]) for r in due if self._settle and (loop := _loop_continued(r.tree))
        }
        begun = self._loops_begun(max(start for _, start in continuing.values())) if continuing else {}
        for ready in due:
            loop, start = continuing.get(ready.serial, (None, 0))
            is_early = begun.get(loop, math.inf) < start
            if is_early and now - ready.since < limits.STRAGGLER_SECONDS and not self.is_full:
                heapq.heappush(self._ready, ready)
            else:
                self._ready_size -= ready.size
                ready.tree.deliver(self._pipeline, self._now)

    def _loops_begun(self, before: int) -> dict[object, float]:
        """The tool loops with a round in a trace that is still held, each with the start of that trace."""
        begun: dict[object, float] = {}
        for trace in self._traces.values():
            if trace.start >= before:
                continue
            # A later round has had to settle, so a look that is younger than that has seen the one before.
            if trace.looked <= trace.touched and self._now - trace.looked >= self._settle:
                trace.looked = self._now
                trace.loops = {key for tree in self._trees(trace) for key in _loops(tree)}
            for key in trace.loops:
                begun[key] = min(trace.start, begun.get(key, math.inf))
        return begun


def _size(entry: Entry) -> int:
    parts: list[SpanData | SpanEvent] = (
        [entry, *entry.events] if isinstance(entry, SpanData) else [entry.event]
    )
    return _ENTRY_BYTES + sum(_FIELD_BYTES + len(str(v)) for part in parts for v in part.attributes.values())


def _looks_whole(tree: Tree) -> bool:
    """The root has come. Is all that was under it there, as far as can be told?"""
    agents = [record for record in tree.records if isinstance(record, Agent)]
    if any(agent.spans for agent in agents):
        return not own_spans_missing(tree.records)
    if not agents or any(agent.kept is False for agent in agents):
        return True
    calls = [record for record in tree.records if isinstance(record, ModelCall)]
    asking = sum(bool(call.requested) and not call.forced for call in calls)
    return bool(calls) and asking == sum(prompts.carries_results(call.input) for call in calls)


def _is_whole_run(tree: Tree) -> bool:
    """Whether the user marked the tree as a run, so that nothing around it matters, and all of it is here."""
    root = tree.records[0]
    return is_run(root) and reasons.AGENT_MISSING not in root.flaws and _looks_whole(tree)


def _observed_calls(tree: Tree) -> Iterator[ModelCall]:
    return (r for r in tree.records if isinstance(r, ModelCall) and r.source is not Source.HAND)


def _loops(tree: Tree) -> Iterator[object]:
    """The keys of the tool loops that the tree has a round of."""
    for call in _observed_calls(tree):
        if call.requested:
            yield from filter(None, (prompts.turn_key(call.input or []), call.response_id))


def _loop_continued(tree: Tree) -> object:
    """The key of the tool loop that the tree begins in the middle of, if any."""
    call = next(_observed_calls(tree), None)
    if call is None or not prompts.carries_results(call.input):
        return None
    return (call.held and call.held.previous_id) or prompts.turn_key(call.input or [])
