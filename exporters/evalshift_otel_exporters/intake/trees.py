"""Turns the entries of one trace into the trees of records that assembly takes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard, ignoring
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, Record, Role, Source, is_run
from evalshift_otel_exporters.dialects import own, translate
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent, label
from evalshift_otel_exporters.intake.entries import ENDING, Entry, LogRecord
from evalshift_otel_exporters.pipeline import Pipeline

KEPT_BYTES = 8 * limits.MIB  # Of one trace on disk. Further spans are read again when they are needed.
_STAND_IN = 2**64  # No span has this id.

Tree = list[Record]
"""An outermost GenAI span and those under it, root first."""


@dataclass(slots=True, kw_only=True, eq=False)
class _Shell(Record):
    """Holds the place of a GenAI span whose content is not at hand."""

    reread: Callable[[], SpanData]

    def filled(self) -> Record:
        record = translate(self.reread())
        record.parent_id, record.flaws, record.origin = self.parent_id, self.flaws, self.origin
        return record


def order_of(tree: Tree) -> tuple[int, int, int]:
    return tree[0].start, tree[0].trace_id, tree[0].span_id


def deliver(tree: Tree, pipeline: Pipeline, now: float, lasts: float = 0.0) -> None:
    """A span that cannot be read loses its whole tree, which without it could be a wrong case."""
    with guard:
        if len(tree) > limits.SPANS_PER_RUN or sum(record.size for record in tree) > limits.WAITING_BYTES:
            raise Refused(reasons.TOO_LARGE)
        pipeline.accept([each.filled() if type(each) is _Shell else each for each in tree], now, lasts)


def spans_of(entries: Iterable[Entry]) -> Iterator[SpanData]:
    """Each span once, with its log records as events. `entries` are sorted by span id, and then by time."""
    for _, group in groupby(entries, attrgetter("span_id")):
        pieces = list(group)
        spans = {span.start: span for span in pieces if isinstance(span, SpanData)}
        logs = {log.digest: log.event for log in pieces if isinstance(log, LogRecord)}
        events: dict[int, list[SpanEvent]] = {}
        for event in logs.values() if spans else ():
            # A program that seeds `random` repeats its ids, so several spans may have this one.
            start = max((start for start in spans if start <= event.time), default=min(spans))
            events.setdefault(start, []).append(event)
        for start, span in spans.items():
            yield _with_events(span, events[start]) if start in events else span


def _with_events(span: SpanData, events: list[SpanEvent]) -> SpanData:
    for _, more, time in (event for event in events if event.name == ENDING):
        error, end = label(more, "error") or span.error, max(span.end, time)
        span = replace(span, attributes={**span.attributes, **more}, end=end, error=error)
    return replace(span, events=[*span.events, *(event for event in events if event.name != ENDING)])


def trees_of(
    spans: Iterable[SpanData],
    passed: Recent[tuple[int, int], int] | None = None,
    reread: Callable[[int, int], SpanData] | None = None,
) -> Iterator[Tree]:
    """The trees of one trace. A parent whose ids are in `passed` has left already, and is not missing.

    With `reread`, which finds a span by its id and start, only `KEPT_BYTES` of the steps' content are held.
    """
    names: dict[Record, str] = {}
    size, dependent = 0, set()
    for span in spans:
        if span.has_local_parent and not (passed and (span.trace_id, span.parent_id) in passed):
            dependent.add(span.span_id)
        record = None
        with ignoring(Exception):  # It is raised again, and counted, when the tree is delivered.
            record = translate(span)
            size += record.size
        if record is None:
            record = _shell(span, Record(source=Source.THIRD_PARTY), partial(replace, span))
        elif reread and size > KEPT_BYTES and type(record) is not Record and not isinstance(record, Agent):
            record = _shell(span, record, partial(reread, span.span_id, span.start))
        names[record] = span.name
    for by_id in _without_repeated_ids(names):
        above = {record: by_id.get(record.parent_id) for record in by_id.values()}
        for records in _split(by_id, dependent):
            if parent := above.get(records[0]):
                records[0].origin = records[0].origin or names[parent]
            yield records


def _without_repeated_ids(records: Iterable[Record]) -> Iterator[dict[int, Record]]:
    """The records by id, in time order. An id that comes again is the start of another trace."""
    by_id: dict[int, Record] = {}
    for record in sorted(records, key=attrgetter("start", "span_id")):
        if record.span_id in by_id:
            yield by_id
            by_id = {}
        by_id[record.span_id] = record
    yield by_id


def _shell(span: SpanData, record: Record, reread: Callable[[], SpanData]) -> _Shell:
    place = {name: getattr(span, name) for name in ("trace_id", "span_id", "parent_id", "start", "end")}
    known = {name: getattr(record, name) for name in ("source", "emitter", "flaws", "size", "kept")}
    return _Shell(**place, **known, reread=reread)


def _split(by_id: Mapping[int, Record], dependent: Container[int]) -> list[Tree]:
    """Split one trace at its outermost GenAI spans and, as in process, at each run that the user marked.

    `dependent` has the ids of the spans whose parent should be there. The trees are in time order.
    """
    children: dict[int, list[Record]] = {}
    for record in by_id.values():
        children.setdefault(record.parent_id, []).append(record)

    found: list[Tree] = []
    strays: dict[int, Tree] = {}
    visited: set[int] = set()
    cut_off: set[int] = set()  # Spans whose line of parents, within their process, ends at a missing one.
    # Spans whose parents form a cycle have no top, and are reached last.
    for top in sorted(by_id.values(), key=lambda record: record.parent_id in by_id):
        above = top.parent_id
        stack: list[tuple[Record, Tree | None, int]] = [(top, None, 0)]
        while stack:
            record, tree, parent_id = stack.pop()
            if record.span_id in visited:
                continue
            visited.add(record.span_id)
            if record.span_id in dependent and (record.parent_id in cut_off or record.parent_id not in by_id):
                cut_off.add(record.span_id)
            if type(record) is not Record:
                if tree is None and record.source is Source.HAND and not is_run(record):
                    # Alone, a later round recorded by hand would pass for a whole run.
                    if above not in strays:
                        found.append(strays.setdefault(above, [stand_in(record)]))
                    tree, parent_id = strays[above], _STAND_IN
                elif tree is None or is_run(record):
                    tree, parent_id = [], 0
                    found.append(tree)
                record.parent_id, parent_id = parent_id, record.span_id
                tree.append(record)
                if own.lost_its_record(record):  # It may have been any step, so the rest proves nothing.
                    tree[0].mark_incomplete(*record.flaws)
            stack += [(child, tree, parent_id) for child in reversed(children.get(record.span_id, ()))]
    for members in found:
        # An agent's own span tells how its turn ended, whatever was around it.
        if members[0].span_id in cut_off and type(members[0]) is not Agent:
            for record in members:
                record.mark_incomplete(reasons.AGENT_MISSING)
    return sorted(found, key=order_of)


def stand_in(step: Record) -> Agent:
    """For the run that `step` was recorded in."""
    return Agent(
        role=Role.RUN,
        flaws=frozenset({reasons.AGENT_MISSING}),
        kept=step.kept,
        trace_id=step.trace_id,
        span_id=_STAND_IN,
        start=step.start,
        end=step.end,
        service=step.service,
    )
