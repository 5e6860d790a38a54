"""Records in, captures out: an assembler and a writer, safe to call from any thread."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from contextvars import copy_context
from functools import partial

from opentelemetry import context

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.serial import serially
from evalshift_otel._internal.suppression import suppressed
from evalshift_otel.model.records import Record
from evalshift_otel.settings.configuration import Configuration, Settings
from evalshift_otel_exporters.assembly.assembler import Assembler
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.ledger import Entry
from evalshift_otel_exporters.sinks.memory import MemorySink
from evalshift_otel_exporters.sinks.off_loop import OffLoop, is_on_loop
from evalshift_otel_exporters.writer import Writer


class Pipeline:
    """Times are seconds, on any one clock."""

    def __init__(self, configuration: Configuration, writer: Writer | None = None) -> None:
        self._configuration, self._writer = configuration, writer or Writer()
        self.assembler = Assembler()
        self._lock = threading.RLock()  # A plain one, made before gevent patched, could stop its hub.
        self._off_loop = OffLoop()

    def reset(self) -> None:
        self._writer.reset()

    def prepare(self) -> None:
        self._writer.sinks.prepare(self._configuration)

    @property
    def waiting(self) -> bool:
        """Whether some run may still go on."""
        return self.assembler.waiting

    def flush(self, timeout: float | None) -> bool:
        """Whether the runs that have ended are stored in time, and none was refused since the last flush."""
        in_time = self._off_loop.wait(timeout)
        return self._writer.all_stored() and in_time

    def finish(self) -> None:
        self._off_loop.finish()

    def accept(self, records: Sequence[Record], now: float, lasts: float = 0.0) -> None:
        """Take one root span and all that is under it. Roots come in the order in which they happened.

        If `now` is the root's start, `lasts` is the time to its end, from which silence is counted.
        """
        with guard:
            settings = self._configuration.settings()
            with self._lock:
                runs, skipped = self.assembler.accept(records, settings, now, lasts)
                entries = self._writer.ledger.enter(runs, settings)
            if skipped:
                outcomes.count("skipped", skipped)
            self._hand_on(runs, entries, settings)

    def expire(self, now: float = math.inf) -> None:
        """End the runs that have been silent for too long: by default, all."""
        with guard:
            with self._lock:
                if not (runs := self.assembler.expire(now)):
                    return
                entries = self._writer.ledger.enter(runs, settings := self._configuration.settings())
            self._hand_on(runs, entries, settings)

    def _hand_on(self, runs: list[Run], entries: list[Entry], settings: Settings) -> None:
        # The writing comes after the caller's own work, so that a disk that hangs holds none of its locks.
        # It has a context of its own, which no interrupt can leave attached.
        work = partial(copy_context().run, self._write, runs, entries, settings)
        # A `MemorySink` never waits, and tests read it at once.
        if entries and is_on_loop() and type(settings.sink) is not MemorySink:
            size = sum(r.size for run in runs for r in (*run.others, *(each.call for each in run.rounds)))
            serially(partial(self._off_loop.do, work, size))
        elif entries:
            serially(work)

    def _write(self, runs: list[Run], entries: list[Entry], settings: Settings) -> None:
        context.attach(suppressed())  # A sink's or redactor's own calls must not become runs.
        for run in runs:
            self._writer.related.note(run)
        for entry in entries:
            with guard, entry.lock:
                while entry.unwritten:
                    self._writer.write(entry.unwritten.pop(0), entry, settings)
