"""Records in, captures out: an assembler and a writer, safe to call from any thread."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial

from opentelemetry import context

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.guard import guard, serially
from evalshift_otel._internal.suppression import SUPPRESSED
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Record
from evalshift_otel.settings.configuration import Configuration, Settings
from evalshift_otel_exporters.assembly.assembler import Assembler
from evalshift_otel_exporters.ledger import Entry
from evalshift_otel_exporters.masking.related import revealed
from evalshift_otel_exporters.sinks.choice import MemorySink
from evalshift_otel_exporters.sinks.off_loop import is_on_loop, storage
from evalshift_otel_exporters.writer import Writer


@dataclass(slots=True, eq=False)
class _Batch:
    """One call of `accept` or, with no records, of `expire`."""

    records: Sequence[Record]
    now: float
    lasts: float
    settings: Settings
    entries: Sequence[Entry] | None = None
    """Once the records are joined, the captures that have changed."""


class Pipeline:
    """Times are seconds, on any one clock.

    Records are joined in the order in which they came, by whichever thread needs that first. Each caller then
    writes only its own captures. An event loop leaves both steps to another thread.
    """

    def __init__(self, configuration: Configuration, writer: Writer | None = None) -> None:
        self._configuration, self.writer = configuration, writer or Writer()
        self.assembler = Assembler(revealed)
        self._lock = threading.RLock()  # A plain one, made before gevent patched, could stop its hub.
        self._unjoined: deque[_Batch] = deque()
        self._unwritten: dict[_Batch, None] = {}

    @property
    def waiting(self) -> bool:
        """Whether some run may still go on."""
        return bool(self._unjoined or self.assembler.waiting)

    def finish(self) -> None:
        """At exit, once all runs have ended: another thread writes what is left, for a limited time."""
        self._join()
        batches = list(self._unwritten)
        if not storage.do_at_exit(partial(copy_context().run, self._process, batch) for batch in batches):
            for batch in batches:
                for entry in batch.entries or ():
                    self.writer.abandon(entry)
            storage.do_at_exit(())  # A sink that is only slow lets the earlier versions be removed.

    def accept(self, records: Sequence[Record], now: float, lasts: float = 0.0) -> None:
        """Take one root span and all that is under it. Roots come in the order in which they happened.

        If `now` is the root's start, `lasts` is the time to its end, from which silence is counted.
        """
        with guard:
            batch = _Batch(records, now, lasts, self._configuration.settings())
            # The work comes after the caller's own, so that a disk that hangs holds none of its locks. It has
            # a context of its own, which no interrupt can leave attached.
            work = partial(copy_context().run, self._process, batch)
            if records and is_on_loop() and not _is_in_memory(batch.settings):
                if storage.is_full:
                    raise outcomes.Refused(reasons.SINK_STALLED)
                size = sum(record.size for record in records)
                work = partial(storage.do, partial(serially, work), size)
            lifecycle.arm_exit()
            self._unjoined.append(batch)
            if threading.get_ident() not in lifecycle.finishing:
                serially(work)

    def expire(self, now: float = math.inf) -> None:
        """End the runs that have been silent for too long: by default, all."""
        if self.waiting:
            self.accept((), now)

    def _process(self, batch: _Batch) -> None:
        context.attach(SUPPRESSED)  # A sink's or redactor's own calls must not become runs.
        self._join(batch)
        for entry in batch.entries or ():
            with guard, entry.lock:
                while entry.unwritten:
                    try:
                        self.writer.write(entry.unwritten[0], entry, batch.settings)
                    finally:
                        del entry.unwritten[:1]
        self._unwritten.pop(batch, None)

    def _join(self, last: _Batch | None = None) -> None:
        """Join the batches up to `last`: by default, all."""
        with self._lock:
            while self._unjoined and (last is None or last.entries is None):
                batch = self._unjoined[0]  # It stays there meanwhile, so that `waiting` is true.
                with guard:
                    records, batch.records, batch.entries = batch.records, (), ()
                    try:
                        runs = self.assembler.accept(records, batch.settings, batch.now, batch.lasts)
                    finally:
                        self._unjoined.popleft()
                    for run in runs:  # Before any of them, or any later run, is masked.
                        self.writer.related.note(run)
                    if entries := self.writer.ledger.enter(runs, batch.settings):
                        batch.entries, self._unwritten[batch] = entries, None


def _is_in_memory(settings: Settings) -> bool:
    """A `MemorySink` never waits, and tests read it at once. A subclass's own `write` may wait."""
    return getattr(type(settings.sink), "write", None) is MemorySink.write
