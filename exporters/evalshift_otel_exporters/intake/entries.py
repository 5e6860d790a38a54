"""Spans and log records, packed while they wait for the rest of their trace, and read back as trees."""

from __future__ import annotations

import marshal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, Record, Service, Source
from evalshift_otel_exporters.dialects import translate
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.decode import Log
from evalshift_otel_exporters.intake.traces import trees
from evalshift_otel_exporters.pipeline import Pipeline

_MARSHAL = 2  # The last version that gives equal values equal bytes, by which a resent log is known.
_KEPT_BYTES = 8 * limits.MIB  # Of one trace. The content of further spans is read again when it is needed.

Passed = Recent[tuple[int, int], int]
"""The start of each span that has left, by its ids."""


class Entry(NamedTuple):
    trace_id: int
    span_id: int
    parent_id: int | None
    """None for a log record."""
    time: int
    load: Callable[[], bytes]


def pack_span(span: SpanData) -> bytes:
    events = [(event.name, event.attributes) for event in span.events]
    dropped = span.dropped_attributes, span.dropped_events
    state = span.error, span.is_marked_ok, span.has_local_parent
    fields = span.name, span.end, span.attributes, events, dropped, state, span.scope, *span.service
    return marshal.dumps(fields, _MARSHAL)  # type: ignore[arg-type]


def pack_logs(logs: Iterable[Log]) -> Iterator[tuple[Log, bytes]]:
    """For one request. Equal records in it are numbered: a user may well say "yes" twice in a prompt."""
    repeats: Counter[tuple[int, int, bytes]] = Counter()
    for log in logs:
        trace_id, span_id, event = log
        packed = marshal.dumps(tuple(event), _MARSHAL)  # type: ignore[arg-type]
        repeats[trace_id, span_id, packed] += 1
        yield log, packed + b"%d" % repeats[trace_id, span_id, packed]  # `loads` ignores what follows.


def _read(entry: Entry, logs: list[Entry]) -> Record:
    return translate(_unpack(entry, logs))


def _unpack(entry: Entry, logs: list[Entry]) -> SpanData:
    name, end, attributes, events, dropped, state, scope, *service = marshal.loads(entry.load())
    events += map(marshal.loads, dict.fromkeys(log.load() for log in logs))
    return SpanData(
        trace_id=entry.trace_id,
        span_id=entry.span_id,
        parent_id=entry.parent_id or 0,
        name=name,
        start=entry.time,
        end=end,
        attributes=attributes,
        events=[SpanEvent(*event) for event in events],
        dropped_attributes=dropped[0],
        dropped_events=dropped[1],
        error=state[0],
        is_marked_ok=state[1],
        has_local_parent=state[2],
        scope=scope,
        service=Service(*service),
    )


class _Shell(Record):
    """Holds the place of a GenAI span whose content is not at hand."""

    __slots__ = ()


class Gathered(NamedTuple):
    """One of the trees of `traces.trees`. Those of its records that are in `unread` are only shells."""

    records: list[Record]
    unread: Mapping[Record, Callable[[], Record]]

    @property
    def order(self) -> tuple[int, int, int]:
        root = self.records[0]
        return root.start, root.trace_id, root.span_id

    def deliver(self, pipeline: Pipeline, now: float, lasts: float = 0.0) -> None:
        """A span that cannot be read loses its whole tree, which without it could be a wrong case."""
        with guard:
            size = sum(record.size for record in self.records)
            if len(self.records) > limits.SPANS_PER_RUN or size > limits.WAITING_BYTES:
                raise Refused(reasons.TOO_LARGE)
            pipeline.accept(list(map(self._whole, self.records)), now, lasts)

    def _whole(self, record: Record) -> Record:
        if record not in self.unread:
            return record
        whole = self.unread[record]()
        whole.parent_id, whole.flaws = record.parent_id, record.flaws
        return whole


def gather(entries: Iterable[Entry], passed: Passed | None = None) -> Iterator[Gathered]:
    """The trees of one trace, from its entries in order of arrival. An entry may be there many times.

    A parent that has `passed` is not missing.
    """
    spans: dict[int, Entry] = {}
    logs: dict[int, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.time, entry.parent_id is None)):
        if entry.parent_id is None:
            logs.setdefault(entry.span_id, []).append(entry)
            continue
        if spans.get(entry.span_id, entry).time != entry.time:
            # A program that seeds `random` repeats its ids, so this is the start of another trace.
            yield from _trees(spans.values(), logs, passed)
            spans, logs = {}, {}
        spans[entry.span_id] = entry
    yield from _trees(spans.values(), logs, passed)


def _trees(spans: Iterable[Entry], logs: dict[int, list[Entry]], passed: Passed | None) -> Iterator[Gathered]:
    records, size, dependent = [], 0, set()
    unread: dict[Record, Callable[[], Record]] = {}
    for entry in spans:
        own_logs, record = logs.get(entry.span_id, []), None
        with suppress(Exception):  # It is raised again, and counted, when the tree is delivered.
            span = _unpack(entry, own_logs)
            if span.has_local_parent and not (passed and (span.trace_id, span.parent_id) in passed):
                dependent.add(span.span_id)
            record = translate(span)
            size += record.size
        if record is None or (size > _KEPT_BYTES and type(record) is not Record):
            record = _shell(entry, record or Record(source=Source.THIRD_PARTY))
            unread[record] = partial(_read, entry, own_logs)
        records.append(record)
    for tree in trees(records, dependent):
        yield Gathered(tree, unread)


def _shell(entry: Entry, record: Record) -> Record:
    if isinstance(record, Agent):
        return replace(record, input=None, final_output=None)
    return _Shell(
        trace_id=entry.trace_id,
        span_id=entry.span_id,
        parent_id=entry.parent_id or 0,
        start=entry.time,
        end=record.end,
        source=record.source,
        emitter=record.emitter,
        flaws=record.flaws,
        size=record.size,
    )
