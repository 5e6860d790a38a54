"""Turns OTLP/JSON files into captures."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from io import BufferedReader
from pathlib import Path

from evalshift_otel.format import paths
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model.protocols import Sink
from evalshift_otel.model.records import Record
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.dialects import translate
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake import files
from evalshift_otel_exporters.intake.buffer import Buffer
from evalshift_otel_exporters.intake.decode import NotOtlp, is_request, read_logs, read_spans
from evalshift_otel_exporters.intake.disk import Disk
from evalshift_otel_exporters.intake.entries import entries_of
from evalshift_otel_exporters.intake.gathering import Gathered, gather
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.sinks.file import FolderSink

_CLI_MAX_AGE = timedelta(days=14)  # What `evalshift init` writes as `captures.max_age`.
_NAMED_PROBLEMS = 10  # For each file.
_EXPECTED = (
    "Expected objects with resourceSpans or resourceLogs, in UTF-8, plain or gzipped, as the Collector's "
    "file exporter writes them with `format: json`. A console exporter's output is not OTLP."
)


@dataclass
class _Source:
    """What has been found in one file."""

    name: str
    requests: int = 0
    spans: int = 0
    logs: int = 0
    has_genai: bool = False
    faults: int = 0
    problems: list[str] = field(default_factory=list)
    line: int = 0

    def complain(self, problem: object) -> None:
        self.faults += 1
        if self.faults <= _NAMED_PROBLEMS:
            self.problems.append(f"{self.name}:{self.line}: {problem}.")


class _Folder(FolderSink):
    """A capture that is there already counts as stored, so that its duplicates stay out a second time."""

    def __init__(self, base: str) -> None:
        super().__init__(base)
        self.added: Counter[str] = Counter()
        self.stale: Counter[str] = Counter()
        self.present = 0

    def write(self, envelope: CaptureEnvelope) -> Path | None:
        added = self.added[envelope.suite]
        path = super().write(envelope)
        self.present += path is not None and self.added[envelope.suite] == added
        return path

    def _wrote(self, envelope: CaptureEnvelope, path: str, modified: int) -> None:
        self.added[envelope.suite] += 1
        self.stale[envelope.suite] += envelope.created_at < datetime.now(timezone.utc) - _CLI_MAX_AGE


class Importer:
    """`read` every file, then `write`."""

    def __init__(self, base: str, pipeline_for: Callable[[Sink], Pipeline]) -> None:
        self.base = base
        self.folder = _Folder(base)
        self.disk = Disk()
        self.spans = 0
        self.has_genai = False
        self.problems: list[str] = []
        self._pipeline = pipeline_for(self.folder)
        self._without_genai: list[str] = []

    def read(self, name: str, file: BufferedReader) -> Iterator[None]:
        source = _Source(name)
        for document in files.documents(file):
            source.line = document.line
            # `jq --slurp` makes a list of them.
            for request in document.value if isinstance(document.value, list) else [document.value]:
                try:
                    self._take(document._replace(value=request), source)
                except NotOtlp as error:
                    source.complain(error)
            yield
        self.spans += source.spans
        self.has_genai |= source.has_genai
        if source.faults and not source.requests:
            self.problems.append(f"{name} is not OTLP/JSON. {source.problems[0]} {_EXPECTED}")
            return
        self.problems += source.problems
        if source.faults > _NAMED_PROBLEMS:
            self.problems.append(f"{name}: and {source.faults - _NAMED_PROBLEMS:,} more problems.")
        if not (source.has_genai or source.logs):
            self._without_genai.append(f"{name} holds no GenAI spans, among {source.spans:,} in all.")

    def _take(self, document: files.Document, source: _Source) -> None:
        if not is_request(document.value):
            raise NotOtlp(document.problem or "this is JSON, but no OTLP request")
        spans = list(read_spans(document.value, source.complain))
        logs = list(read_logs(document.value, source.complain))
        self.disk.add(entries_of(spans, logs))
        source.requests += 1
        source.spans += len(spans)
        source.logs += len(logs)
        source.has_genai = source.has_genai or any(map(_is_genai, spans))

    def write(self, advance: Callable[[int], object] = int) -> None:
        """`advance` is told how many more spans are done."""

        def traces() -> Iterator[tuple[int, list[Gathered]]]:
            for start, entries in self.disk.traces():
                trees = list(gather(entries))
                self.has_genai |= bool(trees)
                yield start, trees
                advance(sum(entry.is_span for entry in entries))

        Buffer(self._pipeline).replay(traces())
        self._pipeline.expire()
        if not (self.has_genai or self.problems):
            self.problems.append(
                "The input holds no GenAI spans, so there is no run to import. Give the trace files of a "
                "service with GenAI, OpenInference or OpenLLMetry instrumentation."
            )

    def notes(self) -> list[str]:
        """What did not stop the import, but may surprise."""
        notes, cap = list(self._without_genai), settings().max_captures
        for suite in sorted(self.folder.added):
            folder = Path(self.base, "captures", paths.suite_folder(suite))
            held = sum(name.startswith("cap_") for _, _, names in os.walk(folder) for name in names)
            if cap is not None and held > cap:
                notes.append(
                    f"Suite {suite} now holds {held:,} captures, above the cap of {cap:,}. Nothing was "
                    "deleted, but the next process that records into it will delete the oldest. "
                    "Raise EVALSHIFT_MAX_CAPTURES there to keep them."
                )
            if stale := self.folder.stale[suite]:
                notes.append(
                    f"In suite {suite}, {stale:,} of the new captures are older than {_CLI_MAX_AGE.days} "
                    "days, which `evalshift capture sync` leaves out under the settings of `evalshift init`. "
                    "Raise or remove captures.max_age in evalshift.yaml."
                )
        return notes


def _is_genai(span: SpanData) -> bool:
    with suppress(Exception):  # It is raised again, and counted, when the span's tree is delivered.
        return type(translate(span)) is not Record
    return True
