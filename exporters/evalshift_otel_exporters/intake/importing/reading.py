"""Reads an import's files into trees, in time order, and notes what is wrong with the files."""

from __future__ import annotations

import heapq
import io
import itertools
import os
import re
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import cast

from evalshift_otel._internal.jsonio import Json
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake.decode import MALFORMED, Malformed
from evalshift_otel_exporters.intake.entries import ENTRIES, INSERT, SELECT, Entry, entry_of, row_of
from evalshift_otel_exporters.intake.importing import files, platforms, shapes
from evalshift_otel_exporters.intake.trees import Tree, spans_of, trees_of

Progress = Callable[[str, int, int], None]
"""Is told the stage, how much of it is done, and how much there is, or 0 if that is not known."""

_SHAPES = {
    "OTLP": (shapes.is_otlp, shapes.read_otlp),
    "Jaeger": (shapes.is_jaeger, shapes.read_jaeger),
    "Langfuse": (platforms.is_langfuse, platforms.read_langfuse),
    "LangSmith": (platforms.is_langsmith, platforms.read_langsmith),
    "Phoenix": (platforms.is_phoenix, platforms.read_phoenix),
    "Bedrock": (platforms.is_bedrock, platforms.read_bedrock),
    "console": (shapes.is_console, shapes.read_console),
}
_PAGES = ("data", "spans", "runs", "events", "logEvents")  # The keys under which APIs list such documents.
_KNOWN = (
    "Known are OTLP (as JSON, or as the Collector's file exporter writes it), Tempo's export, Jaeger's "
    "download and v3 API, Langfuse's traces, LangSmith's runs, Phoenix's spans, Bedrock's invocation logs, "
    "and the output of Python's console exporter. "
    "JSON must be UTF-8, and any of them may be compressed with gzip or zstd."
)
_NAMED_FILES, _NAMED_PROBLEMS = 5, 10
_READ_BYTES = 2**18
_BATCH_BYTES = 2**20  # Of trees. Reading is quicker when it is not interrupted by each write.
_JSON = re.compile(rb'\[?\s*\{\s*(?:"|$)')
_PIECE_OF_JSON = re.compile(rb"""["}\]]|\{(?!')|\[\s*\{(?!')""")


class TraceFile:
    """Reads the documents of one file, and keeps what the user must be told of it."""

    def __init__(self, name: str) -> None:
        self.name, self.spans, self.has_genai = name, 0, False
        self.may_hold_traces = False
        self._shapes: set[str] = set()
        # By whether they are about prose, which is a line that is no piece of a trace.
        self._named: dict[bool, list[str]] = {False: [], True: []}
        self._counts = {False: 0, True: 0}

    def read(self, document: files.Document) -> Iterator[Entry]:
        try:
            value = files.value_of(document)
        except Malformed as error:
            is_prose = not (document.problem or _PIECE_OF_JSON.match(document.data))
            self._complain(document.place(error.lines_down), error, is_prose=is_prose)
            self.may_hold_traces |= not document.is_frame and bool(
                document.problem or _JSON.match(document.data)
            )
            return
        for part in value if isinstance(value, list) else [value]:  # `jq --slurp` makes a list of them.
            for entry in self._entries_in(part, partial(self._complain, document.place())):
                self.spans += isinstance(entry, SpanData)
                self.has_genai |= isinstance(entry, SpanData) and bool(entry.attributes)
                yield entry

    def _entries_in(self, value: Json, complain: Callable[..., None]) -> Iterator[Entry]:
        fitting = (name for name, (fits, _) in _SHAPES.items() if isinstance(value, dict) and fits(value))
        if (shape := next(fitting, None)) is None:
            pages = [
                value[key] for key in _PAGES if isinstance(value, dict) and isinstance(value.get(key), list)
            ]
            if not pages:
                complain("this is JSON of another shape", is_prose=True)
            for item in itertools.chain(*pages):
                yield from self._entries_in(item, complain)
            return
        self._shapes.add(shape)
        self.may_hold_traces = True
        try:
            yield from _SHAPES[shape][1](value, complain)
        except Malformed as error:
            complain(error)
        except MALFORMED:
            complain(f"a field that the {shape} shape needs is missing, or of the wrong type")

    def _complain(self, place: str, problem: object, *, is_prose: bool = False) -> None:
        self._counts[is_prose] += 1
        if self._counts[is_prose] <= _NAMED_PROBLEMS:
            self._named[is_prose].append(f"{self.name}:{place}: {problem}.")

    def problems(self) -> list[str]:
        """Among console output, prose is what else the program printed, and no problem."""
        kinds = [False] if self._shapes == {"console"} else [False, True]
        named = [problem for kind in kinds for problem in self._named[kind]][:_NAMED_PROBLEMS]
        if named and not self._shapes:
            return [f"{self.name} is no trace file of a known shape. {named[0]} {_KNOWN}"]
        more = sum(self._counts[kind] for kind in kinds) - len(named)
        return [*named, f"{self.name}: and {more:,} more problems."] if more else named


class TraceFiles:
    """The input of one import. A run may span files, so all their spans are first sorted on disk."""

    def __init__(self, base: str, progress: Progress = lambda *_: None) -> None:
        self._base, self._progress = base, progress
        self.spans = 0
        self.problems: list[str] = []
        self.notes: list[str] = []
        """What did not stop the import, but may surprise."""

    def trees(self, paths: list[str]) -> Iterator[Tree]:
        """`paths` are files, folders or `-`. The temporary file may raise `sqlite3.OperationalError`."""
        # SQLite makes a nameless database owner-only and unlinks it at once, so that not even a killed
        # process leaves it behind.
        with closing(sqlite3.connect("")) as database:
            database.executescript(
                f"PRAGMA temp_store = FILE; PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; {ENTRIES}"
            )
            database.executemany(INSERT, map(row_of, self._entries(paths)))
            has_runs = False
            for tree in self._in_time_order(database):
                has_runs = True
                yield tree
        if not (has_runs or self.problems):
            self.problems.append(
                "The input holds no GenAI spans, so there is no run to import. Give the trace files of a "
                "service with GenAI, OpenInference or OpenLLMetry instrumentation."
            )

    def _entries(self, paths: list[str]) -> Iterator[Entry]:
        sizes: dict[str, int] = {}
        for path in paths:
            is_folder = path != "-" and os.path.isdir(path)
            for name in files.files_in(path, self._base, self.problems) if is_folder else [path]:
                sizes[name] = os.path.getsize(name) if os.path.isfile(name) else 0
        total, done, passed_over, without_genai = sum(sizes.values()), 0, [], []
        for name, size in sizes.items():
            found = TraceFile("<stdin>" if name == "-" else name)
            try:
                source = sys.stdin.fileno() if name == "-" else name
                with open(source, "rb", _READ_BYTES, closefd=name != "-") as file:
                    for document in files.documents(cast(io.BufferedReader, file)):
                        self._progress("Reading", done + (file.tell() if size else 0), total)
                        yield from found.read(document)
            except OSError as error:
                self.problems.append(f"{name} cannot be read: {error.strerror}.")
            done, self.spans = done + size, self.spans + found.spans
            if found.may_hold_traces or name in paths:
                self.problems += found.problems()
            elif found.problems():
                passed_over.append(name)
            if found.spans and not found.has_genai:
                without_genai.append(found.name)
        if passed_over:
            self.notes.append(f"Passed over, as no trace files: {_some(passed_over)}. {_KNOWN}")
        if without_genai:
            self.notes.append(f"There are no GenAI spans in {_some(without_genai)}.")

    def _in_time_order(self, database: sqlite3.Connection) -> Iterator[Tree]:
        """Traces overlap, so a tree waits until one begins after it. Only GenAI traces are read back."""
        database.executescript(
            """
            CREATE INDEX by_trace ON entries (trace, span, time, digest, is_genai);
            CREATE TABLE traces AS
                SELECT trace, min(CASE digest WHEN x'' THEN time END) AS start
                FROM entries GROUP BY trace HAVING max(is_genai) AND start IS NOT NULL ORDER BY 2, 1;
            """
        )
        [total] = database.execute("SELECT count(*) FROM traces").fetchone()
        waiting: list[tuple[tuple[int, int, int], int, Tree]] = []
        serial, size = itertools.count(), 0
        for done, trace, start in database.execute("SELECT rowid, * FROM traces ORDER BY rowid"):
            if size >= _BATCH_BYTES:
                size = 0
                while waiting and waiting[0][0][0] < start:
                    yield heapq.heappop(waiting)[-1]
            for tree in trees_of(
                _spans(database, "trace = ?", trace), reread=partial(_span, database, trace)
            ):
                heapq.heappush(waiting, (tree.order, next(serial), tree))
                size += sum(record.size for record in tree.records)
            self._progress("Writing", done, total)
        while waiting:
            yield heapq.heappop(waiting)[-1]


def _spans(database: sqlite3.Connection, condition: str, *ids: str) -> Iterator[SpanData]:
    rows = database.execute(f"{SELECT} WHERE {condition} ORDER BY span, time, rowid", ids)
    return spans_of(itertools.starmap(entry_of, rows))


def _span(database: sqlite3.Connection, trace: str, span_id: int, start: int) -> SpanData:
    namesakes = _spans(database, "trace = ? AND span = ?", trace, hex(span_id))
    return next(span for span in namesakes if span.start == start)


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_FILES
    return ", ".join(names[:_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")
