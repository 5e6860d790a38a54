"""What the Python SDK's console exporters print: one span or log record at a time."""

from __future__ import annotations

from collections.abc import Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects import smolagents
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.decode import Reject, hex_id, text
from evalshift_otel_exporters.intake.entries import Entry, Log, entries_of
from evalshift_otel_exporters.intake.importing.shapes.mending import dropped, nanoseconds


def recognises(document: Json) -> bool:
    keys = document.keys()
    return (
        keys >= {"context", "parent_id"}
        or keys >= {"severity_number", "span_id"}
        or "resource_metrics" in keys
    )


def read(document: Json, reject: Reject) -> Iterator[Entry]:
    if "context" in document:
        return entries_of([_span(document)])
    return entries_of((), _logs(document) if "span_id" in document else ())


def _span(span: Json) -> SpanData:
    attributes, status = {**(span["attributes"] or {})}, span["status"]
    parent_id = hex_id(span["parent_id"]) if span["parent_id"] else 0
    return SpanData(
        trace_id=hex_id(span["context"]["trace_id"]),
        span_id=hex_id(span["context"]["span_id"]),
        parent_id=parent_id,
        is_local_root=not parent_id,
        name=text(span["name"]),
        start=nanoseconds(span["start_time"]),
        end=nanoseconds(span["end_time"]),
        attributes=attributes,
        events=[SpanEvent(text(event["name"]), {**(event["attributes"] or {})}) for event in span["events"]],
        dropped_attributes=dropped(attributes),
        error=text(status.get("description")) if status["status_code"] == "ERROR" else None,
        is_marked_ok=status["status_code"] == "OK",
        scope=_scope(span["name"], attributes),
        service=Service.of(span["resource"]["attributes"]),
    )


def _scope(name: str, attributes: dict[str, Json]) -> str:
    """It is not printed. These are the emitters whose spans would be misread without it."""
    if names.RECORD in attributes:
        return names.SCOPE
    if name in ("litellm_request", "raw_gen_ai_request"):
        return "litellm"
    if names.OPENINFERENCE_KIND in attributes:
        if name.endswith(("Model.generate", "Model.generate_stream")):
            return smolagents.SCOPE
        is_gemini = name.endswith(("GenerateContent", "GenerateContentStream"))
        return f"openinference.instrumentation.{'google_genai' if is_gemini else 'unknown'}"
    if "strands-agents" in (attributes.get(names.SYSTEM), attributes.get(names.PROVIDER)):
        return "strands.unknown"
    if name == "openai.response" or "openai.api.type" in attributes:
        return "opentelemetry.instrumentation.openai"
    return "console"


def _logs(log: Json) -> Iterator[Log]:
    attributes = {**(log["attributes"] or {})}
    name = text(log.get("event_name") or attributes.get("event.name"))
    if name and log["span_id"] and int(log["span_id"], 16):
        if log["body"] is not None:
            attributes["body"] = log["body"]
        time = nanoseconds(log["timestamp"] or log["observed_timestamp"])
        yield hex_id(log["trace_id"]), hex_id(log["span_id"]), SpanEvent(name, attributes, time)
