"""Entries on disk, in SQLite: sorted for an import, or kept for a receiver. Their content is not masked."""

from __future__ import annotations

import marshal
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.entries import Entry, Key, may_be_genai
from evalshift_otel_exporters.intake.gathering import KEPT_BYTES
from evalshift_otel_exporters.sinks.private import make_private_folder

JOURNAL_BYTES = 1024 * limits.MIB
REMEMBERED_SPANS = 100_000

_ENTRIES = """CREATE TABLE IF NOT EXISTS entries
    (trace TEXT, span TEXT, time INTEGER, digest BLOB, is_genai INTEGER, size INTEGER, packed BLOB);"""
_INSERT = "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)"


Row = tuple[str, str, int, bytes, bool, int, bytes]
"""As in the table."""

_FIELDS = SpanData.__slots__
_values = attrgetter(*_FIELDS)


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


def _unpack(packed: bytes) -> SpanData | SpanEvent:
    fields = marshal.loads(packed)
    if "events" not in fields:
        return SpanEvent(**fields)
    fields["events"], fields["service"] = (
        list(map(SpanEvent._make, fields["events"])),
        Service(*fields["service"]),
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
            f"PRAGMA temp_store = FILE; PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; {_ENTRIES}"
        )

    def close(self) -> None:
        self._database.close()

    def add(self, rows: Iterable[Row]) -> None:
        self._database.executemany(_INSERT, rows)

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
            held, load = ("rowid", self._load) if size > KEPT_BYTES else ("packed", _unpack)
            query = f"SELECT span, time, digest, {held} FROM entries WHERE trace = ? ORDER BY rowid"
            yield Trace(int(trace, 16), start, size, self._database.execute(query, (trace,)).fetchall(), load)

    def _load(self, row: int) -> SpanData | SpanEvent:
        [packed] = self._database.execute("SELECT packed FROM entries WHERE rowid = ?", (row,)).fetchone()
        return _unpack(packed)


class Journal:
    """What a receiver has acknowledged and not yet stored, for one process at a time.

    It also remembers the latest spans that were erased, and the identities of the runs that they gave.
    """

    def __init__(self, folder: str) -> None:
        """Raises `OSError` or `sqlite3.Error`."""
        make_private_folder(folder)
        self._path = os.path.join(folder, "spans.sqlite")
        os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        self._database = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
        # Not a write-ahead log, in which erased content would live on.
        self._database.executescript(
            f"""
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA auto_vacuum = FULL;
            PRAGMA journal_mode = TRUNCATE;
            PRAGMA secure_delete = ON;
            BEGIN EXCLUSIVE;
            PRAGMA user_version = 1;
            {_ENTRIES}
            CREATE INDEX IF NOT EXISTS by_key ON entries (trace, span);
            CREATE TABLE IF NOT EXISTS erased (trace TEXT, span TEXT, time INTEGER);
            CREATE TABLE IF NOT EXISTS identities (identity BLOB);
            COMMIT;
            """
        )

    def close(self) -> None:
        """If nothing is left for a next receiver, that one starts afresh, as any new process does."""
        if not self.spans():
            with self._database:
                self._database.execute("DELETE FROM identities")
        self._database.close()

    @property
    def is_full(self) -> bool:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return bool(self._database.execute(query).fetchone()[0] >= JOURNAL_BYTES)

    def spans(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM entries WHERE digest = x''").fetchone()[0])

    def add(self, entries: Iterable[Entry]) -> None:
        with self._database:
            self._database.executemany(_INSERT, map(row_of, entries))

    def entries(self) -> Iterator[Entry]:
        query = "SELECT trace, span, time, digest, packed FROM entries ORDER BY rowid"
        for trace, span, start, digest, packed in self._database.execute(query):
            yield Entry(int(trace, 16), int(span, 16), start, digest, partial(_unpack, packed))

    def erased(self) -> Iterator[tuple[int, int, int]]:
        for trace, span, start in self._database.execute("SELECT * FROM erased ORDER BY rowid"):
            yield int(trace, 16), int(span, 16), start

    def identities(self) -> list[bytes]:
        return [identity for [identity] in self._database.execute("SELECT * FROM identities ORDER BY rowid")]

    def erase(self, keys: Iterable[tuple[int, Key]], identities: Iterable[bytes]) -> None:
        """In one transaction. Each key comes after its trace's id."""
        rows = [(hex(trace_id), hex(span_id), start, digest) for trace_id, (span_id, start, digest) in keys]
        with self._database as database:
            database.executemany("DELETE FROM entries WHERE (trace, span, time, digest) = (?, ?, ?, ?)", rows)
            database.executemany("INSERT INTO erased VALUES (?, ?, ?)", (r[:3] for r in rows if not r[3]))
            database.executemany("INSERT INTO identities VALUES (?)", zip(identities))
            for table, most in (("erased", REMEMBERED_SPANS), ("identities", limits.DUPLICATES)):
                database.execute(
                    f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - {most}"
                )
