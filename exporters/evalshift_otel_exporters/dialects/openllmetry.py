"""OpenLLMetry: its workflow, tool and guardrail spans, and model calls with flattened messages.

Its newer model calls follow the GenAI conventions, and are left to that dialect.
"""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import parts
from evalshift_otel.messages.transcript import Transcript
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, ModelCall, Record, Role, ToolRun
from evalshift_otel_exporters.dialects import calls, chat_shape, emitters, steps
from evalshift_otel_exporters.dialects.fields import (
    Attributes,
    failure_of,
    first,
    indexed,
    label,
    looks_cut,
    loose,
    structure,
)
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.dialects.tools import tool_run

_NAME = "traceloop.entity.name"
_PROMPT, _COMPLETION = "gen_ai.prompt.", "gen_ai.completion."


def read(span: SpanData) -> Record | None:
    fields = span.attributes
    kind = label(fields, names.TRACELOOP_KIND)
    if kind == "tool":
        return _tool(span)
    if kind in ("agent", "workflow"):
        is_agent = kind == "agent" or label(fields, names.OPERATION) == names.INVOKE_AGENT
        name = emitters.agent_name(label(fields, _NAME, names.AGENT_NAME))
        return Agent(role=Role.AGENT if is_agent else Role.FLOW, name=name, failure=failure_of(span))
    if outcome := label(fields, "gen_ai.guardrail.status"):
        name = label(fields, "gen_ai.guardrail.name") or span.name
        return steps.guardrail(span, name, outcome, label(fields, "gen_ai.guardrail.error.message"))
    return calls.model_call(span, _read_call) if _is_flattened_call(span) else None


def _is_flattened_call(span: SpanData) -> bool:
    fields = span.attributes
    request_type = label(fields, names.TRACELOOP_REQUEST_TYPE, names.OPERATION)
    if names.INPUT_MESSAGES in fields or request_type not in ("chat", "completion", ""):
        return False
    if f"{_PROMPT}0.content" in fields or f"{_PROMPT}0.role" in fields:
        return True
    if span.dropped_attributes and any(key.startswith((_PROMPT, _COMPLETION)) for key in fields):
        return True
    return names.TRACELOOP_REQUEST_TYPE in fields and not span.events  # With content off.


def _read_call(call: ModelCall, span: SpanData) -> None:
    fields = span.attributes
    if span.dropped_attributes:
        raise Refused(reasons.ATTRIBUTES_EVICTED)
    prompt, replies = indexed(fields, _PROMPT), indexed(fields, _COMPLETION)
    if any(looks_cut(value, fields) for item in (*prompt, *replies) for value in item.values()):
        raise Refused(reasons.TRUNCATED)
    transcript = Transcript()
    parts.read_messages(transcript, [_message({"role": "user", **item}) for item in prompt])
    call.input = transcript.messages
    if replies:
        calls.answer(call, [_message(item) for item in replies])
        calls.finish(call, [replies[0].get("finish_reason")], streamed=bool(fields.get("llm.is_streaming")))
    else:
        calls.no_reply(call)
    calls.configure(call, fields)
    tools = [
        {**tool, "parameters": structure(first(tool, "parameters", "input_schema")), "input_schema": None}
        for tool in indexed(fields, "llm.request.functions.")
    ]
    calls.offer(call, span, tools or None)
    if emitters.may_hide_history(span) and all(message["role"] != "assistant" for message in call.input):
        call.mark_incomplete(reasons.HISTORY_UNKNOWN)


def _message(item: Attributes) -> Json:
    message = chat_shape.as_message({"content": "", **item, "tool_calls": indexed(item, "tool_calls.")})
    content = loose(item.get("content")) if item.get("role") != "tool" else None
    # Content that was a list of blocks is recorded as its JSON.
    if content and isinstance(content, list) and all(isinstance(b, dict) and "type" in b for b in content):
        requests = [part for part in message["parts"] if part["type"] == "tool_call"]
        unlisted = [block for block in content if not (requests and block["type"] == "tool_use")]
        message["parts"] = [*map(_part, unlisted), *requests]
    return message


def _part(block: Json) -> Json:
    if block["type"] == "tool_use":
        return {**block, "type": "tool_call", "arguments": block["input"]}
    if block["type"] == "tool_result":
        result = {"id": block["tool_use_id"], "response": block.get("content", "")}
        return {**block, "type": "tool_call_response", **result}
    return block


def _tool(span: SpanData) -> ToolRun:
    fields = span.attributes
    given, result = loose(fields.get("traceloop.entity.input")), fields.get("traceloop.entity.output")
    arguments = None
    if isinstance(given, dict) and "input_str" in given:  # LangChain's callback, with all its arguments.
        output = loose(result)
        arguments, result = given.get("inputs"), output.get("output") if isinstance(output, dict) else None
    elif isinstance(given, dict) and given.get("args") == []:  # Positional arguments have no names.
        arguments = given.get("kwargs")
    return tool_run(
        span,
        name=label(fields, names.TOOL_NAME, _NAME),
        call_id=label(fields, names.TOOL_CALL_ID),
        arguments=arguments,
        result=result,
    )
