"""Spans of any emitter, read into the same records. Each convention is one module, with a `read` function."""

from __future__ import annotations

from evalshift_otel import attributes as names
from evalshift_otel.conversations import Conversation
from evalshift_otel.records import Record, Source
from evalshift_otel_exporters.dialects import own
from evalshift_otel_exporters.dialects.span import SpanData


def translate(span: SpanData) -> Record:
    """What the span says: a plain `Record` if it is no part of an agent's work."""
    record = own.read(span) or Record(source=Source.THIRD_PARTY)
    record.trace_id, record.span_id, record.parent_id = span.trace_id, span.span_id, span.parent_id
    record.start, record.end, record.service = span.start, span.end, span.service
    record.emitter = record.emitter or span.scope
    record.size = sum(len(value) for value in span.attributes.values() if isinstance(value, str))
    if record.conversation is None and (named := names.conversation_id(span.attributes)):
        record.conversation = Conversation.named(named)
    return record
