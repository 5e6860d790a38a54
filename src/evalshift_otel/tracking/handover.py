"""Keeps content beside its spans on their way from our processor to our exporter.

The spans themselves hold none, so whatever stands between the two may copy, delay, split or rewrite them.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard
from evalshift_otel.model import reasons
from evalshift_otel.tracking.scope import Ended

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan


class Offer:
    """One run's records, and those of its spans that have reached the exporter."""

    __slots__ = ("arrived", "is_taken", "records", "since", "size")

    def __init__(self, ended: Ended, since: float) -> None:
        self.records = {(record.trace_id, record.span_id): record for _, record in ended}
        self.arrived: Ended = []
        self.size = sum(record.size for _, record in ended)
        self.since, self.is_taken = since, False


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

    def offer(self, ended: Ended, now: float) -> Offer:
        offer = Offer(ended, now)
        with self._lock:
            self._offers[offer] = None
            self._size += offer.size
            self._by_span.update(dict.fromkeys(offer.records, offer))
        return offer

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
        self._pass_on(whole)
        return unknown

    def expire(self, now: float) -> None:
        """Stop waiting for spans that are overdue, or that take too much room."""
        due: list[Offer] = []
        stuck: list[Offer] = []
        with self._lock:
            count, size = len(self._offers), self._size
            for offer in self._offers:
                full = count > limits.WAITING_RUNS or size > limits.WAITING_BYTES
                if now - offer.since < limits.SILENCE_SECONDS and not full:
                    break
                count, size = count - 1, size - offer.size
                (stuck if offer.is_taken else due).append(offer)
            self._forget(stuck)  # An interrupt has cut their way short, or their sink hangs.
            for offer in due:
                offer.is_taken = True
                for key in offer.records:
                    self._by_span.pop(key, None)
                for _, record in offer.arrived:
                    record.mark_incomplete(reasons.ROUND_MISSING)
        self._pass_on(due)

    def _pass_on(self, offers: list[Offer]) -> None:
        try:
            for offer in offers:
                with guard:
                    if offer.arrived:
                        self._accept(offer.arrived)
                    else:
                        outcomes.count("skipped", reasons.NOT_EXPORTED)
        finally:
            self._forget(offers)

    def _forget(self, offers: list[Offer]) -> None:
        with self._lock:
            for offer in offers:
                if self._offers.pop(offer, True) is None:
                    self._size -= offer.size

    def wait(self, timeout: float) -> bool:
        """Whether the runs that were on their way have been passed on in time."""
        offers, deadline = self._offers.copy().keys(), time.monotonic() + timeout
        while not (passed := offers.isdisjoint(self._offers.copy())) and time.monotonic() < deadline:
            time.sleep(0.005)
        return passed
