"""What waits in the buffer: a span, or a log record made in one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import NamedTuple

from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent

Log = tuple[int, int, SpanEvent]
"""A log record, after the ids of its trace and span."""
Key = tuple[int, int, bytes]
"""Tells the entries of one trace apart."""

_ENTRY_BYTES, _FIELD_BYTES = 1000, 100  # What holding them costs, beside their content.
# How the attributes begin by which a dialect knows a span, or its conversation.
_GENAI = (
    *("gen_ai.", "llm.", "ai.", "openinference.", "traceloop.", "evalshift.", "session.id"),
    *("langfuse.", "langsmith.", "gcp.vertex.", "mlflow."),
)


def may_be_genai(keys: Iterable[str]) -> bool:
    """Of any other span only the place in its trace matters, so the rest is neither decoded nor kept."""
    return any(map(str.startswith, keys, repeat(_GENAI)))


class Entry(NamedTuple):
    trace_id: int
    span_id: int
    time: int
    digest: bytes
    """Of a log record, which has no id of its own. Empty for a span."""
    load: Callable[[], SpanData | SpanEvent]

    @property
    def is_span(self) -> bool:
        return not self.digest

    @property
    def key(self) -> Key:
        return self.span_id, self.time, self.digest

    def size(self) -> int:
        item = self.load()
        parts: list[SpanData | SpanEvent] = [item, *item.events] if isinstance(item, SpanData) else [item]
        return _ENTRY_BYTES + sum(_FIELD_BYTES + len(str(v)) for p in parts for v in p.attributes.values())


def entries_of(spans: Iterable[SpanData], logs: Iterable[Log] = ()) -> Iterator[Entry]:
    """For one request. Equal log records in it are numbered: a user may well say "yes" twice in a prompt."""
    for span in spans:
        if (span.attributes or span.events) and not may_be_genai(span.attributes):
            span = replace(span, attributes={}, events=[])
        yield Entry(span.trace_id, span.span_id, span.start, b"", partial(_same, span))
    repeats: defaultdict[tuple[int, int, bytes], int] = defaultdict(int)
    for trace_id, span_id, event in logs:
        digest = fingerprint(list(event))
        repeats[trace_id, span_id, digest] += 1
        digest += b"%d" % repeats[trace_id, span_id, digest]
        yield Entry(trace_id, span_id, event.time, digest, partial(_same, event))


def _same(item: SpanData | SpanEvent) -> SpanData | SpanEvent:
    return item
