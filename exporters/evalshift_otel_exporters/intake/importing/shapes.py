"""The shapes in which OpenTelemetry's spans are saved: OTLP, Jaeger's download, and console output."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects import emitters
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake import decode
from evalshift_otel_exporters.intake.decode import Malformed, Reject, count, each, text
from evalshift_otel_exporters.intake.entries import Entry, identified

_SIGNALS = frozenset({"resourceSpans", "resourceLogs", "resourceMetrics", "resourceProfiles", "batches"})
_TEMPO_LIMIT = 2048  # Its default `max_attribute_bytes`.
# Jaeger's tags that stand for fields of the span.
_JAEGER_FIELDS = ("otel.", "span.kind", "internal.span.format", "w3c.tracestate")
_SDK_ATTRIBUTES = 128
_NOT_TEXT = re.compile(
    r"(finish_reasons|stop_sequences|is_streaming|cache_hit|truncated|compacted)$|^ai\.prompt\.tools$"
    r"|^llm\.(token_count|cost)\.|^(gen_)?ai\.(usage|settings|cost)\.|^gen_ai\.request\.(?!model)"
)
_TIME = SchemaValidator(core_schema.datetime_schema())  # A `TypeAdapter` would load pydantic's plugins.
_EPOCH = datetime.fromtimestamp(0, timezone.utc)


def nanoseconds(moment: str | float) -> int:
    """From ISO 8601, which without a zone is UTC, or from epoch seconds or milliseconds."""
    try:
        time = _TIME.validate_python(moment)
    except ValueError:
        raise Malformed("a time is missing, or not in ISO 8601") from None
    since = time.replace(tzinfo=time.tzinfo or timezone.utc) - _EPOCH
    return count(since // timedelta(microseconds=1) * 1000)


def with_types(attributes: Mapping[str, Json]) -> dict[str, Json]:
    """With the lists, numbers and booleans back that a backend stored as JSON text."""
    typed = dict(attributes)
    for key, value in attributes.items():
        if isinstance(value, str) and _NOT_TEXT.search(key):
            with suppress(ValueError):
                typed[key] = parse(value)
    return typed


def id_of(given: str, digits: int) -> int:
    """Outside OpenTelemetry, any text may be an id."""
    is_hex = re.fullmatch(f"[0-9a-fA-F]{{{digits}}}", given)
    return int(given if is_hex else hashlib.sha256(given.encode()).hexdigest()[:digits], 16)


def _hex_id(given: str, digits: int) -> int:
    """Outside OTLP, an id of OpenTelemetry's may have `0x` before it, or lack its leading zeros."""
    if not 0 < (number := int(given, 16)) < 16**digits:
        raise Malformed("an id is out of range")
    return number


def exported_span(
    ids: tuple[str, str, str | None],
    name: Json,
    attributes: Mapping[str, Json],
    status: tuple[Json, Json],
    read_id: Callable[[str, int], int] = id_of,
    **fields: Any,
) -> SpanData:
    """A span from outside OTLP, which tells neither where its parent is nor what its SDK dropped.

    `ids` are the trace's, the span's and the parent's, and `status` is a code such as "OK" with its text.
    """
    (trace_id, span_id, parent_id), (code, description) = ids, status
    span = SpanData(
        trace_id=read_id(trace_id, 32),
        span_id=read_id(span_id, 16),
        parent_id=read_id(parent_id, 16) if parent_id else 0,
        is_local_root=not parent_id,
        name=text(name),
        attributes=attributes,
        error=text(description) if code == "ERROR" else None,
        is_marked_ok=code == "OK",
        **fields,
    )
    # A span that is just as full as the SDKs allow must have lost some attributes.
    span.dropped_attributes = span.dropped_attributes or int(len(attributes) == _SDK_ATTRIBUTES)
    return span


def _otlp_request(document: Json) -> Json:
    """The APIs of Tempo and Jaeger wrap it."""
    return document.get("trace") or document.get("result") or document


def is_otlp(document: Json) -> bool:
    request = _otlp_request(document)
    return isinstance(request, dict) and (not request or not _SIGNALS.isdisjoint(request))


def read_otlp(document: Json, reject: Reject) -> Iterator[Entry]:
    request = _otlp_request(document)
    if "batches" in request:
        request = {"resourceSpans": list(map(_modern, request["batches"]))}
    if document.get("status") == "PARTIAL":
        reject(Malformed("Tempo returned only a part of this trace"))
    spans = decode.read_spans(request, reject)
    yield from map(_with_tempos_limit, spans) if "batches" in document or "trace" in document else spans
    yield from decode.read_logs(request, reject) if "resourceLogs" in request else ()


def _modern(batch: Json) -> Json:
    """Grafana's download still has the names from before OTLP 1.0."""
    old = batch.get("instrumentationLibrarySpans") or ()
    return {"scopeSpans": [{"scope": each.get("instrumentationLibrary"), **each} for each in old], **batch}


def _with_tempos_limit(span: SpanData) -> SpanData:
    """Tempo cuts by bytes, perhaps inside a character, and dialects tell a cut by the count of characters."""
    for value in span.attributes.values():
        if isinstance(value, str) and len(value) <= _TEMPO_LIMIT:
            whole = value.rstrip("\ufffd")
            short = _TEMPO_LIMIT - len(whole.encode(errors="replace"))
            if short == 0 or (whole != value and 0 < short < 4):
                span.length_limit = len(value)
    return span


def read_jaeger(trace: Json, reject: Reject) -> Iterator[Entry]:
    services = {
        key: Service.of({**_tags(process.get("tags")), names.SERVICE_NAME: process["serviceName"]})
        for key, process in trace["processes"].items()
    }
    return each(((span, services) for span in trace["spans"]), _jaeger_span, reject)


def _jaeger_span(span: Json, services: dict[str, Service]) -> SpanData:
    tags, start = _tags(span.get("tags")), count(span["startTime"])  # Its times are microseconds.
    attributes = {k: value for k, value in tags.items() if k != "error" and not k.startswith(_JAEGER_FIELDS)}
    links = (link for link in span.get("references") or () if link["traceID"] == span["traceID"])
    parent_id = next((link["spanID"] for link in links if link["refType"] == "CHILD_OF"), None)
    code = "ERROR" if tags.get("error") in (True, "true") else tags.get("otel.status_code")
    return exported_span(
        (span["traceID"], span["spanID"], parent_id),
        span.get("operationName"),
        with_types(attributes),
        (code, tags.get("otel.status_description")),
        _hex_id,
        start=count(1000 * start),
        end=count(1000 * (start + count(span["duration"]))),
        events=[_jaeger_event(_tags(log["fields"])) for log in span.get("logs") or ()],
        dropped_attributes=count(tags.get("otel.dropped_attributes_count")),
        dropped_events=count(tags.get("otel.dropped_events_count")),
        scope=text(tags.get("otel.scope.name") or tags.get("otel.library.name")),
        service=services.get(span.get("processID"), Service()),
    )


def _jaeger_event(fields: dict[str, Json]) -> SpanEvent:
    return SpanEvent(str(fields.pop("event", None) or fields.pop("message", "")), fields)


def _tags(tags: Json) -> dict[str, Json]:
    return {text(tag["key"]): tag.get("value") for tag in tags or ()}


def is_console(document: Json) -> bool:
    """The Python SDK's console exporters print one span, log record or set of metrics at a time."""
    kinds = {"context", "parent_id"}, {"severity_number", "span_id"}, {"resource_metrics"}
    return any(document.keys() >= keys for keys in kinds)


def read_console(document: Json, reject: Reject) -> Iterable[Entry]:
    if "context" in document:
        return [console_span(document)]
    if not int(document.get("span_id") or "0", 16):
        return []
    time = nanoseconds(document["timestamp"] or document["observed_timestamp"])
    event = SpanEvent(text(document.get("event_name")), {**(document["attributes"] or {})}, time)
    ids = _hex_id(document["trace_id"], 32), _hex_id(document["span_id"], 16)
    return identified(filter(None, [decode.log_record(*ids, event, document["body"])]))


def console_span(span: Json, read_id: Callable[[str, int], int] = _hex_id) -> SpanData:
    attributes, events = {**(span["attributes"] or {})}, span.get("events") or ()
    return exported_span(
        (span["context"]["trace_id"], span["context"]["span_id"], span.get("parent_id")),
        span["name"],
        attributes,
        (span["status"]["status_code"], span["status"].get("description")),
        read_id,
        start=nanoseconds(span["start_time"]),
        end=nanoseconds(span["end_time"]),
        events=[SpanEvent(text(event["name"]), {**(event.get("attributes") or {})}) for event in events],
        scope=_guessed_scope(span["name"], attributes),
        service=Service.of(span["resource"]["attributes"]),
    )


def _guessed_scope(name: str, attributes: dict[str, Json]) -> str:
    """For a shape that has no scope. These are the emitters whose spans would be misread without it."""
    if names.RECORD in attributes:
        return names.SCOPE
    if name in ("litellm_request", "raw_gen_ai_request"):
        return "litellm"
    if names.OPENINFERENCE_KIND in attributes:
        if name.endswith(("Model.generate", "Model.generate_stream")):
            return emitters.SMOLAGENTS
        if name == "LangGraph" or str(attributes.get("input.value")).startswith('{"messages": [['):
            return "openinference.instrumentation.langchain"
        is_gemini = name.endswith(("GenerateContent", "GenerateContentStream"))
        return f"openinference.instrumentation.{'google_genai' if is_gemini else 'unknown'}"
    if "strands-agents" in (attributes.get(names.SYSTEM), attributes.get(names.PROVIDER)):
        return "strands.unknown"
    if name == "openai.response" or "openai.api.type" in attributes:
        return "opentelemetry.instrumentation.openai"
    return "console"
