"""The buffer: holds finished spans until their trace is whole, and passes the trees on in time order."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel.model import attributes as names
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import Agent, ModelCall, Source, is_run
from evalshift_otel_exporters.assembly.tree import own_spans_missing
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.entries import Entry, Key, key_of
from evalshift_otel_exporters.intake.trees import Tree, deliver, order_of, spans_of, trees_of
from evalshift_otel_exporters.pipeline import Pipeline

LONGEST_SECONDS = 3600.0
_LONG_TRACE = 100  # Entries. Past that, a look at each new span would take quadratic time.
_ENTRY_BYTES, _FIELD_BYTES = 1000, 100  # What holding them costs, beside their content.


@dataclass(slots=True)
class _Trace:
    id: int
    opened: float
    touched: float = 0.0
    start: float = math.inf
    entries: dict[Key, Entry] = field(default_factory=dict)
    size: int = 0
    spans: set[int] = field(default_factory=set)
    missing: set[int] = field(default_factory=set)
    """The parents that spans name in their own process, and that have not come."""
    has_own_spans: bool = False
    next_review: float = -math.inf
    whole: tuple[list[Tree], list[Key]] | None = None
    """What its last review found ready to leave: the trees, and their entries."""
    loops: set[object] = field(default_factory=set)
    """The keys of the tool loops that it had rounds of, when it was last `looked` into."""
    looked: float = -math.inf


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
        self.traces: OrderedDict[int, _Trace] = OrderedDict()
        """The longest silent first."""
        self._changed: dict[int, _Trace] = {}
        """The traces that have had an entry since their last review."""
        self.passed: Recent[tuple[int, int], int] = Recent(remembered)
        """The start of each span that has left, by its ids."""
        self._size, self._now = 0, 0.0

    @property
    def is_full(self) -> bool:
        return self._size >= limits.WAITING_BYTES

    def is_new(self, entry: Entry) -> bool:
        if isinstance(entry, SpanData) and self.passed.get((entry.trace_id, entry.span_id)) == entry.start:
            return False
        return entry.trace_id not in self.traces or key_of(entry) not in self.traces[entry.trace_id].entries

    def add(self, entries: Iterable[Entry], now: float) -> None:
        self._now = now
        for entry in filter(self.is_new, entries):
            trace = self.traces.get(entry.trace_id) or _Trace(entry.trace_id, now)
            self.traces[trace.id] = self._changed[trace.id] = trace
            self.traces.move_to_end(trace.id)
            key, size = key_of(entry), _size(entry)
            trace.entries[key], trace.touched, trace.start = entry, now, min(trace.start, key[1])
            trace.size, trace.whole = trace.size + size, None
            self._size += size
            if isinstance(span := entry, SpanData):
                trace.has_own_spans |= span.scope == names.SCOPE
                trace.spans.add(span.span_id)
                trace.missing.discard(span.span_id)
                is_there = span.parent_id in trace.spans or (trace.id, span.parent_id) in self.passed
                if not (span.is_local_root or is_there):
                    trace.missing.add(span.parent_id)

    def advance(self, now: float = math.inf) -> None:
        """Pass on what is due: by default, everything."""
        self._now = now if now < math.inf else self._now
        whole = self._take_whole(self._settled(now))
        self._deliver(whole + [tree for trace in self._expired(now) for tree in self._release(trace)])

    def hurry(self, now: float) -> None:
        """Pass on what looks whole, without waiting for it to settle."""
        self._now = now
        self._deliver(self._take_whole(list(self._changed.values())))

    def release_rooted(self) -> None:
        """Pass on the traces that lack no parent, so that later spans would not change their capture ids."""
        rooted = [trace for trace in self.traces.values() if not trace.missing]
        self._deliver([tree for trace in rooted for tree in self._release(trace)])

    def _settled(self, now: float) -> list[_Trace]:
        """A quiet trace waits as long again for any that began earlier, which may hold the round before."""
        changed = self._changed.values()
        settling = min((t.start for t in changed if now - t.touched < self._settle), default=math.inf)
        horizon = max([settling, *(t.start for t in changed if now - t.touched >= 2 * self._settle)])
        quiet = (t for t in changed if now - t.touched >= self._settle and now >= t.next_review)
        return [trace for trace in quiet if trace.start <= horizon]

    def _expired(self, now: float) -> list[_Trace]:
        """Traces that may never be whole get ten minutes, and half the room, so that others can come in."""
        young = sum(trace.size for trace in self._changed.values() if now - trace.opened < self._settle)
        excess = self._size - young - limits.WAITING_BYTES // 2
        leaving = {t.id: t for t in self._changed.values() if now - t.opened >= LONGEST_SECONDS}
        for trace in self.traces.values():
            if excess <= 0 and now - trace.touched < limits.STRAGGLER_SECONDS:
                break
            if now - trace.opened >= self._settle:
                excess -= trace.size
                leaving[trace.id] = trace
        return list(leaving.values())

    def _review(self, trace: _Trace) -> None:
        """Find out whether the trace is whole, or else which of our own runs in it are."""
        del self._changed[trace.id]
        is_rooted = trace.spans and not trace.missing
        if not (is_rooted or trace.has_own_spans):
            return
        if len(trace.entries) > _LONG_TRACE:
            trace.next_review = self._now + 1
        found = self._trees(trace)
        if is_rooted and all(map(_looks_whole, found)):
            trace.whole = found, list(trace.entries)
        elif runs := list(filter(_is_whole_run, found)):
            trace.whole = runs, [(r.span_id, r.start, b"") for run in runs for r in run]

    def _take_whole(self, changed: list[_Trace]) -> list[Tree]:
        """A later round of a tool loop stays for as long as an earlier trace holds a round of that loop."""
        for trace in changed:
            self._review(trace)
        # In a host, which has no `settle`, this runs for each span, so no other trace is looked at.
        held = sorted(self.traces.values() if self._settle else changed, key=lambda trace: trace.start)
        continued = {t.id: set(map(_loop_continued, t.whole[0])) - {None} for t in held if t.whole}
        latest = max((t.start for t in held if self._settle and continued.get(t.id)), default=-math.inf)
        taken: list[Tree] = []
        begun: set[object] = set()
        for trace in held:
            if trace.whole and begun.isdisjoint(continued[trace.id]):
                taken += trace.whole[0]
                self._remove(trace, trace.whole[1])
            elif trace.start < latest:
                # A later round has had to settle, so a look younger than that has seen the one before.
                if trace.looked <= trace.touched and self._now - trace.looked >= self._settle:
                    trace.looked, trace.loops = self._now, _loops_in(self._trees(trace))
                begun |= trace.loops
        return taken

    def _release(self, trace: _Trace) -> list[Tree]:
        found = self._trees(trace)
        self._remove(trace, list(trace.entries))
        return found

    def _trees(self, trace: _Trace) -> list[Tree]:
        keys = sorted(trace.entries, key=lambda key: key[:2])  # Log records of one time keep their order.
        return list(trees_of(spans_of(trace.entries[key] for key in keys), self.passed))

    def _remove(self, trace: _Trace, keys: list[Key]) -> None:
        for entry in map(trace.entries.pop, keys):
            trace.size -= (size := _size(entry))
            self._size -= size
            if isinstance(entry, SpanData):
                self.passed.put((trace.id, entry.span_id), entry.start)
        self._on_leaving(trace.id, keys)
        trace.whole, trace.looked = None, -math.inf
        if not trace.entries:
            del self.traces[trace.id]
            self._changed.pop(trace.id, None)

    def _deliver(self, found: list[Tree]) -> None:
        for tree in sorted(found, key=order_of):
            deliver(tree, self._pipeline, self._now)


def _size(entry: Entry) -> int:
    parts: list[SpanData | SpanEvent] = (
        [entry, *entry.events] if isinstance(entry, SpanData) else [entry.event]
    )
    return _ENTRY_BYTES + sum(_FIELD_BYTES + len(str(v)) for part in parts for v in part.attributes.values())


def _looks_whole(tree: Tree) -> bool:
    """The root has come. Is all that was under it there, as far as can be told?"""
    agents = [record for record in tree if isinstance(record, Agent)]
    if any(agent.spans for agent in agents):
        return not own_spans_missing(tree)
    if not agents or any(agent.kept is False for agent in agents):
        return True
    has_calls, observed = any(isinstance(record, ModelCall) for record in tree), _observed_calls(tree)
    asking = sum(bool(call.requested) and not call.forced for call in observed)
    return has_calls and asking == sum(prompts.carries_results(call.input) for call in observed)


def _is_whole_run(tree: Tree) -> bool:
    """Whether the user marked the tree as a run, so that nothing around it matters, and all of it is here."""
    root = tree[0]
    return is_run(root) and reasons.AGENT_MISSING not in root.flaws and _looks_whole(tree)


def _observed_calls(tree: Tree) -> list[ModelCall]:
    """The input of a call that was recorded by hand may be anything."""
    return [record for record in tree if isinstance(record, ModelCall) and record.source is not Source.HAND]


def _loops_in(trees: list[Tree]) -> set[object]:
    """The keys of the tool loops that the trees have a round of."""
    asking = (call for tree in trees for call in _observed_calls(tree) if call.requested)
    return {key for call in asking for key in (prompts.turn_key(call.input or []), call.response_id)}


def _loop_continued(tree: Tree) -> object:
    """The key of the tool loop that the tree begins in the middle of, if any."""
    call = next(iter(_observed_calls(tree)), None)
    if call is None or not prompts.carries_results(call.input):
        return None
    return (call.held and call.held.previous_id) or prompts.turn_key(call.input or [])
