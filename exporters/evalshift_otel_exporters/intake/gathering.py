"""Reads the entries of one trace back as trees."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard, ignoring
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import Agent, ModelCall, Record, Source, is_run
from evalshift_otel_exporters.dialects import translate
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.entries import Entry, Key
from evalshift_otel_exporters.intake.trees import has_its_descendants, trees
from evalshift_otel_exporters.pipeline import Pipeline

KEPT_BYTES = 8 * limits.MIB  # Of one trace. The content of further spans is read again when it is needed.

Passed = Recent[tuple[int, int], int]
"""The start of each span that has left, by its ids."""


class _Shell(Record):
    """Holds the place of a GenAI span whose content is not at hand."""

    __slots__ = ()


class Gathered(NamedTuple):
    """One of the trees of `trees.trees`. Those of its records that are in `unread` are only shells."""

    records: list[Record]
    unread: Mapping[Record, Callable[[], Record]]

    @property
    def order(self) -> tuple[int, int, int]:
        root = self.records[0]
        return root.start, root.trace_id, root.span_id

    @property
    def keys(self) -> list[Key]:
        return [(record.span_id, record.start, b"") for record in self.records]

    @property
    def looks_whole(self) -> bool:
        return has_its_descendants(self.records)

    @property
    def is_whole_run(self) -> bool:
        """Whether the user marked it as a run, so that nothing around it matters, and all of it is here."""
        return (
            is_run(self.records[0])
            and reasons.AGENT_MISSING not in self.records[0].flaws
            and self.looks_whole
        )

    @property
    def loops(self) -> Iterator[object]:
        """The keys of the tool loops that it has a round of."""
        for call in self._calls():
            if call.requested:
                yield from filter(None, (prompts.turn_key(call.input or []), call.response_id))

    @property
    def loop_continued(self) -> object:
        """The key of the tool loop that it begins in the middle of, if any."""
        call = next(self._calls(), None)
        if call is None or not prompts.carries_results(call.input):
            return None
        return (call.held and call.held.previous_id) or prompts.turn_key(call.input or [])

    def _calls(self) -> Iterator[ModelCall]:
        return (r for r in self.records if isinstance(r, ModelCall) and r.source is not Source.HAND)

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
        whole.parent_id, whole.flaws, whole.origin = record.parent_id, record.flaws, record.origin
        return whole


def gather(entries: Iterable[Entry], passed: Passed | None = None) -> Iterator[Gathered]:
    """The trees of one trace, from its entries in order of arrival. An entry may be there many times.

    A parent that has `passed` is not missing.
    """
    spans: dict[int, Entry] = {}
    logs: dict[int, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.time, not entry.is_span)):
        if not entry.is_span:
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
    names: dict[int, str] = {}
    for entry in spans:
        own_logs, record = logs.get(entry.span_id, []), None
        span = _span(entry, own_logs)
        names[span.span_id] = span.name
        if span.has_local_parent and not (passed and (span.trace_id, span.parent_id) in passed):
            dependent.add(span.span_id)
        with ignoring(Exception):  # It is raised again, and counted, when the tree is delivered.
            record = translate(span)
            size += record.size
        if record is None or (size > KEPT_BYTES and type(record) is not Record):
            record = _shell(span, record or Record(source=Source.THIRD_PARTY))
            unread[record] = partial(_read, entry, own_logs)
        records.append(record)
    above = {record: names.get(record.parent_id, "") for record in records}
    for tree in trees(records, dependent):
        tree[0].origin = tree[0].origin or above.get(tree[0], "")
        yield Gathered(tree, unread)


def _span(entry: Entry, logs: list[Entry]) -> SpanData:
    span = cast(SpanData, entry.load())
    events = [cast(SpanEvent, log.load()) for log in {log.digest: log for log in logs}.values()]
    return replace(span, events=span.events + events) if events else span


def _read(entry: Entry, logs: list[Entry]) -> Record:
    return translate(_span(entry, logs))


def _shell(span: SpanData, record: Record) -> Record:
    if isinstance(record, Agent):
        return replace(record, input=None, final_output=None)
    return _Shell(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_id=span.parent_id,
        start=span.start,
        end=record.end,
        source=record.source,
        emitter=record.emitter,
        flaws=record.flaws,
        size=record.size,
    )
