"""Records in, captures out: an assembler and a writer, safe to call from any thread."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from opentelemetry import context

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.guard import guard
from evalshift_otel.model.protocols import Sink
from evalshift_otel.model.records import Record
from evalshift_otel.tracking.scope import suppressed
from evalshift_otel_exporters.assembly.assembler import Assembler
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.sinks.default import configured_sink
from evalshift_otel_exporters.writer import Writer


class Pipeline:
    """`suite` beats every name in the spans. Times are seconds, on any one clock."""

    def __init__(self, writer: Writer, *, suite: str | None = None) -> None:
        self.writer = writer
        self._suite = suite
        self.reset()

    def reset(self) -> None:
        self._assembler = Assembler(self._suite)
        self._lock = threading.Lock()
        self.writer.reset()

    @property
    def waiting(self) -> bool:
        """Whether some run may still go on."""
        return self._assembler.waiting

    def accept(self, records: Sequence[Record], rate: float | None, now: float, lasts: float = 0.0) -> None:
        """Take one root span and all that is under it. Roots come in the order in which they happened.

        If `now` is the root's start, `lasts` is the time to its end, from which silence is counted.
        """
        with guard:
            with self._lock:
                runs = self._assembler.accept(records, rate, now, lasts)
            self._write(runs)

    def expire(self, now: float = math.inf) -> None:
        """End the runs that have been silent for too long: by default, all."""
        with guard:
            with self._lock:
                runs = self._assembler.expire(now)
            self._write(runs)

    def _write(self, runs: list[Run]) -> None:
        token = context.attach(suppressed())  # A sink's or redactor's own calls must not become runs.
        try:
            for run in runs:
                with guard:
                    self.writer.write(run)
        finally:
            context.detach(token)


shared = Pipeline(Writer(configured_sink))
"""This process's own: a tool loop may cross providers and exporters."""


def accept(records: Sequence[Record], rate: float | None) -> None:
    shared.accept(records, rate, time.monotonic())
    if shared.waiting:
        lifecycle.watch(_expire)


def _expire() -> bool:
    lifecycle.serially(lambda: shared.expire(time.monotonic()))
    return shared.waiting


@contextmanager
def diverted(sink: Sink) -> Iterator[Callable[[], None]]:
    """Send runs to `sink` through a pipeline of their own. Yields a function that ends its waiting runs."""
    global shared
    usual, shared = shared, Pipeline(Writer(lambda: sink))
    try:
        yield partial(lifecycle.serially, shared.expire)
    finally:
        shared = usual
        if usual.waiting:
            lifecycle.watch(_expire)


lifecycle.after_fork(lambda: shared.reset())
lifecycle.on_reset(lambda: shared.writer.reset())
lifecycle.on_flush(lambda timeout: shared.writer.all_stored())
lifecycle.at_exit(lifecycle.Stage.WAITING_RUNS, lambda: lifecycle.serially(shared.expire))
