"""Entries on disk, where any amount of them can be sorted by trace and time."""

from __future__ import annotations

import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from functools import partial

from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.entries import Entry


def _pack(item: SpanData | SpanEvent) -> bytes:
    if isinstance(item, SpanEvent):
        return marshal.dumps(item._asdict())
    fields = {name: getattr(item, name) for name in SpanData.__slots__}
    return marshal.dumps(fields | {"events": list(map(tuple, item.events)), "service": tuple(item.service)})


def _unpack(packed: bytes) -> SpanData | SpanEvent:
    fields = marshal.loads(packed)
    if "events" not in fields:
        return SpanEvent(**fields)
    events = [SpanEvent(*event) for event in fields["events"]]
    return SpanData(**fields | {"events": events, "service": Service(*fields["service"])})


class Disk:
    def __init__(self) -> None:
        # It holds unmasked content. SQLite makes a nameless database owner-only and unlinks it at once,
        # so that not even a killed process leaves it behind.
        self._database = sqlite3.connect("")
        self._database.executescript(
            """
            PRAGMA temp_store = FILE;
            PRAGMA page_size = 16384;
            PRAGMA journal_mode = OFF;
            CREATE TABLE entries (trace TEXT, span TEXT, time INTEGER, digest BLOB, packed BLOB);
            """
        )

    def close(self) -> None:
        self._database.close()

    def add(self, entries: Iterable[Entry]) -> None:
        rows = [(hex(e.trace_id), hex(e.span_id), e.time, e.digest, _pack(e.load())) for e in entries]
        self._database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", rows)

    def traces(self) -> Iterator[tuple[int, list[Entry]]]:
        """Each trace after its start, in that order."""
        self._database.execute("CREATE INDEX by_trace ON entries (trace, time, span, digest)")
        starts = "SELECT min(time), trace FROM entries WHERE digest = x'' GROUP BY trace ORDER BY 1, 2"
        rows = "SELECT span, time, digest, rowid FROM entries WHERE trace = ? ORDER BY rowid"
        for start, trace in self._database.execute(starts):
            yield (
                start,
                [
                    Entry(int(trace, 16), int(span, 16), time, digest, partial(self._load, row))
                    for span, time, digest, row in self._database.execute(rows, (trace,))
                ],
            )

    def _load(self, row: int) -> SpanData | SpanEvent:
        return _unpack(
            self._database.execute("SELECT packed FROM entries WHERE rowid = ?", (row,)).fetchone()[0]
        )
