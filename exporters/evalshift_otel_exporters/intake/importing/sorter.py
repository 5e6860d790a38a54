"""Puts an import's spans in order of time, on disk, and then their trees."""

from __future__ import annotations

import heapq
import itertools
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.entries import Entry
from evalshift_otel_exporters.intake.gathering import KEPT_BYTES, Gathered
from evalshift_otel_exporters.intake.rows import ENTRIES, INSERT, Row, unpack


class Trace(NamedTuple):
    id: int
    start: int
    size: int
    rows: list[tuple[str, int, bytes, bytes | int]]
    load: Callable[..., SpanData | SpanEvent]
    """Takes the last field of a row."""

    def entries(self) -> Iterator[Entry]:
        for span, start, digest, held in self.rows:
            yield Entry(self.id, int(span, 16), start, digest, partial(self.load, held))


class Sorter:
    """Sorts any amount of entries by trace and time."""

    def __init__(self) -> None:
        # SQLite makes a nameless database owner-only and unlinks it at once, so that not even a killed
        # process leaves it behind.
        self._database = sqlite3.connect("")
        self._database.executescript(
            f"PRAGMA temp_store = FILE; PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; {ENTRIES}"
        )

    def close(self) -> None:
        self._database.close()

    def add(self, rows: Iterable[Row]) -> None:
        self._database.executemany(INSERT, rows)

    def sort(self) -> int:
        """Returns how many traces have a GenAI span. The others are never read back."""
        self._database.executescript(
            """
            CREATE INDEX by_trace ON entries (trace, digest, time, is_genai, size);
            CREATE TABLE traces AS
                SELECT trace, min(CASE digest WHEN x'' THEN time END) AS start, sum(size) AS size
                FROM entries GROUP BY trace HAVING max(is_genai) AND start IS NOT NULL ORDER BY 2, 1;
            """
        )
        return int(self._database.execute("SELECT count(*) FROM traces").fetchone()[0])

    def traces(self) -> Iterator[Trace]:
        """In order of their start. Of a large one only an index is held, which ties it to this process."""
        for trace, start, size in self._database.execute("SELECT * FROM traces ORDER BY rowid"):
            held, load = ("rowid", self._load) if size > KEPT_BYTES else ("packed", unpack)
            query = f"SELECT span, time, digest, {held} FROM entries WHERE trace = ? ORDER BY rowid"
            yield Trace(int(trace, 16), start, size, self._database.execute(query, (trace,)).fetchall(), load)

    def _load(self, row: int) -> SpanData | SpanEvent:
        [packed] = self._database.execute("SELECT packed FROM entries WHERE rowid = ?", (row,)).fetchone()
        return unpack(packed)


def in_time_order(traces: Iterable[tuple[int, list[Gathered]]]) -> Iterator[Gathered]:
    """The trees of traces that overlap. Each trace comes after its start, and they come in that order."""
    waiting: list[tuple[tuple[int, int, int], int, Gathered]] = []
    serial = itertools.count()
    for start, trees in traces:
        while waiting and waiting[0][0][0] < start:
            yield heapq.heappop(waiting)[-1]
        for tree in trees:
            heapq.heappush(waiting, (tree.order, next(serial), tree))
    while waiting:
        yield heapq.heappop(waiting)[-1]
