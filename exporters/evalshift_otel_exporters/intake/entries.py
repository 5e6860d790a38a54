"""Entries, which are spans and the log records made in them, and their rows in SQLite.

Their content is not masked.
"""

from __future__ import annotations

import marshal
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent

ENTRIES = """CREATE TABLE IF NOT EXISTS entries
    (trace TEXT, span TEXT, time INTEGER, digest BLOB, is_genai INTEGER, size INTEGER, packed BLOB);"""
INSERT = "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)"
SELECT = "SELECT trace, span, digest, packed FROM entries"
"""Selects the arguments of `entry_of`."""

ENDING = "evalshift.ending"
"""Names a log record that brings the rest of its span: the end, more attributes, and any `error`."""


class LogRecord(NamedTuple):
    trace_id: int
    span_id: int
    event: SpanEvent
    digest: bytes = b""
    """Stands for the id that a log record does not have. `identified` sets it."""


Entry = SpanData | LogRecord
Key = tuple[int, int, bytes]
"""Tells the entries of one trace apart: the span's id, the time, and a log record's digest."""


def key_of(entry: Entry) -> Key:
    if isinstance(entry, SpanData):
        return entry.span_id, entry.start, b""
    return entry.span_id, entry.event.time, entry.digest


def identified(logs: Iterable[LogRecord]) -> Iterator[LogRecord]:
    """For one request. Equal log records in it are numbered: a user may well say "yes" twice in a prompt."""
    repeats: Counter[tuple[int, int, bytes]] = Counter()
    for trace_id, span_id, event, _ in logs:
        digest = fingerprint(list(event))
        repeats[trace_id, span_id, digest] += 1
        yield LogRecord(trace_id, span_id, event, digest + b"%d" % repeats[trace_id, span_id, digest])


def row_of(entry: Entry) -> tuple[str, str, int, bytes, bool, int, bytes]:
    """Fields are packed by name, so that a later version reads what this one left."""
    if isinstance(entry, SpanData):
        fields = {name: getattr(entry, name) for name in SpanData.__slots__}
        fields["events"], fields["service"] = list(map(tuple, entry.events)), tuple(entry.service)
    else:
        fields = entry.event._asdict()
    span_id, time, digest = key_of(entry)
    packed = marshal.dumps(fields, 4)
    return hex(entry.trace_id), hex(span_id), time, digest, bool(fields["attributes"]), len(packed), packed


def entry_of(trace: str, span: str, digest: bytes, packed: bytes) -> Entry:
    fields = marshal.loads(packed)
    if digest:
        return LogRecord(int(trace, 16), int(span, 16), SpanEvent(**fields), digest)
    fields["events"] = list(map(SpanEvent._make, fields["events"]))
    fields["service"] = Service(*fields["service"])
    return SpanData(**fields)
