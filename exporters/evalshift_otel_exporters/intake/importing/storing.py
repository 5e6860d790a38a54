"""The last step of an import, which any worker may do: masking, writing and counting."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from evalshift_otel._internal.guard import guard
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model.protocols import Sink
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.sinks.crowding import CLI_MAX_AGE
from evalshift_otel_exporters.sinks.file import ImportSink
from evalshift_otel_exporters.sinks.off_loop import OffLoop
from evalshift_otel_exporters.writer import Admitted, Writer

PipelineFor = Callable[[Sink], tuple[Pipeline, Settings]]
"""Workers call it too, so it must survive pickling."""


@dataclass
class Stored:
    added: Counter[str] = field(default_factory=Counter)
    """The new captures, by suite."""
    too_old: Counter[str] = field(default_factory=Counter)
    """Those of them that the CLI leaves out by default."""
    present: int = 0
    """The captures that were there already."""

    def add(self, more: Stored) -> None:
        self.added += more.added
        self.too_old += more.too_old
        self.present += more.present


class _CountingSink(ImportSink):
    """A capture that is there already counts as stored, so that its duplicates stay out a second time."""

    def __init__(self, base: str) -> None:
        super().__init__(base)
        self._oldest = datetime.now(timezone.utc) - CLI_MAX_AGE
        self.stored = Stored()

    def write(self, envelope: CaptureEnvelope) -> Path | None:
        added = self.stored.added[envelope.suite]
        path = super().write(envelope)
        if path is not None and not envelope.revision:
            self.stored.present += self.stored.added[envelope.suite] == added
        return path

    def _write_capture(self, envelope: CaptureEnvelope, path: str, data: bytes) -> None:
        super()._write_capture(envelope, path, data)
        if not envelope.revision:  # That takes the place of one that is counted.
            self.stored.added[envelope.suite] += 1
            self.stored.too_old[envelope.suite] += envelope.created_at < self._oldest


class _DeferredWrites(OffLoop):
    """Collects the writes of a batch: masking is slower when system calls keep coming in between."""

    def __init__(self) -> None:
        super().__init__()
        self.writes: list[Callable[[], None]] = []

    def do(self, work: Callable[[], None], size: int) -> None:
        self.writes.append(work)


def store(base: str, pipeline_for: PipelineFor, runs: list[Admitted]) -> Stored:
    pipeline, settings = pipeline_for(sink := _CountingSink(base))
    writer = Writer(pipeline.sinks, deferred := _DeferredWrites())
    for admitted in runs:
        with guard:
            writer.store(admitted, settings)
    for write in deferred.writes:
        with guard:
            write()
    return sink.stored
