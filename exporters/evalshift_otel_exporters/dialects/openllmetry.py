"""OpenLLMetry: its workflow, tool and guardrail spans, and model calls with flattened messages.

Its newer model calls follow the GenAI conventions, and are left to that dialect.
"""

from __future__ import annotations

from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import any_format
from evalshift_otel.messages.transcript import Turn, prompt_of
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, ModelCall, Record, Role, ToolRun
from evalshift_otel_exporters.dialects import calls, emitters, steps
from evalshift_otel_exporters.dialects.span import Attributes, SpanData, failure_of, first, indexed, label
from evalshift_otel_exporters.dialects.values import looks_cut, loose, structure

_PROMPT, _COMPLETION = "gen_ai.prompt.", "gen_ai.completion."


def read(span: SpanData) -> Record | None:
    fields = span.attributes
    kind = label(fields, names.TRACELOOP_KIND)
    if kind == "tool":
        return _tool(span)
    if kind in ("agent", "workflow"):
        is_agent = kind == "agent" or label(fields, names.OPERATION) == names.INVOKE_AGENT
        name = emitters.agent_name(label(fields, "traceloop.entity.name", names.AGENT_NAME))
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
    prompt, replies = indexed(fields, _PROMPT), indexed(fields, _COMPLETION)
    if looks_cut(span, *(value for item in (*prompt, *replies) for value in item.values())):
        raise Refused(reasons.TRUNCATED)
    call.input = prompt_of(_turn({"role": "user", **item}) for item in prompt)
    if replies:
        calls.answer(call, [_turn(item) for item in replies])
    tools = [
        {**tool, "parameters": structure(first(tool, "parameters", "input_schema")), "input_schema": None}
        for tool in indexed(fields, "llm.request.functions.")
    ]
    calls.offer(call, tools or None, lists_tools=emitters.lists_tools(span))
    calls.configure(call, fields)
    ending = replies and replies[0].get("finish_reason")
    calls.finish(call, ending, streamed=bool(fields.get("llm.is_streaming")))
    if emitters.may_hide_history(span):
        calls.doubt_history(call)
    if not emitters.shows_output_format(span):
        calls.doubt_json_answer(call)


def _turn(item: Attributes) -> Turn:
    message = {"content": "", **item, "tool_calls": indexed(item, "tool_calls.")}
    content = loose(item.get("content")) if item.get("role") != "tool" else None
    # Content that was a list of blocks is recorded as its JSON.
    if content and isinstance(content, list) and all(isinstance(b, dict) and "type" in b for b in content):
        message["content"] = content
    return any_format.turn(message)


def _tool(span: SpanData) -> ToolRun:
    fields = span.attributes
    given, result = loose(fields.get("traceloop.entity.input")), fields.get("traceloop.entity.output")
    arguments = None
    if isinstance(given, dict) and "input_str" in given:  # LangChain's callback, with all its arguments.
        output = loose(result)
        arguments, result = given.get("inputs"), output.get("output") if isinstance(output, dict) else None
    elif isinstance(given, dict) and "args" in given:
        arguments = steps.keywords(given)
    return steps.tool_run(span, arguments, result)
