"""Turns trace files into captures.

Workers parse, translate, mask and write. This process sorts the spans and assembles the runs, since a run may
go on in any later trace. The captures are therefore the same however many workers there are.
"""

from __future__ import annotations

import io
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import partial
from itertools import chain
from pathlib import Path
from typing import cast

from evalshift_otel._internal.guard import guard
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model.protocols import Sink
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.intake import files, reading, shapes
from evalshift_otel_exporters.intake.buffer import Buffer
from evalshift_otel_exporters.intake.disk import Sorter, Trace
from evalshift_otel_exporters.intake.gathering import Gathered, gather
from evalshift_otel_exporters.intake.workers import Workers
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.sinks.crowding import CLI_MAX_AGE
from evalshift_otel_exporters.sinks.file import ImportSink
from evalshift_otel_exporters.sinks.off_loop import OffLoop
from evalshift_otel_exporters.writer import Admitted, Writer

_NAMED_FILES = 5
_READ_BYTES = 2**18

PipelineFor = Callable[[Sink], tuple[Pipeline, Settings]]
"""Workers call it too, so it must survive pickling."""
Progress = Callable[[str, int, int], None]
"""Is told the stage, how much of it is done, and how much there is, or 0 if that is not known."""


@dataclass
class Stored:
    """Captures by suite."""

    added: Counter[str] = field(default_factory=Counter)
    stale: Counter[str] = field(default_factory=Counter)
    present: Counter[str] = field(default_factory=Counter)
    """Those that were there already."""


class _Folder(ImportSink):
    """A capture that is there already counts as stored, so that its duplicates stay out a second time."""

    def __init__(self, base: str) -> None:
        super().__init__(base)
        self._oldest = datetime.now(timezone.utc) - CLI_MAX_AGE
        self.stored = Stored()

    def write(self, envelope: CaptureEnvelope) -> Path | None:
        added = self.stored.added[envelope.suite]
        path = super().write(envelope)
        self.stored.present[envelope.suite] += path is not None and self.stored.added[envelope.suite] == added
        return path

    def _wrote(self, envelope: CaptureEnvelope, path: str, modified: int) -> None:
        super()._wrote(envelope, path, modified)
        self.stored.added[envelope.suite] += 1
        self.stored.stale[envelope.suite] += envelope.created_at < self._oldest


class _Later(OffLoop):
    """Collects the writes of a batch: masking is slower when system calls keep coming in between."""

    def __init__(self) -> None:
        super().__init__()
        self.writes: list[Callable[[], None]] = []

    def do(self, work: Callable[[], None], size: int) -> None:
        self.writes.append(work)


class Importer:
    def __init__(self, base: str, pipeline_for: PipelineFor, progress: Progress = lambda *_: None) -> None:
        self._base, self._pipeline_for, self._progress = base, pipeline_for, progress
        self.spans = 0
        self.stored = Stored()
        self.problems: list[str] = []
        self.notes: list[str] = []
        """What did not stop the import, but may surprise."""
        self._has_runs = False

    def run(self, paths: list[str], processes: int = 1) -> None:
        """`paths` are files, folders or `-`. The temporary file may raise `sqlite3.OperationalError`."""
        sorter, workers = Sorter(), Workers(processes)
        try:
            self._read(paths, sorter, workers)
            self._write(sorter, workers)
        finally:
            workers.close()
            sorter.close()
        if not (self._has_runs or self.problems):
            self.problems.append(
                "The input holds no GenAI spans, so there is no run to import. Give the trace files of a "
                "service with GenAI, OpenInference or OpenLLMetry instrumentation."
            )
        for suite, stale in sorted(self.stored.stale.items()):
            self.notes.append(
                f"In suite {suite}, {stale:,} of the new captures are older than {CLI_MAX_AGE.days} days, "
                "which `evalshift capture sync` leaves out under the settings of `evalshift init`. "
                "Raise or remove captures.max_age in evalshift.yaml."
            )

    def _read(self, paths: list[str], sorter: Sorter, workers: Workers) -> None:
        names: dict[str, None] = {}
        for path in paths:
            is_folder = path != "-" and os.path.isdir(path)
            names |= dict.fromkeys(reading.files_in(path, self._base, self.problems) if is_folder else [path])
        findings: dict[str, reading.Findings] = {}
        batches = workers.map(
            reading.read_all, self._documents(list(names)), lambda pair: len(pair[1].data) + 200
        )
        for rows, found in chain.from_iterable(batches):
            sorter.add(rows)
            findings.setdefault(found.name, reading.Findings(found.name)).add(found)

        passed_over, without_genai = [], []
        for name, found in findings.items():
            self.spans += found.spans
            if not (found.shapes or found.is_damaged or name in (*paths, "<stdin>")):
                passed_over.append(name)
                continue
            self.problems += found.to_report()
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

    def _write(self, sorter: Sorter, workers: Workers) -> None:
        store = partial(_store, self._base, self._pipeline_for)
        for stored in workers.map(store, self._runs(sorter, workers), _size):
            self.stored.added += stored.added
            self.stored.stale += stored.stale
            self.stored.present += stored.present

    def _runs(self, sorter: Sorter, workers: Workers) -> Iterator[Admitted]:
        pipeline, _ = self._pipeline_for(_Folder(self._base))
        over: list[Admitted | None] = []

        def admit(run: Run, settings: Settings) -> None:
            over.append(pipeline.writer.admit(run, settings))

        pipeline.write = admit
        for _ in Buffer(pipeline).replay(self._traces(sorter, workers)):
            yield from filter(None, over)
            over.clear()
        pipeline.expire()
        yield from filter(None, over)

    def _traces(self, sorter: Sorter, workers: Workers) -> Iterator[tuple[int, list[Gathered]]]:
        total, done = sorter.sort(), 0
        for traces in workers.map(_gather, sorter.traces(), lambda trace: trace.size):
            self._has_runs |= any(trees for _, trees in traces)
            self._progress("Writing", done := done + len(traces), total)
            yield from traces


def _gather(traces: Iterable[Trace]) -> list[tuple[int, list[Gathered]]]:
    return [(trace.start, list(gather(trace.entries()))) for trace in traces]


def _store(base: str, pipeline_for: PipelineFor, runs: list[Admitted]) -> Stored:
    pipeline, settings = pipeline_for(folder := _Folder(base))
    writer = Writer(pipeline.sinks, later := _Later())
    for admitted in runs:
        with guard:
            writer.store(admitted, settings)
    for write in later.writes:
        with guard:
            write()
    return folder.stored


def _size(admitted: Admitted) -> int:
    run = admitted.run
    return 2000 + sum(record.size for record in (*run.others, *(round_.call for round_ in run.rounds)))


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_FILES
    return ", ".join(names[:_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")
