"""Turns trace files into captures."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.intake.importing.reading import Progress, TraceFiles
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.sinks.eviction import CLI_MAX_AGE
from evalshift_otel_exporters.sinks.file import ImportSink


@dataclass
class Stored:
    added: Counter[str] = field(default_factory=Counter)
    """The new captures, by suite."""
    too_old: Counter[str] = field(default_factory=Counter)
    """Those of them that the CLI leaves out by default."""
    present: int = 0
    """The captures that were there already."""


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


class Importer(TraceFiles):
    """Writes under `folder`. `settings` beat those of the environment."""

    def __init__(self, folder: str, progress: Progress = lambda *_: None, **settings: Any) -> None:
        super().__init__(folder, progress)
        sink = _CountingSink(folder)
        self._pipeline = Pipeline(Configuration(sink=sink, store_early=False, **settings))
        self.stored = sink.stored

    def run(self, paths: list[str]) -> None:
        """`paths` are files, folders or `-`. The temporary file may raise `sqlite3.OperationalError`."""
        for tree in self.trees(paths):
            root = tree.records[0]  # The clock is the spans' own.
            tree.deliver(self._pipeline, root.start / 1e9, max(root.end - root.start, 0) / 1e9)
        self._pipeline.expire()
        for suite, too_old in sorted((+self.stored.too_old).items()):
            self.notes.append(
                f"In suite {suite}, {too_old:,} of the new captures are older than {CLI_MAX_AGE.days} days, "
                "which `evalshift capture sync` leaves out under the settings of `evalshift init`. "
                "Raise or remove captures.max_age in evalshift.yaml."
            )
