"""Turns trace files into captures, in time order, and notes what is wrong with the files."""

from __future__ import annotations

import heapq
import itertools
import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake.entries import ENTRIES, INSERT, SELECT, Entry, entry_of, row_of
from evalshift_otel_exporters.intake.importing.files import KNOWN, TraceFile
from evalshift_otel_exporters.intake.importing.replacing import ImportWriter
from evalshift_otel_exporters.intake.trees import Tree, deliver, order_of, spans_of, trees_of
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.sinks.eviction import CLI_MAX_AGE
from evalshift_otel_exporters.sinks.file import FileSink

Progress = Callable[..., None]
"""Is told how much is `completed` of a `total`, and the `description` of a new stage."""

_NAMED_FILES = 5
_ENTRIES_A_STEP = 100  # Of the progress bar.
_READ_BYTES = 2**18
_BATCH_BYTES = 2**20  # Of trees. Reading is quicker when it is not interrupted by each write.


class Importer:
    """Writes under `folder`. `settings` beat those of the environment."""

    def __init__(self, folder: str, progress: Progress = lambda **_: None, **settings: Any) -> None:
        self._base, self._progress = folder, progress
        configuration = Configuration(sink=FileSink(folder), store_early=False, **settings)
        given = configuration.settings()
        self.stored = ImportWriter(folder, given.forced_suite or given.suite)
        self._pipeline = Pipeline(configuration, self.stored)
        self.spans = 0
        self.problems: list[str] = []
        self.notes: list[str] = []
        """What did not stop the import, but may surprise."""

    def run(self, paths: list[str]) -> None:
        """`paths` are files, folders or `-`. The temporary file may raise `sqlite3.OperationalError`."""
        # A run may span files, so all their spans are first sorted on disk. SQLite makes a nameless database
        # owner-only and unlinks it at once, so that not even a killed process leaves it behind.
        with closing(sqlite3.connect("")) as database:
            database.executescript(
                f"PRAGMA temp_store = FILE; PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; {ENTRIES}"
            )
            database.executemany(INSERT, map(row_of, self._entries(paths)))
            for tree in self._in_time_order(database):
                self.stored.recognize(tree)
                root = tree[0]  # The clock is the spans' own.
                deliver(tree, self._pipeline, root.start / 1e9, max(root.end - root.start, 0) / 1e9)
        self._pipeline.expire()
        for suite, too_old in sorted((+self.stored.too_old).items()):
            self.notes.append(
                f"In suite {suite}, {too_old:,} of the new captures are older than {CLI_MAX_AGE.days} days, "
                "which `evalshift capture sync` leaves out under the settings of `evalshift init`. "
                "Raise or remove captures.max_age in evalshift.yaml."
            )

    def _files_in(self, path: str) -> Iterator[str]:
        """Of a folder, those at any depth, leaving out what is hidden and our own folders."""

        def unreadable(error: OSError) -> None:
            self.problems.append(f"{error.filename} cannot be read: {error.strerror}.")

        if path == "-" or not os.path.isdir(path):
            yield path
            return
        for above, folders, names in os.walk(path, onerror=unreadable):
            ours = ("captures", "toolsets", "keys", "buffer") if os.path.abspath(above) == self._base else ()
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in ours)
            paths = (os.path.join(above, name) for name in sorted(names) if not name.startswith("."))
            yield from filter(os.path.isfile, paths)

    def _entries(self, paths: list[str]) -> Iterator[Entry]:
        given = set(paths)
        names = (name for path in paths for name in self._files_in(path))
        sizes = {name: os.path.getsize(name) if os.path.isfile(name) else 0 for name in names}
        total, done, passed_over, without_genai = sum(sizes.values()), 0, [], []
        for name, size in sizes.items():
            found = TraceFile("<stdin>" if name == "-" else name)
            try:
                source = sys.stdin.fileno() if name == "-" else name
                with open(source, "rb", _READ_BYTES, closefd=name != "-") as file:
                    for number, entry in enumerate(found.entries(file)):  # type: ignore[arg-type]
                        if number % _ENTRIES_A_STEP == 0:
                            self._progress(completed=done + (file.tell() if size else 0), total=total or None)
                        yield entry
            except OSError as error:
                self.problems.append(f"{name} cannot be read: {error.strerror}.")
            done, self.spans = done + size, self.spans + found.spans
            if found.may_hold_traces or name in given:
                self.problems += found.problems()
            elif found.problems():
                passed_over.append(name)
            if found.spans and not found.has_genai:
                without_genai.append(found.name)
        if passed_over:
            self.notes.append(f"Passed over, as no trace files: {_some(passed_over)}. {KNOWN}")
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
            spans = _spans(database, "trace = ?", trace)
            for tree in trees_of(spans, reread=partial(_span, database, trace)):
                heapq.heappush(waiting, (order_of(tree), next(serial), tree))
                size += sum(record.size for record in tree)
            self._progress(description="Writing", completed=done, total=total)
        if not (next(serial) or self.problems):  # No tree was numbered.
            self.problems.append(
                "The input holds no GenAI spans, so there is no run to import. Give the trace files of a "
                "service with GenAI, OpenInference or OpenLLMetry instrumentation."
            )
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
