"""A model call in a convention that no other module reads. It is refused, so that it is not lost unseen."""

from __future__ import annotations

from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Record
from evalshift_otel_exporters.dialects import calls
from evalshift_otel_exporters.dialects.fields import label
from evalshift_otel_exporters.dialects.span import SpanData


def read(span: SpanData) -> Record | None:
    fields = span.attributes
    # Embeddings and rerankers name a model too, but make no tokens.
    has_answered = label(fields, *calls.MODEL) and label(fields, *calls.OUTPUT_TOKENS) not in ("", "0")
    is_mlflows = label(fields, "mlflow.spanType").strip('"') in ("LLM", "CHAT_MODEL")
    return calls.model_call(span, _refuse) if has_answered or is_mlflows else None


def _refuse(call: ModelCall, span: SpanData) -> None:
    raise Refused(reasons.UNREADABLE)
