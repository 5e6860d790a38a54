"""What LLM platforms let their users download, turned back into the spans that a dialect reads."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from functools import partial

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects.span import SpanData, loose
from evalshift_otel_exporters.intake.decode import Reject, each, text
from evalshift_otel_exporters.intake.entries import Entry
from evalshift_otel_exporters.intake.importing.shapes import exported_span, nanoseconds, with_types

_SDK = "langfuse-sdk"
_FIELDS = {
    "input": "input",
    "output": "output",
    "level": "level",
    "statusMessage": "status_message",
    "model": "model.name",
    "modelParameters": "model.parameters",
    "usageDetails": "usage_details",
    "costDetails": "cost_details",
    "completionStartTime": "completion_start_time",
}
# Where other emitters put what a step was given. Langfuse may have kept these, or taken them out.
_INPUTS = re.compile(
    r"ai\.(prompt|toolCall\.args)|gen_ai\.(input\.|prompt)|input\.value|gcp\.vertex\.agent\.llm_request"
    r"|llm\.(input_messages|\w+\.(messages|contents)$)"
)


def is_langfuse(document: Json) -> bool:
    listed = document.get("observations")
    return isinstance(listed, list) and any(isinstance(o, dict) and "startTime" in o for o in listed)


def read_langfuse(document: Json, reject: Reject) -> Iterator[Entry]:
    return each(document["observations"], partial(_span, document.get("trace", document)), reject)


def _span(trace: Json, observation: Json) -> SpanData:
    metadata = _object(observation.get("metadata"))
    original = with_types(_object(metadata.pop("attributes", None)))
    scope = _object(metadata.pop("scope", None))
    service = Service.of(_object(metadata.pop("resourceAttributes", None)))
    if scope.get("name", _SDK) != _SDK and any(map(_INPUTS.match, original)):
        attributes, emitter = original, text(scope["name"])
    else:
        attributes, emitter = _as_the_sdk_sends(observation, metadata), _SDK
    if trace.get("sessionId"):
        attributes.setdefault(names.SESSION_ID, trace["sessionId"])
    parent, has_failed = observation.get("parentObservationId"), observation.get("level") == "ERROR"
    return exported_span(
        trace_id=_id(observation.get("traceId") or trace["id"], 32),
        span_id=_id(observation["id"], 16),
        parent_id=_id(parent, 16) if parent else 0,
        name=text(observation.get("name")),
        start=nanoseconds(observation["startTime"]),
        end=nanoseconds(observation.get("endTime") or observation["startTime"]),
        attributes=attributes,
        error=text(observation.get("statusMessage")) if has_failed else None,
        scope=emitter,
        service=service,
    )


def _as_the_sdk_sends(observation: Json, metadata: dict[str, Json]) -> dict[str, Json]:
    fields = {name: observation.get(key) for key, name in _FIELDS.items()}
    fields |= {f"metadata.{key}": value for key, value in metadata.items()}
    fields["type"] = observation["type"].lower()
    return {
        f"langfuse.observation.{name}": value if isinstance(value, str) else encode(value).decode()
        for name, value in fields.items()
        if value not in (None, {})
    }


def _object(value: Json) -> dict[str, Json]:
    return value if isinstance(value := loose(value), dict) else {}


def _id(given: str, digits: int) -> int:
    """The SDKs from before OpenTelemetry took any text for an id."""
    if not re.fullmatch(f"[0-9a-fA-F]{{{digits}}}", given):
        given = hashlib.sha256(given.encode()).hexdigest()[:digits]
    return int(given, 16)
