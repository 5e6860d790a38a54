"""Acknowledged means kept: a receiver's spans stay in its journal until all their runs are stored.

After a restart they pass through the buffer again. A run that was stored just before keeps its capture id,
so it is not there twice, and one that was stored unfinished is replaced.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from evalshift_otel._internal import limits
from evalshift_otel.model import reasons
from evalshift_otel.settings.configuration import Configuration, Settings
from evalshift_otel_exporters import ledger
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.intake.buffer import LONGEST_SECONDS, Buffer
from evalshift_otel_exporters.intake.entries import Entry, Key
from evalshift_otel_exporters.intake.serving.journal import REMEMBERED_SPANS, Journal
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.writer import Writer

SETTLE_SECONDS = 10.0  # Twice the time for which the SDKs collect a batch.


class Keeper(Writer):
    """The writer of a receiver's pipeline, for one thread at a time. Times are seconds, on any one clock."""

    def __init__(
        self, configuration: Configuration, journal: Journal, now: float, *, sink_can_replace: bool = True
    ) -> None:
        super().__init__()
        self._pipeline = Pipeline(configuration, self)
        self._journal, self._sink_can_replace = journal, sink_can_replace
        self._buffer = Buffer(self._pipeline, SETTLE_SECONDS, REMEMBERED_SPANS, self._left)
        self._leaving: dict[int, list[Key]] = {}
        """By trace, the entries that have left the buffer and are still in the journal."""
        self._linked: dict[int, set[int]] = {}
        """The traces that share a run. Read again without the others, one would give a part of that run."""
        self._deferred: set[int] = set()
        """The traces with a run that is left to the next receiver."""
        self._refused: dict[ledger.Entry, tuple[Run, Settings]] = {}
        """The runs that the sink did not take, in the order in which they are tried again."""
        self._is_stopping = False

        for trace_id, span_id, start in journal.erased():
            self._buffer.passed.put((trace_id, span_id), start)
        self._buffer.add(journal.entries(), now)
        self._restored = set(self._buffer.traces)
        """The traces that an earlier receiver left."""
        if journal.idle_seconds >= LONGEST_SECONDS:  # Or brief receivers would hand them on for ever.
            self.advance()

    @property
    def is_full(self) -> bool:
        refused = sum(each.call.size for run, _ in self._refused.values() for each in run.rounds)
        return self._buffer.is_full or self._journal.is_full or refused >= limits.WAITING_BYTES

    def add(self, entries: Iterable[Entry], now: float) -> None:
        """When this returns, they are on disk. If it raises `sqlite3.Error`, none was taken."""
        new = list(filter(self._buffer.is_new, entries))
        self._journal.add(new)
        self._buffer.add(new, now)

    def advance(self, now: float = math.inf) -> None:
        """Store what is due: by default, everything, as it is."""
        for entry, (run, settings) in list(self._refused.items()):
            self.write(run, entry, settings)
            if entry in self._refused:  # The others need not fail too. They come first next time.
                break
        self._buffer.advance(now)
        self._pipeline.expire(now)
        self._erase()

    def stop(self, now: float) -> int:
        """Store the runs that are cases as they stand. Returns how many spans are left waiting."""
        self._is_stopping = True
        self._buffer.hurry(now)
        self._erase()
        if self._sink_can_replace:  # These runs may yet go on, so their spans stay.
            self._buffer.release_rooted()
            self._pipeline.expire()
        waiting = self._journal.spans()
        self._journal.close()
        return waiting

    def _left(self, trace_id: int, keys: list[Key]) -> None:
        self._leaving.setdefault(trace_id, []).extend(keys)

    def write(self, run: Run, entry: ledger.Entry, settings: Settings) -> None:
        if run.unfinished and not entry.is_stored:  # The journal does the job of an early copy.
            return
        traces = _traces_of(run)
        for trace_id in traces if len(traces) > 1 else ():
            self._linked.setdefault(trace_id, set()).update(traces)
        if self._is_stopping and (run.lost or run.flaws):  # What it lacks may be on its way.
            self._deferred |= traces
            return
        # The run replaces what the last receiver wrote, unless that one may have known the held history.
        may_be_stored = self._sink_can_replace and not traces.isdisjoint(self._restored)
        if may_be_stored and reasons.HISTORY_LOST not in run.flaws:
            entry.revision = entry.revision or 1
        super().write(run, entry, settings)
        self._refused.pop(entry, None)
        if not self.all_stored() and entry.lost is not reasons.TOO_LARGE:
            self._refused[entry] = run, settings

    def _erase(self) -> None:
        needed = self._deferred.union(*map(_traces_of, list(self._pipeline.assembler.waiting)))
        needed.update(*(_traces_of(run) for run, _ in self._refused.values()))
        unvisited = list(needed)
        while unvisited:
            more = self._linked.get(unvisited.pop(), set()) - needed
            needed |= more
            unvisited += more
        done = self._leaving.keys() - needed
        self._journal.erase((trace, key) for trace in done for key in self._leaving[trace])
        self._leaving = {trace: keys for trace, keys in self._leaving.items() if trace in needed}
        self._linked = {trace: others for trace, others in self._linked.items() if trace in needed}


def _traces_of(run: Run | None) -> set[int]:
    traces = set()
    while run:
        records = (run.owner, *run.others, *(round_.call for round_ in run.rounds))
        traces |= {record.trace_id for record in records if record}
        run = run.handed_over_by
    return traces
