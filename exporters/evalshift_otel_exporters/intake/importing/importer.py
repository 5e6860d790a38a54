"""Turns trace files into captures.

Workers parse, translate, mask and write. This process sorts the spans and assembles the runs, since a run may
go on in any later trace. The captures are therefore the same however many workers there are.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import cast

from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.intake.gathering import Gathered, gather
from evalshift_otel_exporters.intake.importing import files, reading, shapes
from evalshift_otel_exporters.intake.importing.sorter import Sorter, Trace, in_time_order
from evalshift_otel_exporters.intake.importing.storing import PipelineFor, Stored, store
from evalshift_otel_exporters.intake.importing.workers import Workers
from evalshift_otel_exporters.sinks.crowding import CLI_MAX_AGE
from evalshift_otel_exporters.sinks.file import ImportSink
from evalshift_otel_exporters.writer import Admitted

_NAMED_FILES = 5
_READ_BYTES = 2**18

Progress = Callable[[str, int, int], None]
"""Is told the stage, how much of it is done, and how much there is, or 0 if that is not known."""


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
        for suite, too_old in sorted(self.stored.too_old.items()):
            self.notes.append(
                f"In suite {suite}, {too_old:,} of the new captures are older than {CLI_MAX_AGE.days} days, "
                "which `evalshift capture sync` leaves out under the settings of `evalshift init`. "
                "Raise or remove captures.max_age in evalshift.yaml."
            )

    def _read(self, paths: list[str], sorter: Sorter, workers: Workers) -> None:
        names: dict[str, None] = {}
        for path in paths:
            is_folder = path != "-" and os.path.isdir(path)
            names |= dict.fromkeys(files.files_in(path, self._base, self.problems) if is_folder else [path])
        reports: dict[str, reading.FileReport] = {}
        batches = workers.map(
            reading.read_all, self._documents(list(names)), lambda pair: len(pair[1].data) + 200
        )
        for rows, found in chain.from_iterable(batches):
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

    def _write(self, sorter: Sorter, workers: Workers) -> None:
        runs = self._runs(sorter, workers)
        for stored in workers.map(partial(store, self._base, self._pipeline_for), runs, _size):
            self.stored.add(stored)

    def _runs(self, sorter: Sorter, workers: Workers) -> Iterator[Admitted]:
        pipeline, _ = self._pipeline_for(ImportSink(self._base))
        over: list[Admitted | None] = []

        def admit(run: Run, settings: Settings) -> None:
            over.append(pipeline.writer.admit(run, settings))

        pipeline.write = admit
        for tree in in_time_order(self._traces(sorter, workers)):
            root = tree.records[0]  # The clock is the spans' own.
            tree.deliver(pipeline, root.start / 1e9, max(root.end - root.start, 0) / 1e9)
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


def _size(admitted: Admitted) -> int:
    run = admitted.run
    return 2000 + sum(record.size for record in (*run.others, *(round_.call for round_ in run.rounds)))


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_FILES
    return ", ".join(names[:_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")
