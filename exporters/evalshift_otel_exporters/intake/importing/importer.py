"""Turns trace files into captures."""

from __future__ import annotations

import io
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, cast

from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.intake.gathering import Gathered, gather
from evalshift_otel_exporters.intake.importing import files, reading, shapes
from evalshift_otel_exporters.intake.importing.sorter import Sorter, in_time_order
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.sinks.eviction import CLI_MAX_AGE
from evalshift_otel_exporters.sinks.file import ImportSink

_NAMED_FILES = 5
_READ_BYTES = 2**18

Progress = Callable[[str, int, int], None]
"""Is told the stage, how much of it is done, and how much there is, or 0 if that is not known."""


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


class Importer:
    """Writes under `folder`. `settings` beat those of the environment."""

    def __init__(self, folder: str, progress: Progress = lambda *_: None, **settings: Any) -> None:
        self._base, self._progress, sink = folder, progress, _CountingSink(folder)
        self._pipeline = Pipeline(Configuration(sink=sink, store_early=False, **settings))
        self.spans = 0
        self.stored = sink.stored
        self.problems: list[str] = []
        self.notes: list[str] = []
        """What did not stop the import, but may surprise."""
        self._has_runs = False

    def run(self, paths: list[str]) -> None:
        """`paths` are files, folders or `-`. The temporary file may raise `sqlite3.OperationalError`."""
        sorter = Sorter()
        try:
            self._read(paths, sorter)
            self._write(sorter)
        finally:
            sorter.close()
        if not (self._has_runs or self.problems):
            self.problems.append(
                "The input holds no GenAI spans, so there is no run to import. Give the trace files of a "
                "service with GenAI, OpenInference or OpenLLMetry instrumentation."
            )
        for suite, too_old in sorted((+self.stored.too_old).items()):
            self.notes.append(
                f"In suite {suite}, {too_old:,} of the new captures are older than {CLI_MAX_AGE.days} days, "
                "which `evalshift capture sync` leaves out under the settings of `evalshift init`. "
                "Raise or remove captures.max_age in evalshift.yaml."
            )

    def _read(self, paths: list[str], sorter: Sorter) -> None:
        names: dict[str, None] = {}
        for path in paths:
            is_folder = path != "-" and os.path.isdir(path)
            names |= dict.fromkeys(files.files_in(path, self._base, self.problems) if is_folder else [path])
        reports: dict[str, reading.FileReport] = {}
        for name, document in self._documents(list(names)):
            rows, found = reading.read(name, [document])
            sorter.add(rows)
            reports.setdefault(found.name, reading.FileReport(found.name)).add(found)

        passed_over, without_genai = [], []
        for name, found in reports.items():
            self.spans += found.spans
            if not (found.shapes or found.is_damaged or name in (*paths, "<stdin>")):
                passed_over.append(name)
                continue
            self.problems += found.problems()
            if found.spans and not found.has_genai:
                without_genai.append(name)
        if passed_over:
            self.notes.append(f"Passed over, as no trace files: {_some(passed_over)}. {shapes.KNOWN}")
        if without_genai:
            self.notes.append(f"There are no GenAI spans in {_some(without_genai)}.")

    def _documents(self, names: list[str]) -> Iterator[tuple[str, files.Document]]:
        sizes = [os.path.getsize(name) if os.path.isfile(name) else 0 for name in names]
        total, done = sum(sizes), 0
        for name, size in zip(names, sizes, strict=True):
            try:
                source = sys.stdin.fileno() if name == "-" else name
                with open(source, "rb", _READ_BYTES, closefd=name != "-") as file:
                    for document in files.documents(cast(io.BufferedReader, file)):
                        self._progress("Reading", done + (file.tell() if size else 0), total)
                        yield "<stdin>" if name == "-" else name, document
            except OSError as error:
                self.problems.append(f"{name} cannot be read: {error.strerror}.")
            done += size

    def _write(self, sorter: Sorter) -> None:
        for tree in in_time_order(self._traces(sorter)):
            root = tree.records[0]  # The clock is the spans' own.
            tree.deliver(self._pipeline, root.start / 1e9, max(root.end - root.start, 0) / 1e9)
        self._pipeline.expire()

    def _traces(self, sorter: Sorter) -> Iterator[tuple[int, list[Gathered]]]:
        total = sorter.sort()
        for done, trace in enumerate(sorter.traces(), 1):
            trees = list(gather(trace.entries()))
            self._has_runs |= bool(trees)
            self._progress("Writing", done, total)
            yield trace.start, trees


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_FILES
    return ", ".join(names[:_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")
