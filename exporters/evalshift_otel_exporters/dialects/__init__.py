"""Spans of any emitter, read into the same records. Each convention is one module, with a `read` function."""

from __future__ import annotations

from contextlib import suppress

from evalshift_otel.model import attributes as names
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import Record, Source
from evalshift_otel_exporters.dialects import (
    calls,
    emitters,
    genai,
    google_adk,
    langfuse,
    langsmith,
    litellm,
    openinference,
    openllmetry,
    own,
    vercel,
)
from evalshift_otel_exporters.dialects.span import SpanData, label
from evalshift_otel_exporters.dialects.values import UNUSABLE

# The GenAI conventions come late: the others add them to their spans, and say more in their own.
_DIALECTS = (
    *(langsmith.read, openinference.read, litellm.read, openllmetry.read, vercel.read),
    *(google_adk.read, langfuse.read, genai.read, calls.read_unknown),
)


def translate(span: SpanData) -> Record:
    """What the span says: a plain `Record` if it is no part of an agent's work."""
    record = own.read(span) or _third_party(span)
    record.trace_id, record.span_id, record.parent_id = span.trace_id, span.span_id, span.parent_id
    record.start, record.end, record.service = span.start, span.end, span.service
    record.emitter = record.emitter or span.scope
    record.weigh()
    fields = span.attributes
    if fields.get(names.KEPT) is True:
        record.kept = True
    named = label(fields, names.CONVERSATION_ID) or label(fields, names.SESSION_ID)
    if record.conversation is None and named and not emitters.continued_response(span):
        record.conversation = Conversation.named(named)
    return record


def _third_party(span: SpanData) -> Record:
    record = None
    # A model call that cannot be read says so itself. Any other such span is only a step left out.
    with suppress(*UNUSABLE):
        for read in _DIALECTS if span.attributes else ():
            if record := read(span):
                break
    record = record or Record()
    record.source = Source.THIRD_PARTY
    return record
