"""Holds what a receiver is sent until each trace is whole, and passes the trees on in time order."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Source, is_run
from evalshift_otel_exporters.assembly import matching
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake.decode import Log
from evalshift_otel_exporters.intake.entries import Entry, Gathered, Passed, gather, pack_logs, pack_span
from evalshift_otel_exporters.intake.traces import has_its_descendants
from evalshift_otel_exporters.pipeline import Pipeline

SETTLE_SECONDS = 10.0  # Twice the time for which the SDKs collect a batch.
LONGEST_SECONDS = 3600.0
_PASSED_SPANS = 100_000
_ENTRY_BYTES = 1000  # What holding an entry costs, beside its content.


@dataclass(slots=True)
class _Trace:
    opened: float
    touched: float = 0.0
    changed: bool = False
    entries: dict[tuple[int, int | bytes], Entry] = field(default_factory=dict)
    size: int = 0
    start: float = math.inf
    needs: set[int] = field(default_factory=set)
    """The parents that spans name in their own process."""
    has_own_spans: bool = False
    loops: set[object] = field(default_factory=set)
    """The keys of the tool loops that it had rounds of, when it was last looked into."""
    looked: float = -math.inf


class _Ready(NamedTuple):
    tree: Gathered
    since: float
    size: int
    continues: object
    """The key of the tool loop that it begins in the middle of, if any."""


class Inbox:
    """For one thread. Times are seconds, on any one clock."""

    def __init__(self, pipeline: Pipeline, capacity: int = limits.WAITING_BYTES) -> None:
        self._pipeline, self._capacity = pipeline, capacity
        self._traces: OrderedDict[int, _Trace] = OrderedDict()
        self._ready: list[_Ready] = []
        self._passed: Passed = Recent(_PASSED_SPANS)
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size >= self._capacity

    def add_spans(self, spans: Iterable[SpanData], now: float) -> None:
        for span in spans:
            if self._passed.get((span.trace_id, span.span_id)) != span.start:
                ids = span.trace_id, span.span_id, span.parent_id
                trace = self._hold(*ids, span.start, pack_span(span), now)
                trace.start = min(trace.start, span.start)
                trace.has_own_spans |= span.scope == names.SCOPE
                if not span.is_local_root:
                    trace.needs.add(span.parent_id)

    def add_logs(self, logs: Iterable[Log], now: float) -> None:
        for (trace_id, span_id, event), packed in pack_logs(logs):
            self._hold(trace_id, span_id, None, event.time, packed, now)

    def _hold(
        self, trace_id: int, span_id: int, parent_id: int | None, time: int, packed: bytes, now: float
    ) -> _Trace:
        trace = self._traces.setdefault(trace_id, _Trace(now))
        key = span_id, packed if parent_id is None else time
        if key not in trace.entries:
            trace.entries[key] = entry = Entry(trace_id, span_id, parent_id, time, lambda: packed)
            trace.touched, trace.changed = now, True
            trace.size += _size(entry)
            self._size += _size(entry)
            self._traces.move_to_end(trace_id)
        return trace

    def advance(self, now: float) -> None:
        """Pass on what is due. At infinity, that is everything."""
        horizon = math.inf
        for trace_id, trace in list(self._traces.items()):
            if now - trace.touched >= limits.STRAGGLER_SECONDS or now - trace.opened >= LONGEST_SECONDS:
                self._release(trace_id, now)
            elif now - trace.touched < SETTLE_SECONDS:
                horizon = min(horizon, trace.start)
            elif trace.changed:
                self._review(trace_id, trace, now)
        self._make_room(now)

        # A trace that is still settling may hold the round before one that is ready.
        overdue = [ready.tree.order[0] for ready in self._ready if now >= ready.since + SETTLE_SECONDS]
        horizon = max([horizon, *overdue])
        self._ready.sort(key=lambda ready: ready.tree.order, reverse=True)
        due = []
        while self._ready and self._ready[-1].tree.order[0] <= horizon:
            due.append(self._ready.pop())
        begun = self._loops_begun(max((r.tree.order[0] for r in due if r.continues), default=-1), now)
        for ready in due:
            tree, since, size, continues = ready
            is_early = begun.get(continues, math.inf) < tree.order[0]
            if is_early and now - since < limits.STRAGGLER_SECONDS and not self.is_full:
                self._ready.append(ready)
                continue
            self._size -= size
            # A finite time, or no loop would be left waiting for the round that is next in line.
            tree.deliver(self._pipeline, now if now < math.inf else 0.0)
        self._pipeline.expire(now)

    def _loops_begun(self, before: int, now: float) -> dict[object, float]:
        """The tool loops with a round in a trace that is still held, each with the start of that trace."""
        begun: dict[object, float] = {}
        for trace in self._traces.values():
            if trace.start >= before:
                continue
            # A later round has had to settle, so a look that is younger than that has seen the one before.
            if trace.looked <= trace.touched and now - trace.looked >= SETTLE_SECONDS:
                trace.looked = now
                trace.loops = {key for tree in gather(trace.entries.values()) for key in _loops_in(tree)}
            for key in trace.loops:
                begun[key] = min(trace.start, begun.get(key, math.inf))
        return begun

    def _review(self, trace_id: int, trace: _Trace, now: float) -> None:
        """The trace has settled. Let it go if it is whole, or else those of our own runs in it that are."""
        trace.changed = False
        present = {entry.span_id for entry in trace.entries.values() if entry.parent_id is not None}
        rooted = present and all((trace_id, parent) in self._passed for parent in trace.needs - present)
        if not (rooted or trace.has_own_spans):
            return
        found = list(gather(trace.entries.values(), self._passed))
        whole = [tree for tree in found if has_its_descendants(tree.records)]
        if rooted and len(whole) == len(found):
            self._pass(trace_id, found, list(trace.entries), now)
        elif runs := [
            t for t in whole if is_run(t.records[0]) and reasons.AGENT_MISSING not in t.records[0].flaws
        ]:
            spans = [(record.span_id, record.start) for tree in runs for record in tree.records]
            self._pass(trace_id, runs, spans, now)

    def _make_room(self, now: float) -> None:
        """Traces that may never be whole get half the room, so that they cannot keep all others out."""
        lingering = {key: t.size for key, t in self._traces.items() if now - t.opened >= SETTLE_SECONDS}
        excess = sum(lingering.values()) - self._capacity // 2
        for trace_id, size in lingering.items():
            if excess <= 0:
                return
            excess -= size
            self._release(trace_id, now)

    def _release(self, trace_id: int, now: float) -> None:
        entries = self._traces[trace_id].entries
        self._pass(trace_id, list(gather(entries.values(), self._passed)), list(entries), now)

    def _pass(
        self, trace_id: int, found: list[Gathered], keys: Iterable[tuple[int, int | bytes]], now: float
    ) -> None:
        trace, size = self._traces[trace_id], 0
        for entry in map(trace.entries.pop, keys):
            size += _size(entry)
            if entry.parent_id is not None:
                self._passed.put((trace_id, entry.span_id), entry.time)
        trace.size -= size
        if not trace.entries:
            del self._traces[trace_id]
        share = size // max(len(found), 1)
        self._ready += [_Ready(tree, now, share, _loop_continued(tree)) for tree in found]
        self._size -= size - share * len(found)


def _calls(tree: Gathered) -> Iterator[ModelCall]:
    return (r for r in tree.records if isinstance(r, ModelCall) and r.source is not Source.HAND)


def _loops_in(tree: Gathered) -> Iterator[object]:
    for call in _calls(tree):
        if call.requested:
            yield from filter(None, (matching.turn_key(matching.dialogue(call)), call.response_id))


def _loop_continued(tree: Gathered) -> object:
    call = next(_calls(tree), None)
    if call is None or not matching.is_later_round(call):
        return None
    return (call.held and call.held.previous_id) or matching.turn_key(matching.dialogue(call))


def _size(entry: Entry) -> int:
    return len(entry.load()) + _ENTRY_BYTES
