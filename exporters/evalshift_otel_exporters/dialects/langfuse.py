"""Langfuse's SDK: its wrapper of OpenAI's client, its LangChain handler, and observations made by hand."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import any_format, generation
from evalshift_otel.messages.transcript import Turn, prompt_of
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Record, Role
from evalshift_otel.model.toolsets import NO_TOOLS
from evalshift_otel.model.values import amount, whole
from evalshift_otel_exporters.dialects import bodies, calls, steps
from evalshift_otel_exporters.dialects.span import SpanData, first, label, prefixed
from evalshift_otel_exporters.dialects.values import looks_cut, loose, structure

_PREFIX = "langfuse.observation."
# The wrapper records these whether or not they were set, so they also tell its spans from others.
_UNSET = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}


def read(span: SpanData) -> Record | None:
    if f"{_PREFIX}type" not in span.attributes or names.INPUT_MESSAGES in span.attributes:
        return None
    fields = prefixed(span.attributes, _PREFIX)
    kind, given, result = label(fields, "type").lower(), fields.get("input"), fields.get("output")
    if kind == "generation" and fields.keys() & {"model.name", "model.parameters", "usage_details"}:
        return calls.model_call(span, _read_call)
    if kind == "tool":
        call_id = str(loose(fields.get("metadata.tool_call_id")) or "")
        return steps.tool_run(span, steps.keywords(given), result, call_id=call_id)
    if kind == "retriever":
        return steps.retrieval(span.name, label(fields, "input"), loose(result))
    if kind == "guardrail":
        return steps.guardrail_with_output(span, loose(result))
    if kind not in ("agent", "chain", "span", "generation"):  # Users wrap whole runs in a generation, too.
        return Record()
    is_agent = kind == "agent" and "metadata.langgraph_node" not in fields
    is_whole = span.is_local_root or bool(span.attributes.get("langfuse.internal.is_app_root"))
    return steps.chain(span, Role.AGENT if is_agent else Role.FLOW, is_whole=is_whole)


def _read_call(call: ModelCall, span: SpanData) -> None:
    fields = prefixed(span.attributes, _PREFIX)
    metadata = {name: loose(value) for name, value in prefixed(fields, "metadata.").items()}
    usage, cost = structure(fields.get("usage_details")) or {}, structure(fields.get("cost_details")) or {}
    call.input_tokens = whole(first(usage, "input", "input_tokens", "prompt_tokens"))
    call.output_tokens = whole(first(usage, "output", "output_tokens", "completion_tokens"))
    call.cost_usd = amount(cost.get("total"))
    given, answer = _value(fields.get("input"), span), _value(fields.get("output"), span)
    if not given:
        raise Refused(reasons.NO_CONTENT)
    settings = structure(fields.get("model.parameters")) or {}
    if "ls_model_type" in metadata:
        call.provider = label(metadata, "ls_provider")
        if isinstance(given, dict):  # The handler for JavaScript, if it records tools.
            given, settings = given["messages"], settings | given
        listed = [message["content"] for message in given if _is_definition(message)]
        messages = [_with_its_role(message) for message in given if not _is_definition(message)]
        bodies.read_langchain(call, messages, {"tools": listed, **settings}, answer and {"message": answer})
        if call.tools is NO_TOOLS and span.service.language in ("nodejs", "webjs"):
            call.tools = None  # Many versions list none.
        calls.doubt_json_answer(call)
    else:
        _read_client_call(call, given, answer, settings, {**metadata, **fields})
    if call.requested == [] and not call.output:  # With no finish reason, the only sign of a refusal.
        call.mark_incomplete(reasons.REPLY_STOPPED)


def _value(text: Json, span: SpanData) -> Json:
    """Text is recorded as it is, and all else as JSON."""
    if looks_cut(span, text) and loose(text) == text:
        raise Refused(reasons.TRUNCATED)
    return structure(text) if str(text).startswith(('{"', '[{"')) else text


def _is_definition(message: Json) -> bool:
    """The LangChain handler appends each tool on offer to the prompt, as a message."""
    return (
        message["role"] == "tool" and "tool_call_id" not in message and isinstance(message["content"], dict)
    )


def _with_its_role(message: Json) -> Json:
    """The handler for JavaScript gives a tool's result the tool's name for a role."""
    is_result = message["role"] not in ("system", "developer", "user", "assistant", "tool", "function")
    return {**message, "role": "tool", "name": message["role"]} if is_result else message


def _read_client_call(call: ModelCall, given: Json, answer: Json, settings: Json, details: Json) -> None:
    is_wrapped = settings.keys() >= _UNSET.keys()
    if is_wrapped:
        settings = {k: v for k, v in settings.items() if v not in (_UNSET.get(k), "Infinity")}
    # In a download the tools may be among the metadata too.
    noted = {name: details[name] for name in ("response_format", "text_format", "tools") if name in details}
    request = bodies.as_sent(settings | noted | (given if isinstance(given, dict) else {"input": given}))
    items = answer if answer and isinstance(answer, list) else [answer]
    if is_wrapped and all(isinstance(item, dict) and item.keys() >= {"id", "type"} for item in items):
        is_whole = all(item.get("status") in (None, "completed") for item in items)
        bodies.read(call, request, {"output": items, "status": "completed" if is_whole else "incomplete"})
        calls.doubt_history(call)
        calls.doubt_json_answer(call)
        return
    call.input = prompt_of(map(any_format.turn, first(request, "messages", "input")))
    if all(isinstance(item, dict) and item.get("role") == "assistant" for item in items):
        calls.answer(call, list(map(any_format.turn, items)), choices=request.get("n"))
    elif isinstance(answer, str) or (answer and is_wrapped):  # A stream's text, which may be JSON.
        calls.answer(call, [Turn("assistant", [details["output"]])])
    elif answer:
        raise Refused(reasons.UNREADABLE)
    # By hand, tools may have been left out.
    if (listed := first(request, "tools", "functions")) is not None or is_wrapped:
        calls.offer(call, listed)
    generation.configure(call, request)
    streamed = is_wrapped and "completion_start_time" in details
    calls.finish(call, details.get("finish_reason"), streamed=streamed)
    if not is_wrapped:
        calls.doubt_json_answer(call)
