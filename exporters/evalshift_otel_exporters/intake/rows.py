"""Entries as rows in SQLite. Their content is not masked."""

from __future__ import annotations

import marshal
from functools import lru_cache
from operator import attrgetter

from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.entries import Entry, may_be_genai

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
    fields["events"] = list(map(SpanEvent._make, fields["events"]))
    fields["service"] = _service(*fields["service"])
    return SpanData(**fields)
