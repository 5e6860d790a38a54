"""Spans that were tracked live, so that something is known beside them."""

from __future__ import annotations

from opentelemetry.sdk.trace import ReadableSpan

from evalshift_otel.model.records import Record, Source
from evalshift_otel_exporters.dialects import translate
from evalshift_otel_exporters.dialects.span import SpanData


def whole_record(span: ReadableSpan, known: Record) -> Record:
    """Of one of our spans all is `known`. Of a third party's only the place is, and the span has the rest."""
    if known.source is not Source.THIRD_PARTY:
        return known
    record = translate(SpanData.of(span))
    record.parent_id, record.draw, record.redact = known.parent_id, known.draw, known.redact
    record.origin = known.origin
    record.kept = record.kept if known.kept is None else known.kept
    record.conversation = known.conversation or record.conversation
    record.mark_incomplete(*known.flaws)
    record.end = record.end or known.end
    return record
