"""Entries as rows in SQLite, and sorted there for an import. Their content is not masked."""

from __future__ import annotations

import marshal
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from operator import attrgetter
from typing import NamedTuple

from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.entries import Entry, may_be_genai
from evalshift_otel_exporters.intake.gathering import KEPT_BYTES

ENTRIES = """CREATE TABLE IF NOT EXISTS entries
    (trace TEXT, span TEXT, time INTEGER, digest BLOB, is_genai INTEGER, size INTEGER, packed BLOB);"""
INSERT = "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)"


Row = tuple[str, str, int, bytes, bool, int, bytes]
"""As in the table."""

_FIELDS = SpanData.__slots__
_values = attrgetter(*_FIELDS)
_service = lru_cache(64)(Service)  # Records that share one are quicker to pickle.


def row_of(entry: Entry) -> Row:
    """Fields go by name, so that a later version reads what this one left."""
    item = entry.load()
    if isinstance(item, SpanEvent):
        fields = item._asdict()
    else:
        fields = dict(zip(_FIELDS, _values(item), strict=True))
        fields["events"], fields["service"] = list(map(tuple, item.events)), tuple(item.service)
    packed, is_genai = marshal.dumps(fields, 4), may_be_genai(item.attributes)
    return hex(entry.trace_id), hex(entry.span_id), entry.time, entry.digest, is_genai, len(packed), packed


def unpack(packed: bytes) -> SpanData | SpanEvent:
    fields = marshal.loads(packed)
    if "events" not in fields:
        return SpanEvent(**fields)
    fields["events"], fields["service"] = (
        list(map(SpanEvent._make, fields["events"])),
        _service(*fields["service"]),
    )
    return SpanData(**fields)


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
