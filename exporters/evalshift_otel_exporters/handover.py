"""Keeps content beside its spans on their way from our processor to our exporter.

The spans themselves hold none, so an exporter of the user's between the two may copy, delay or rewrite them.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard, serially
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Record

SpanKey = tuple[int, int]
"""A trace id and a span id."""

in_progress: Recent[SpanKey, Any] = Recent(5 * limits.OPEN_RUNS)
"""What our processor knows of each third-party span whose run is not over."""
handled: Recent[SpanKey, None] = Recent(limits.REMEMBERED)
"""Spans that our processor has dealt with. A stock processor may bring these, or the above, once more."""


def mark_handled(key: SpanKey) -> None:
    handled.put(key, None)
    in_progress.pop(key)


@dataclass(eq=False, repr=False)
class TrackedSpans(list[Any]):
    """A run's spans, and a record for each: all the content of one of ours, and the place of any other."""

    records: list[Record] = field(default_factory=list)

    def add(self, span: object, record: Record) -> None:
        self.records.append(record)
        self.append(span)


@dataclass(eq=False)
class _Relayed:
    """A run that the user's exporter was given: the records whose spans have yet to come, and the rest."""

    awaited: dict[SpanKey, Record]
    size: int
    arrived: TrackedSpans = field(default_factory=TrackedSpans)
    since: float = field(default_factory=time.monotonic)


class Relay:
    """Holds the records of runs that the user's exporter has, and gives `accept` each run that comes back."""

    def __init__(self, accept: Callable[[TrackedSpans], None]) -> None:
        self._accept = accept
        self.runs: dict[_Relayed, None] = {}
        self._by_span: dict[SpanKey, _Relayed] = {}
        self._size = 0
        self._lock = threading.RLock()

    def send(self, spans: TrackedSpans, export: Callable[[list[Any]], object]) -> None:
        """Call the user's `export`, which may pass the spans on now, later or never."""
        run = _Relayed({}, sum(record.size for record in spans.records))

        def hand_over() -> None:
            with self._lock:
                run.awaited = {(record.trace_id, record.span_id): record for record in spans.records}
                self.runs[run] = None
                self._size += run.size
                self._by_span.update(dict.fromkeys(run.awaited, run))
            export(list(spans))
            self.expire(time.monotonic())

        try:
            serially(hand_over)
        except BaseException:  # The application's own, from any point on the way to the sink.
            self._forget(run)
            raise

    def _forget(self, run: _Relayed) -> None:
        """Wait no more for the run. Any of its spans that still come are ignored."""
        with self._lock:
            while run.awaited:
                handled.put(key := run.awaited.popitem()[0], None)
                self._by_span.pop(key, None)
            if self.runs.pop(run, True) is None:
                self._size -= run.size

    def take(self, spans: Iterable[Any]) -> list[Any]:
        """Pass on the runs that are whole with `spans`. Returns the spans that our processor never had."""
        whole, unknown = [], []
        with self._lock:
            for span in spans:
                key = span.context.trace_id, span.context.span_id
                if (run := self._by_span.pop(key, None)) is not None:
                    handled.put(key, None)
                    run.arrived.add(span, run.awaited.pop(key))
                    whole += [] if run.awaited else [run]
                elif key not in handled and key not in in_progress:
                    unknown.append(span)
        for run in whole:
            self._pass_on(run)
        return unknown

    def expire(self, now: float) -> None:
        """Stop waiting for spans that are overdue, or that take too much room."""
        due = []
        with self._lock:
            while run := next(iter(self.runs), None):
                is_full = len(self.runs) > limits.WAITING_RUNS or self._size > limits.WAITING_BYTES
                if now - run.since < limits.SILENCE_SECONDS and not is_full:
                    break
                due += [run] if run.awaited else []  # Or else it is with a sink that hangs.
                self._forget(run)
        for run in due:
            for record in run.arrived.records:
                record.mark_incomplete(reasons.ROUND_MISSING)
            self._pass_on(run)

    def _pass_on(self, run: _Relayed) -> None:
        with guard:
            if run.arrived:
                self._accept(run.arrived)
            else:
                outcomes.count("skipped", reasons.NOT_EXPORTED)
        # Queued after the write, so `wait()` returns only once the run is stored.
        serially(partial(self._forget, run))

    def wait(self, timeout: float) -> bool:
        """Whether the runs that were on their way have been passed on in time."""
        runs, deadline = self.runs.copy().keys(), time.monotonic() + timeout
        while not (passed := runs.isdisjoint(self.runs.copy())) and time.monotonic() < deadline:
            time.sleep(0.005)
        return passed
