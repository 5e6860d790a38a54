"""The JSON that Jaeger's UI offers for download."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model.attributes import SERVICE_NAME
from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent
from evalshift_otel_exporters.intake.decode import Reject, count, each, hex_id, text
from evalshift_otel_exporters.intake.entries import Entry, entries_of
from evalshift_otel_exporters.intake.importing.shapes.mending import dropped, with_types

# Tags that stand for fields of the span.
_FIELDS = ("otel.", "span.kind", "internal.span.format", "w3c.tracestate")


def _traces(document: Json) -> Json:
    return document.get("data", [document])


def recognises(document: Json) -> bool:
    traces = _traces(document)
    return isinstance(traces, list) and any(isinstance(t, dict) and "processes" in t for t in traces)


def read(document: Json, reject: Reject) -> Iterator[Entry]:
    for trace in _traces(document):
        services = {
            key: Service.of({**_tags(process.get("tags")), SERVICE_NAME: process["serviceName"]})
            for key, process in trace["processes"].items()
        }
        yield from entries_of(each(trace["spans"], partial(_span, services), reject))


def _span(services: dict[str, Service], span: Json) -> SpanData:
    tags, trace_id, start = _tags(span.get("tags")), hex_id(span["traceID"]), _time(span["startTime"])
    attributes = {key: value for key, value in tags.items() if key != "error" and not key.startswith(_FIELDS)}
    parents = (
        hex_id(link["spanID"])
        for link in span.get("references") or ()
        if link["refType"] == "CHILD_OF" and hex_id(link["traceID"]) == trace_id
    )
    parent_id = next(parents, 0)
    has_failed = tags.get("otel.status_code") == "ERROR" or tags.get("error") in (True, "true")
    return SpanData(
        trace_id=trace_id,
        span_id=hex_id(span["spanID"]),
        parent_id=parent_id,
        is_local_root=not parent_id,
        name=text(span.get("operationName")),
        start=start,
        end=count(start + _time(span["duration"])),
        attributes=with_types(attributes),
        events=[_event(_tags(log["fields"])) for log in span.get("logs") or ()],
        dropped_attributes=count(tags.get("otel.dropped_attributes_count")) or dropped(attributes),
        dropped_events=count(tags.get("otel.dropped_events_count")),
        error=text(tags.get("otel.status_description")) if has_failed else None,
        is_marked_ok=tags.get("otel.status_code") == "OK",
        scope=text(tags.get("otel.scope.name") or tags.get("otel.library.name")),
        service=services.get(span.get("processID"), Service()),
    )


def _time(microseconds: Json) -> int:
    return count(count(microseconds) * 1000)


def _event(fields: dict[str, Json]) -> SpanEvent:
    return SpanEvent(str(fields.pop("event", None) or fields.pop("message", "")), fields)


def _tags(tags: Json) -> dict[str, Json]:
    return {text(tag["key"]): tag.get("value") for tag in tags or ()}
