"""Reads an OTLP export request, in JSON or protobuf. Unknown fields are ignored, as the protocol demands."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent, may_be_genai
from evalshift_otel_exporters.intake.entries import LogRecord, identified

T = TypeVar("T")

MALFORMED = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)
# Two bits of `flags`: whether it is known if the parent is remote, and whether it is.
_LOCAL_PARENT, _REMOTE_PARENT = 0x100, 0x300
SPANS = "resourceSpans", "scopeSpans", "spans"
LOGS = "resourceLogs", "scopeLogs", "logRecords"
_METRICS = "resourceMetrics", "scopeMetrics", "metrics"
_OK, _ERROR = (1, "STATUS_CODE_OK"), (2, "STATUS_CODE_ERROR")


class Malformed(ValueError):
    """The text says what is wrong, and quotes nothing from the request."""


Reject = Callable[[Malformed], None]


def read_spans(document: Json, reject: Reject) -> Iterator[SpanData]:
    """Raises `Malformed` if the request is malformed. A single malformed span goes to `reject`."""
    return each(_items(document, *SPANS), _span, reject)


def read_logs(document: Json, reject: Reject) -> Iterator[LogRecord]:
    """The log records that are named events of some span. Errors are as for `read_spans`."""
    return identified(each(_items(document, *LOGS), _log, reject))


def missing_key(holder: Json, keys: tuple[str, ...]) -> str | None:
    """In a request that is not malformed: the first of the nested `keys` that has others in its place."""
    key, inner = keys[0], keys[1:]
    if key not in holder:
        return key if holder.keys() - {"resource", "scope", "schemaUrl"} else None
    return next(filter(None, (missing_key(item, inner) for item in _list(holder[key]) if inner)), None)


def each(items: Iterable[tuple[Json, ...]], read: Callable[..., T | None], reject: Reject) -> Iterator[T]:
    """One malformed span or log record costs no other."""
    for item in items:
        try:
            if (found := read(*item)) is not None:
                yield found
        except Malformed as error:
            reject(error)
        except MALFORMED:
            reject(Malformed("a span or log record lacks a field, or has one of the wrong type"))


def _items(document: Json, resources: str, scopes: str, items: str) -> Iterator[tuple[Json, str, Service]]:
    try:
        for resource in _list(document.get(resources)):
            service = Service.of(_attributes((resource.get("resource") or {}).get("attributes")))
            for scope in _list(resource.get(scopes)):
                name = text((scope.get("scope") or {}).get("name"))
                for item in _list(scope.get(items)):
                    yield item, name, service
    except MALFORMED:
        raise Malformed(f"it is not an object with {resources}, {scopes} and {items}") from None


def _span(span: Json, scope: str, service: Service) -> SpanData:
    trace_id, span_id, parent_id = _id(span, "traceId", 16), _id(span, "spanId"), _id(span, "parentSpanId")
    if not (trace_id and span_id):
        raise Malformed("a span has no traceId or no spanId")
    status, whereabouts = span.get("status") or {}, count(span.get("flags")) & _REMOTE_PARENT
    pairs = span.get("attributes") or ()
    is_genai = may_be_genai((pair.get("key") or "") if type(pair) is dict else pair.key for pair in pairs)
    events = _list(span.get("events")) if is_genai else ()
    return SpanData(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=parent_id,
        is_local_root=not parent_id or whereabouts == _REMOTE_PARENT,
        has_local_parent=bool(parent_id) and whereabouts == _LOCAL_PARENT,
        name=text(span.get("name")),
        start=count(span.get("startTimeUnixNano")),
        end=count(span.get("endTimeUnixNano")),
        attributes=_attributes(pairs) if is_genai else {},
        events=[SpanEvent(text(event.get("name")), _attributes(event.get("attributes"))) for event in events],
        dropped_attributes=count(span.get("droppedAttributesCount")),
        dropped_events=count(span.get("droppedEventsCount")),
        error=text(status.get("message")) if status.get("code") in _ERROR else None,
        is_marked_ok=status.get("code") in _OK,
        scope=scope,
        service=service,
    )


def _log(log: Json, scope: str, service: Service) -> LogRecord | None:
    time = count(log.get("timeUnixNano")) or count(log.get("observedTimeUnixNano"))
    event = SpanEvent(text(log.get("eventName")), _attributes(log.get("attributes")), time)
    return log_record(_id(log, "traceId", 16), _id(log, "spanId"), event, _value(log.get("body")))


def log_record(trace_id: int, span_id: int, event: SpanEvent, body: Json) -> LogRecord | None:
    """None unless the record is a named event of some span."""
    name = event.name or text(event.attributes.get("event.name"))
    attributes = event.attributes if body is None else {**event.attributes, "body": body}
    is_event = trace_id and span_id and name
    return LogRecord(trace_id, span_id, SpanEvent(name, attributes, event.time)) if is_event else None


def _id(item: Json, key: str, size: int = 8) -> int:
    """OTLP/JSON spells an id in hex, and protobuf's own JSON in base64. Their lengths tell them apart."""
    given = item.get(key) or ""
    try:
        raw = bytes.fromhex(given) if len(given) == 2 * size else base64.b64decode(given, validate=True)
    except ValueError:
        raw = b""
    if given and len(raw) != size:
        raise Malformed(f"a {key} is not {2 * size} hex digits")
    return int.from_bytes(raw, "big")


def count(value: Json) -> int:
    number = int(value or 0)
    if not 0 <= number < 2**63:
        raise Malformed("a time or count is out of range")
    return number


def text(value: Json) -> str:
    return "" if value is None else str.__str__(value)


def _list(value: Json) -> list[Json]:
    return [] if value is None else list.copy(value)


def _attributes(pairs: Json) -> dict[str, Any]:
    """Nearly all values are text, so that is tried first."""
    if type(pairs) is not list:  # They are still in protobuf, or there are none.
        return {p.key: p.value.string_value or _value(from_protobuf(p.value)) for p in pairs or ()}
    return {
        str(pair.get("key", "")): (value := pair.get("value") or {}).get("stringValue") or _value(value)
        for pair in pairs
    }


def _value(value: Json) -> Json:
    for kind, held in (value or {}).items():
        if held is not None and kind in _VALUES:
            return _VALUES[kind](held)
    return None


_VALUES: dict[str, Callable[[Json], Json]] = {
    "stringValue": str.__str__,
    "bytesValue": str.__str__,  # Left in base64, as the GenAI conventions spell bytes in JSON.
    "boolValue": bool,
    "intValue": int,
    "doubleValue": float,
    "arrayValue": lambda array: [_value(item) for item in _list(array.get("values"))],
    "kvlistValue": lambda pairs: _attributes(pairs.get("values")),
}


def from_protobuf(value: Any) -> Json:
    """As protobuf's own `MessageToDict`, but far quicker. Attributes are left until they are needed."""
    if isinstance(value, (str, int, float)):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if not hasattr(value, "ListFields"):
        return list(map(from_protobuf, value))
    return {
        field.camelcase_name: item if field.name == "attributes" else from_protobuf(item)
        for field, item in value.ListFields()
    }


def from_any_signal(data: bytes) -> Json:
    """A file does not say which signal it holds, and one often parses as another. These fields do not."""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    for kind, keys, fields in (
        (TracesData, SPANS, {"startTimeUnixNano"}),
        (LogsData, LOGS, {"timeUnixNano", "observedTimeUnixNano"}),
        (MetricsData, _METRICS, {"gauge", "sum", "histogram", "exponentialHistogram", "summary"}),
    ):
        with suppress(DecodeError):
            request = from_protobuf(kind.FromString(data))
            if any(item.keys() & fields for item, _, _ in _items(request, *keys)):
                return request
    raise Malformed("this is no OTLP message in protobuf")
