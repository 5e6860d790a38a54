"""Builds and owns all that follows the exporter: the settings in use, the buffer and the pipeline."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.background import Ticker
from evalshift_otel._internal.guard import serially
from evalshift_otel.model.records import Record, Source
from evalshift_otel.settings import configuration, switch
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters import handover
from evalshift_otel_exporters.handover import Relay, TrackedSpans
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.sinks.off_loop import storage

if TYPE_CHECKING:  # The readers of other emitters' spans load with the first such span.
    from evalshift_otel_exporters.intake.buffer import Buffer

_RELAY_SECONDS = 5.0


class Runtime(lifecycle.Listener):
    """A process has one in use. The pytest fixture, `import` and `serve` each build their own."""

    stage = 1

    def __init__(self, configured: Configuration) -> None:
        self.configuration = configured
        self.after_fork()

    def after_fork(self) -> None:
        self.ticker = Ticker(self._tick)
        self.relay = Relay(self.accept)
        self.pipeline = Pipeline(self.configuration)
        self.buffer: Buffer | None = None
        self._buffer_lock = threading.RLock()

    @contextmanager
    def in_use(self) -> Iterator[Runtime]:
        """Inside, this one takes all that the process records. What it holds at the end is discarded."""
        global _current
        usual, _current, configuration.in_use = _current, self, self.configuration
        lifecycle.add_listener(self)
        try:
            yield self
        finally:
            self.after_fork()
            lifecycle.listeners.remove(self)
            _current, configuration.in_use = usual, usual.configuration

    def accept(self, spans: TrackedSpans) -> None:
        """Take a whole run that our processor has tracked."""
        records = spans.records
        for index, span in enumerate(spans):
            if records[index].source is Source.THIRD_PARTY:
                records[index] = _third_party_record(span, records[index])
        self.pipeline.accept(records, time.monotonic())
        serially(self._watch_waiting_runs)  # Only once the run is joined is it known whether it waits.

    def _watch_waiting_runs(self) -> None:
        if self.pipeline.waiting:
            self.ticker.wake()

    def receive(self, spans: Iterable[Any]) -> None:
        """Take spans from a stock processor, or from an exporter of the user's."""
        if (unknown := self.relay.take(spans)) and switch.is_on():
            from evalshift_otel_exporters.dialects.span import SpanData
            from evalshift_otel_exporters.intake.buffer import Buffer

            with self._buffer_lock:
                self.buffer = self.buffer or Buffer(self.pipeline)
                self.buffer.add(list(map(SpanData.of, unknown)), time.monotonic())
            self.release_buffer(time.monotonic())
            self.ticker.wake()

    def release_buffer(self, now: float = math.inf) -> None:
        """Pass on the finished spans that are due: by default, all."""
        with self._buffer_lock:
            if self.buffer is not None:
                self.buffer.advance(now)

    def _expire(self, now: float) -> None:
        self.relay.expire(now)
        self.release_buffer(now)
        self.pipeline.expire(now)

    def _tick(self) -> bool:
        serially(partial(self._expire, time.monotonic()))
        return bool(self.relay.runs or (self.buffer and self.buffer.traces) or self.pipeline.waiting)

    def reset(self) -> None:
        handover.handled.reset()
        if self.buffer is not None:
            self.buffer.passed.reset()
        self.pipeline.writer.reset()

    def flush(self, timeout: float | None) -> bool:
        start = time.monotonic()
        # Not for ever: the user's own exporter may never pass a run on.
        handed_over = self.relay.wait(min(math.inf if timeout is None else timeout, _RELAY_SECONDS))
        in_time = storage.wait(timeout and max(0.0, start + timeout - time.monotonic()))
        return self.pipeline.writer.all_stored() and in_time and handed_over

    def finish(self) -> None:
        serially(partial(self._expire, math.inf))
        self.pipeline.finish()


def _third_party_record(span: Any, known: Record) -> Record:
    """Of a third party's span only the place is `known`, and the span has the rest."""
    from evalshift_otel_exporters.dialects import translate
    from evalshift_otel_exporters.dialects.span import SpanData

    record = translate(SpanData.of(span))
    record.parent_id, record.draw, record.redact = known.parent_id, known.draw, known.redact
    record.origin = known.origin
    record.kept = record.kept if known.kept is None else known.kept
    record.conversation = known.conversation or record.conversation
    record.mark_incomplete(*known.flaws)
    record.end = record.end or known.end
    return record


_current = Runtime(configuration.in_use)
lifecycle.add_listener(_current)


def current() -> Runtime:
    return _current
