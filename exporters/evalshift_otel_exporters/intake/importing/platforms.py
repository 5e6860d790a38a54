"""What LLM platforms let their users download, turned back into the spans that a dialect reads."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.messages import anthropic, chat, converse
from evalshift_otel.messages.transcript import as_text
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import Service
from evalshift_otel_exporters.dialects.emitters import AGENT_FRAMEWORK
from evalshift_otel_exporters.dialects.genai import INSTRUCTIONS
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent, first
from evalshift_otel_exporters.dialects.values import loose
from evalshift_otel_exporters.intake.decode import Reject, each, text
from evalshift_otel_exporters.intake.entries import ENDING, Entry, LogRecord, identified
from evalshift_otel_exporters.intake.importing import shapes
from evalshift_otel_exporters.intake.importing.shapes import exported_span, id_of, nanoseconds

_LANGFUSE_SDK = "langfuse-sdk"
_LANGFUSE_FIELDS = {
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
    r"ai\.(prompt$|prompt\.messages|toolCall\.args)|gen_ai\.(input\.|prompt)|input\.value"
    r"|gcp\.vertex\.agent\.llm_request|llm\.(input_messages|\w+\.(messages|contents)$)"
)
_EVENTS = "the span's events"  # Their key in moved content.
# Attributes that were JSON text, and that a platform may have parsed.
_JSON_TEXTS = ("metadata", "parameters", "json_schema", "put.value", "arguments")


def is_langfuse(document: Json) -> bool:
    """A trace with its observations, or one observation."""
    listed = document.get("observations", [document])
    return isinstance(listed, list) and any(
        isinstance(o, dict) and o.keys() >= {"startTime", "type"} for o in listed
    )


def read_langfuse(document: Json, reject: Reject) -> Iterator[Entry]:
    listed = ((item, document.get("trace", document)) for item in document.get("observations", [document]))
    by_id = {span.span_id: span for span in each(listed, _observation, reject)}
    for span in by_id.values():
        # Microsoft's Agent Framework may show the instructions on the agent's span alone.
        if span.scope == AGENT_FRAMEWORK and (parent := by_id.get(span.parent_id)):
            inherited = _present({INSTRUCTIONS: parent.attributes.get(INSTRUCTIONS)})
            span.attributes = {**inherited, **span.attributes}
        yield span


def _observation(observation: Json, trace: Json) -> SpanData:
    metadata = _object(observation.get("metadata"))
    kept = _object(metadata.pop("attributes", None))
    attributes = shapes.with_types({key: as_text(v) if isinstance(v, dict) else v for key, v in kept.items()})
    scope = text(_object(metadata.pop("scope", None)).get("name", _LANGFUSE_SDK))
    service = Service.of(_object(metadata.pop("resourceAttributes", None)))
    moved = {} if any(map(_INPUTS.match, attributes)) else _moved_content(observation, attributes)
    if scope == _LANGFUSE_SDK or moved is None:
        attributes, scope = _as_the_sdk_sends(observation, metadata, kept), _LANGFUSE_SDK
    else:
        attributes = _present(moved) | attributes
    if trace.get("sessionId"):
        attributes.setdefault(names.SESSION_ID, trace["sessionId"])
    trace_id = observation.get("traceId") or trace["id"]
    return exported_span(
        (trace_id, observation["id"], observation.get("parentObservationId")),
        observation.get("name"),
        attributes,
        (observation.get("level"), observation.get("statusMessage")),
        start=nanoseconds(observation["startTime"]),
        end=nanoseconds(observation.get("endTime") or observation["startTime"]),
        events=attributes.pop(_EVENTS, []),
        scope=scope,
        service=service,
    )


def _moved_content(observation: Json, kept: dict[str, Json]) -> dict[str, Json] | None:
    """The attributes that Langfuse moved to `input` and `output`. None if their convention is not known."""
    given, made = loose(observation.get("input")), loose(observation.get("output"))

    def under(*keys: str) -> dict[str, Json]:
        return {
            key: as_text(value) for key, value in zip(keys, (given, made), strict=False) if value is not None
        }

    if observation["type"] == "TOOL" and names.TOOL_NAME in kept:
        return {names.OPERATION: names.EXECUTE_TOOL, **under(names.TOOL_ARGUMENTS, names.TOOL_RESULT)}
    if kept.get("ai.operationId") == "ai.toolCall":
        return under("ai.toolCall.args", "ai.toolCall.result")
    if "ai.operationId" in kept and names.OPERATION not in kept:
        return under("ai.prompt.messages") | _vercels_reply(made, observation.get("output"))
    if observation.get("name") == "call_llm":
        return under("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response")
    if names.OPENINFERENCE_KIND in kept and _all_have(given, "message"):
        return _flattened({"llm.input_messages": given, "llm.output_messages": made})
    if names.OPENINFERENCE_KIND in kept:
        return under("input.value", "output.value")
    if names.TRACELOOP_KIND in kept:
        return under("traceloop.entity.input", "traceloop.entity.output")
    if names.OPERATION not in kept and names.TRACELOOP_REQUEST_TYPE not in kept:
        return None
    request: Json = given if isinstance(given, dict) else {"messages": given}
    tools, given = {names.TOOL_DEFINITIONS: request.get("tools")}, request.get("messages")
    if not _all_have(given, "role") or any("parts" in message for message in given):
        return tools | under(names.INPUT_MESSAGES, names.OUTPUT_MESSAGES)
    if names.TRACELOOP_REQUEST_TYPE in kept:
        return _flattened({"gen_ai.prompt": given, "gen_ai.completion": made})
    choices = made if isinstance(made, list) else [made] if made else []
    events = [SpanEvent(f"gen_ai.{message['role']}.message", message) for message in given]
    events += [SpanEvent("gen_ai.choice", c if isinstance(c, dict) else {"message": c}) for c in choices]
    return tools | {_EVENTS: events}


def _vercels_reply(made: Json, stored: Json) -> dict[str, Json]:
    """Langfuse keeps the text, the tool calls, or a message with both."""
    if isinstance(made, dict) and made.keys() == {"role", "content", "tool_calls"}:
        return {"ai.response.text": made["content"], "ai.response.toolCalls": made["tool_calls"]}
    if _all_have(made, "toolCallId"):
        return {"ai.response.toolCalls": made}
    return {} if made is None else {"ai.response.text": made if isinstance(made, str) else as_text(stored)}


def _as_the_sdk_sends(observation: Json, metadata: dict[str, Json], kept: dict[str, Json]) -> dict[str, Json]:
    kind = "agent" if names.AGENT_NAME in kept else observation["type"].lower()
    fields = {name: observation.get(key) for key, name in _LANGFUSE_FIELDS.items()}
    fields |= {"type": kind, **{f"metadata.{key}": value for key, value in metadata.items()}}
    return {f"langfuse.observation.{name}": as_text(value) for name, value in _present(fields).items()}


def read_langsmith(run: Json, reject: Reject) -> Iterator[Entry]:
    """A run becomes the span that LangSmith's OpenTelemetry mode makes of it. Its end may come separately."""
    extra = run.get("extra") or {}
    settings = {**(extra.get("metadata") or {}), **_present(extra.get("invocation_params") or {})}
    attributes = _present(
        {
            "langsmith.span.kind": run.get("run_type"),
            "gen_ai.prompt": run.get("inputs") and as_text(run["inputs"]),
            "gen_ai.completion": run.get("outputs") and as_text(run["outputs"]),
            names.REQUEST_MODEL: first(settings, "ls_model_name", "model"),
            names.TOOL_DEFINITIONS: settings.get("tools") and as_text(settings.pop("tools")),
            names.TOOL_CALL_ID: extra.get("tool_call_id") or settings.get("tool_call_id"),
            **{f"langsmith.metadata.{name}": value for name, value in settings.items()},
        }
    )
    run_id, parent = run.get("id") or run["run_id"], run.get("parent_run_id")
    trace_id = run["trace_id"] if parent else run.get("trace_id") or run_id
    end, error = nanoseconds(run.get("end_time") or run.get("start_time") or 0), text(run.get("error"))
    if run.get("operation") == "patch" or "start_time" not in run:
        ending = SpanEvent(ENDING, {**attributes, "error": error or None}, end)
        yield from identified([LogRecord(id_of(trace_id, 32), id_of(run_id, 16), ending)])
        return
    ids, start = (trace_id, run_id, parent), nanoseconds(run["start_time"])
    span = exported_span(ids, run.get("name"), attributes, (error and "ERROR", error), start=start, end=end)
    yield replace(span, scope="langsmith", dropped_attributes=0)  # No SDK's limit applies to a run.
    for child in run.get("child_runs") or ():
        yield from read_langsmith(child, reject)


def is_phoenix(document: Json) -> bool:
    """A span as its API and its client give it, or a row of the client's data frame."""
    return "span_kind" in document and ("context" in document or "context.span_id" in document)


def read_phoenix(span: Json, reject: Reject) -> Iterator[Entry]:
    fields = _flattened({key: value for key, value in span.items() if key != "events"})
    attributes = {
        key.removeprefix("attributes."): v for key, v in fields.items() if key.startswith("attributes.")
    }
    if span["span_kind"] != "UNKNOWN":
        attributes.setdefault(names.OPENINFERENCE_KIND, span["span_kind"])
    as_printed = {
        "context": {"trace_id": fields["context.trace_id"], "span_id": fields["context.span_id"]},
        "status": {"status_code": span["status_code"], "description": span.get("status_message")},
        "resource": {"attributes": {}},
    }
    yield shapes.console_span({**span, **as_printed, "attributes": attributes}, id_of)


def is_bedrock(document: Json) -> bool:
    """A record of the invocation log, as it is in S3, or as the message of an event in CloudWatch."""
    return "ModelInvocationLog" in str(document.get("schemaType") or document.get("message"))


def read_bedrock(document: Json, reject: Reject) -> Iterator[Entry]:
    """Each call is a trace of one span, with the request and the reply as OpenInference records them."""
    log = document if "schemaType" in document else parse(document["message"])
    sent, received = log.get("input") or {}, log.get("output") or {}
    request, reply = sent.get("inputBodyJson"), _unstreamed(received.get("outputBodyJson"))
    messages = request.get("messages") or () if request else ()
    if not (messages or received.get("outputTokenCount")):  # An embedding, or an image.
        return
    # Times are whole seconds. Within one, a round with a longer prompt is the later.
    start = nanoseconds(log["timestamp"]) + 1000 * len(messages)
    attributes = {
        names.OPENINFERENCE_KIND: "LLM",
        "llm.provider": "aws.bedrock",
        "llm.model_name": log["modelId"],
        "input.value": request and as_text({**request, "model": log["modelId"]}),
        "output.value": reply and as_text(reply),
    }
    ids, error = (log["requestId"], log["requestId"], None), text(log.get("errorCode"))
    yield exported_span(ids, "", _present(attributes), (error and "ERROR", error), start=start, end=start)


def _unstreamed(reply: Json) -> Json:
    """The log has a stream as the list of its events. None if they stop short of the end."""
    events = reply if isinstance(reply, list) else [reply] if reply else []
    if _all_have(events, "type"):
        return events[0] if "content" in events[0] else anthropic.join_stream(events)
    if not isinstance(reply, list):
        return reply
    if _all_have(events, "choices"):
        return chat.join_stream(events)
    return converse.join_stream(events)


def _flattened(value: dict[str, Json], prefix: str = "") -> dict[str, Json]:
    """Nested objects, and lists of objects, as attributes with dotted keys."""
    flat: dict[str, Json] = {}
    for key, item in _present(value).items():
        name = f"{prefix}{key}"
        if isinstance(item, list) and any(isinstance(each, dict) for each in item):
            flat |= _flattened({str(index): each for index, each in enumerate(item)}, f"{name}.")
        elif isinstance(item, dict):
            flat |= {name: as_text(item)} if name.endswith(_JSON_TEXTS) else _flattened(item, f"{name}.")
        else:
            flat[name] = item
    return flat


def _present(fields: dict[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value not in (None, {})}


def _all_have(items: Json, key: str) -> bool:
    return bool(items) and isinstance(items, list) and all(isinstance(i, dict) and key in i for i in items)


def _object(value: Json) -> dict[str, Json]:
    return value if isinstance(value := loose(value), dict) else {}
