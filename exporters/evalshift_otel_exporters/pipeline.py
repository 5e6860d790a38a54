"""Records in, captures out: an assembler and a writer, safe to call from any thread."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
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
from evalshift_otel_exporters.sinks.choice import SinkChoice
from evalshift_otel_exporters.sinks.off_loop import OffLoop
from evalshift_otel_exporters.writer import Writer


class Pipeline:
    """Times are seconds, on any one clock."""

    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self.assembler = Assembler()
        self._lock = threading.RLock()  # A plain one, made before gevent patched, could stop its hub.
        self.off_loop = OffLoop()
        self.reset()

    def reset(self) -> None:
        """Forget which runs were stored, and where."""
        self.sinks = SinkChoice()
        self.writer = Writer(self.sinks, self.off_loop)
        self.write: Callable[[Run, Settings], None] = self.writer.write
        """Takes each run that is over. `import` and `serve` put themselves in between."""

    def prepare(self) -> None:
        self.sinks.prepare(self._configuration)

    @property
    def waiting(self) -> bool:
        """Whether some run may still go on."""
        return self.assembler.waiting

    def all_stored(self) -> bool:
        """Whether the sink took every capture since this was last asked."""
        return self.writer.all_stored()

    def accept(self, records: Sequence[Record], now: float, lasts: float = 0.0) -> None:
        """Take one root span and all that is under it. Roots come in the order in which they happened.

        If `now` is the root's start, `lasts` is the time to its end, from which silence is counted.
        """
        with guard:
            with self._lock:
                runs, skipped = self.assembler.accept(records, self._configuration.settings(), now, lasts)
            if skipped:
                outcomes.count("skipped", skipped)
            self._write(runs)

    def expire(self, now: float = math.inf) -> None:
        """End the runs that have been silent for too long: by default, all."""
        with guard:
            with self._lock:
                runs = self.assembler.expire(now)
            self._write(runs)

    def _write(self, runs: list[Run]) -> None:
        # After the caller's own work, so that a disk that hangs holds none of its locks. And in a context of
        # its own, which no interrupt can leave attached.
        if runs:
            serially(partial(copy_context().run, self._write_unrecorded, runs))

    def _write_unrecorded(self, runs: list[Run]) -> None:
        context.attach(suppressed())  # A sink's or redactor's own calls must not become runs.
        with guard:
            for run in runs:
                self.writer.related.note(run)
            for run in runs:
                with guard:
                    self.write(run, self._configuration.settings())
