"""Keeps content beside its spans on their way from our processor to our exporter.

The spans themselves hold none, so whatever stands between the two may copy, delay, split or rewrite them.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel.model import reasons
from evalshift_otel.tracking.scope import Ended

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan


class _Offer:
    """One run's records, and those of its spans that have reached the exporter."""

    __slots__ = ("arrived", "records", "since", "size")

    def __init__(self, ended: Ended, since: float) -> None:
        self.records = {(record.trace_id, record.span_id): record for _, record in ended}
        self.arrived: Ended = []
        self.size = sum(record.size for _, record in ended)
        self.since = since


class Handover:
    def __init__(self) -> None:
        self.seen: Recent[tuple[int, int], None] = Recent(limits.REMEMBERED)
        """Spans that our processor has dealt with, and that a stock processor may bring again."""
        self._offers: dict[_Offer, None] = {}
        self._by_span: dict[tuple[int, int], _Offer] = {}
        self._size = 0
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._offers)

    def offer(self, ended: Ended, now: float) -> None:
        offer = _Offer(ended, now)
        with self._lock:
            self._offers[offer] = None
            self._size += offer.size
            self._by_span.update(dict.fromkeys(offer.records, offer))

    def take(self, spans: Iterable[ReadableSpan]) -> tuple[list[Ended], list[ReadableSpan]]:
        """The runs that are whole with `spans`, and those spans that our processor has not dealt with."""
        whole, unknown = [], []
        with self._lock:
            for span in spans:
                ids: Any = span.context
                key = ids.trace_id, ids.span_id
                if (offer := self._by_span.pop(key, None)) is not None:
                    offer.arrived.append((span, offer.records.pop(key)))
                    if not offer.records:
                        whole.append(self._withdraw(offer))
                elif key not in self.seen:
                    unknown.append(span)
        return whole, unknown

    def expire(self, now: float) -> list[Ended]:
        """Stop waiting for spans that are overdue, or that take too much room. Returns what came of runs."""
        partial = []
        with self._lock:
            while offer := next(iter(self._offers), None):
                full = len(self._offers) > limits.WAITING_RUNS or self._size > limits.WAITING_BYTES
                if now - offer.since < limits.SILENCE_SECONDS and not full:
                    break
                if not (arrived := self._withdraw(offer)):
                    outcomes.count("skipped", reasons.NOT_EXPORTED)
                    continue
                for _, record in arrived:
                    record.mark_incomplete(reasons.ROUND_MISSING)
                partial.append(arrived)
        return partial

    def _withdraw(self, offer: _Offer) -> Ended:
        del self._offers[offer]
        self._size -= offer.size
        for key in offer.records:
            self._by_span.pop(key, None)
        return offer.arrived
