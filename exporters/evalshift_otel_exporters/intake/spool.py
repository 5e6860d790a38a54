"""Sorts any amount of spans and log records by trace and time, on disk."""

from __future__ import annotations

import heapq
import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from functools import partial

from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake.decode import Log
from evalshift_otel_exporters.intake.entries import Entry, Gathered, gather, pack_logs, pack_span

_INSERT = "INSERT INTO entries VALUES (?, ?, ?, ?, ?)"


class Spool:
    def __init__(self) -> None:
        # It holds unmasked content. SQLite makes a nameless database owner-only and unlinks it at once,
        # so that not even a killed process leaves it behind.
        self._database = sqlite3.connect("")
        self._database.executescript(
            """
            PRAGMA temp_store = FILE;
            PRAGMA page_size = 16384;
            PRAGMA journal_mode = OFF;
            CREATE TABLE entries (trace TEXT, span TEXT, parent TEXT, time INTEGER, packed BLOB);
            """
        )
        self.entries = 0
        self.entries_read = 0

    def close(self) -> None:
        self._database.close()

    def add(self, spans: Iterable[SpanData], logs: Iterable[Log]) -> None:
        rows: list[tuple[object, ...]] = [
            (hex(span.trace_id), hex(span.span_id), hex(span.parent_id), span.start, pack_span(span))
            for span in spans
        ]
        for (trace_id, span_id, event), packed in pack_logs(logs):
            rows.append((hex(trace_id), hex(span_id), None, event.time, packed))
        self._database.executemany(_INSERT, rows)
        self.entries += len(rows)

    def trees(self) -> Iterator[Gathered]:
        """Every tree of every trace, in order of their start."""
        self._database.execute("CREATE INDEX by_trace ON entries (trace, time, span, parent)")
        waiting: list[tuple[tuple[int, int, int], int, Gathered]] = []
        serial = itertools.count()
        starts = "SELECT min(time), trace FROM entries WHERE parent IS NOT NULL GROUP BY trace ORDER BY 1, 2"
        for start, trace in self._database.execute(starts):
            while waiting and waiting[0][0][0] < start:
                yield heapq.heappop(waiting)[2]
            for tree in gather(self._trace(trace)):
                heapq.heappush(waiting, (tree.order, next(serial), tree))
        while waiting:
            yield heapq.heappop(waiting)[2]

    def _trace(self, trace: str) -> Iterator[Entry]:
        rows = "SELECT span, parent, time, rowid FROM entries WHERE trace = ? ORDER BY rowid"
        for span, parent, time, row in self._database.execute(rows, (trace,)):
            self.entries_read += 1
            parent_id = None if parent is None else int(parent, 16)
            yield Entry(int(trace, 16), int(span, 16), parent_id, time, partial(self._load, row))

    def _load(self, row: int) -> bytes:
        query = "SELECT packed FROM entries WHERE rowid = ?"
        packed: bytes = self._database.execute(query, (row,)).fetchone()[0]
        return packed
