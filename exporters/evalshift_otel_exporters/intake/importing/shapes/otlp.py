"""An OTLP request, bare or as the APIs of Tempo and Jaeger wrap it."""

from __future__ import annotations

from collections.abc import Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake.decode import Malformed, Reject, read_logs, read_spans
from evalshift_otel_exporters.intake.entries import Entry, entries_of

_SIGNALS = frozenset({"resourceSpans", "resourceLogs", "resourceMetrics", "resourceProfiles", "batches"})
_TEMPO_LIMIT = 2048  # Its default `max_attribute_bytes`.


def _request(document: Json) -> Json:
    return document.get("trace") or document.get("result") or document


def recognises(document: Json) -> bool:
    request = _request(document)
    return isinstance(request, dict) and (not request or not _SIGNALS.isdisjoint(request))


def read(document: Json, reject: Reject) -> Iterator[Entry]:
    request = _request(document)
    if "batches" in request:
        request = {"resourceSpans": list(map(_modern, request["batches"]))}
    if document.get("status") == "PARTIAL":
        reject(Malformed("Tempo returned only a part of this trace"))
    spans = read_spans(request, reject)
    is_tempos = "batches" in document or "trace" in document
    logs = read_logs(request, reject) if "resourceLogs" in request else ()
    return entries_of(map(_with_limit, spans) if is_tempos else spans, logs)


def _modern(batch: Json) -> Json:
    """Grafana's download still has the names from before OTLP 1.0."""
    old = batch.get("instrumentationLibrarySpans") or ()
    return {"scopeSpans": [{"scope": each.get("instrumentationLibrary"), **each} for each in old], **batch}


def _with_limit(span: SpanData) -> SpanData:
    """Tempo cuts by bytes, perhaps inside a character, and dialects tell a cut by the count of characters."""
    for value in span.attributes.values():
        if isinstance(value, str) and len(value) <= _TEMPO_LIMIT:
            whole = value.rstrip("\ufffd")
            short = _TEMPO_LIMIT - len(whole.encode(errors="replace"))
            if short == 0 or (whole != value and 0 < short < 4):
                span.length_limit = len(value)
    return span
