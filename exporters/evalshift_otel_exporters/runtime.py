"""The one place that builds and owns things: the settings, the tracker, and all that follows the exporter."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.background import Ticker
from evalshift_otel._internal.serial import serially
from evalshift_otel.model.records import Record
from evalshift_otel.settings import configuration, switch
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters import metrics
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.dialects.tracked import whole_record
from evalshift_otel_exporters.envelope import span_content
from evalshift_otel_exporters.handover import Handover, Offer
from evalshift_otel_exporters.intake.buffer import Buffer
from evalshift_otel_exporters.masking.renamer import Renamer
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_instrumentors.tracing.scope import Ended, Group
from evalshift_otel_instrumentors.tracing.tracker import Tracker

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_HANDOVER_SECONDS = 5.0


class Runtime(lifecycle.Resident):
    """A process has one in use. The pytest fixture, `import` and `serve` each build their own."""

    def __init__(self, configured: Configuration) -> None:
        self.configuration, self.settings = configured, configured.settings
        self._build()

    def _build(self) -> None:
        self.ticker = Ticker(self._tick)
        self.tracker = Tracker(self.ticker.wake)
        self.handover = Handover(self._accept)
        self.pipeline = Pipeline(self.configuration)
        self.buffer = Buffer(self.pipeline)
        self._buffer_lock = threading.RLock()

    @contextmanager
    def in_use(self) -> Iterator[Runtime]:
        """Inside, this one takes all that the process records. What it holds at the end is discarded."""
        global _current
        usual, _current, configuration.in_use = _current, self, self.configuration
        lifecycle.residents.insert(0, self)
        try:
            yield self
        finally:
            self.ticker.stop()
            lifecycle.residents.remove(self)
            _current, configuration.in_use = usual, usual.configuration

    def prepare(self) -> None:
        """Do at start-up what would otherwise fall to the first run."""
        metrics.publish()
        if switch.is_on():
            self.pipeline.prepare()

    def masked_attributes(self, record: Record) -> dict[str, str]:
        return span_content.masked_attributes(record, self.settings())

    def content_attributes(self, record: Record, group: Group) -> dict[str, str]:
        group.renamer = group.renamer or Renamer(self.settings())
        return span_content.content_attributes(record, self.settings(), group.renamer)

    def export(self, spans: Iterable[ReadableSpan]) -> None:
        unknown = self.handover.take(spans)
        if unknown and switch.is_on():
            new = [
                s for s in map(SpanData.of, unknown) if (s.trace_id, s.span_id) not in self.tracker.by_span
            ]
            with self._buffer_lock:
                self.buffer.add(new, time.monotonic())
            self.release_buffer(time.monotonic())
        if self.buffer or self.pipeline.waiting:
            self.ticker.wake()

    def _accept(self, ended: Ended) -> None:
        self.pipeline.accept([whole_record(span, record) for span, record in ended], time.monotonic())

    def await_handover(self, offer: Offer) -> None:
        """After the processor's exporter has returned: it may pass spans on later, or never."""
        if not offer.is_taken:
            self.handover.expire(time.monotonic())
            self.ticker.wake()

    def release_buffer(self, now: float = math.inf) -> None:
        """Pass on the finished spans that are due: by default, all."""
        with self._buffer_lock:
            self.buffer.advance(now)

    def _expire(self, now: float) -> None:
        self.handover.expire(now)
        self.release_buffer(now)
        self.pipeline.expire(now)

    def _tick(self) -> bool:
        stragglers = self.tracker.expire()
        serially(partial(self._expire, time.monotonic()))
        return bool(stragglers or self.handover or self.buffer or self.pipeline.waiting)

    def after_fork(self) -> None:
        self.tracker.retire()
        self._build()

    def reset(self) -> None:
        self.handover.seen.reset()
        self.buffer.passed.reset()
        self.pipeline.reset()

    def flush(self, timeout: float | None) -> bool:
        start = time.monotonic()
        # Not for ever: the user's own exporter may never pass a run on.
        handed_over = self.handover.wait(min(math.inf if timeout is None else timeout, _HANDOVER_SECONDS))
        in_time = self.pipeline.flush(timeout and max(0.0, start + timeout - time.monotonic()))
        return in_time and handed_over

    def finish(self) -> None:
        self.pipeline.finish()
        self.tracker.finish()
        serially(partial(self._expire, math.inf))


_current = Runtime(configuration.in_use)
lifecycle.residents.insert(0, _current)


def current() -> Runtime:
    return _current
