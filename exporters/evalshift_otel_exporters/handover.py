"""Keeps content beside its spans on their way from our processor to our exporter.

The spans themselves hold none, so whatever stands between the two may copy, delay, split or rewrite them.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.serial import serially
from evalshift_otel.model import reasons
from evalshift_otel_instrumentors.tracing.scope import Ended

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan


class Offer:
    """One run's records, and those of its spans that have reached the exporter."""

    __slots__ = ("arrived", "is_taken", "records", "since", "size")

    def __init__(self, ended: Ended) -> None:
        self.records = {(record.trace_id, record.span_id): record for _, record in ended}
        self.arrived: Ended = []
        self.size = sum(record.size for _, record in ended)
        self.since, self.is_taken = time.monotonic(), False


class Handover:
    """`accept` gets each run's spans, with their records."""

    def __init__(self, accept: Callable[[Ended], None]) -> None:
        self._accept = accept
        self.seen: Recent[tuple[int, int], None] = Recent(limits.REMEMBERED)
        """Spans that our processor has dealt with, and that a stock processor may bring again."""
        self._offers: dict[Offer, None] = {}
        self._by_span: dict[tuple[int, int], Offer] = {}
        self._size = 0
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._offers)

    def add(self, offer: Offer) -> None:
        with self._lock:
            self._offers[offer] = None
            self._size += offer.size
            self._by_span.update(dict.fromkeys(offer.records, offer))

    def withdraw(self, offer: Offer) -> None:
        """Wait no more for the run. Any of its spans that still come are ignored."""
        with self._lock:
            offer.is_taken = True
            for key in offer.records:
                self.seen.put(key, None)
                self._by_span.pop(key, None)
            if self._offers.pop(offer, True) is None:
                self._size -= offer.size

    def take(self, spans: Iterable[ReadableSpan]) -> list[ReadableSpan]:
        """Pass on the runs that are whole with `spans`. Returns the spans that our processor never had."""
        whole, unknown = [], []
        with self._lock:
            for span in spans:
                ids: Any = span.context
                key = ids.trace_id, ids.span_id
                if (offer := self._by_span.pop(key, None)) is not None:
                    offer.arrived.append((span, offer.records.pop(key)))
                    if not offer.records:
                        offer.is_taken = True
                        whole.append(offer)
                elif key not in self.seen:
                    unknown.append(span)
        for offer in whole:
            self._pass_on(offer)
        return unknown

    def expire(self, now: float) -> None:
        """Stop waiting for spans that are overdue, or that take too much room."""
        due = []
        with self._lock:
            while offer := next(iter(self._offers), None):
                is_full = len(self._offers) > limits.WAITING_RUNS or self._size > limits.WAITING_BYTES
                if now - offer.since < limits.SILENCE_SECONDS and not is_full:
                    break
                if not offer.is_taken:  # Or else it is with a sink that hangs.
                    due.append(offer)
                self.withdraw(offer)
        for offer in due:
            for _, record in offer.arrived:
                record.mark_incomplete(reasons.ROUND_MISSING)
            self._pass_on(offer)

    def _pass_on(self, offer: Offer) -> None:
        with guard:
            if offer.arrived:
                self._accept(offer.arrived)
            else:
                outcomes.count("skipped", reasons.NOT_EXPORTED)
        serially(partial(self.withdraw, offer))  # Behind the writing, for which `wait` waits too.

    def wait(self, timeout: float) -> bool:
        """Whether the runs that were on their way have been passed on in time."""
        offers, deadline = self._offers.copy().keys(), time.monotonic() + timeout
        while not (passed := offers.isdisjoint(self._offers.copy())) and time.monotonic() < deadline:
            time.sleep(0.005)
        return passed
