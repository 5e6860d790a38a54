"""OpenInference. The wire bodies are read where a span holds them, and else its flattened messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import any_format, generation
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import Turn, prompt_of
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, ModelCall, Record, Retrieval, Role
from evalshift_otel.model.values import snapshot
from evalshift_otel_exporters.dialects import bodies, calls, emitters, steps
from evalshift_otel_exporters.dialects.span import Attributes, SpanData, failure_of, first, indexed, label
from evalshift_otel_exporters.dialects.values import is_placeholder, looks_cut, loose, structure

_INPUT, _OUTPUT = "input.value", "output.value"
_PROMPT, _REPLY = "llm.input_messages.", "llm.output_messages."
_OF_A_CALL = re.compile(r"llm\.(input_messages|output_messages|tools|token_count)\.")
# What a response repeats of its request, each with the value that it has if the request did not set it.
_ECHOED = {
    **dict.fromkeys(["model", "instructions", "tools", "max_output_tokens", "max_tool_calls"]),
    **dict.fromkeys(["previous_response_id", "conversation", "prompt", "reasoning"]),
    "text": {"format": {"type": "text"}, "verbosity": "medium"},
    "temperature": 1,
    "top_p": 1,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
}
_MEDIA_MARKS = re.compile(
    r'"(?:inline_data|file_data)": ?\{|"type": ?"(?:file|document|media|video|(?:input_)?audio|input_file)"'
)
_SMOLAGENTS_ROLES = {"tool-call": "assistant", "tool-response": "user"}
_PRINTED_FINISH_REASON = re.compile(r"(?:finish_reason=|'stopReason': )'(\w+)'")


def read(span: SpanData) -> Record | None:
    fields = span.attributes
    kind = label(fields, names.OPENINFERENCE_KIND).upper()
    # The attribute limit may have taken the kind too.
    if kind == "LLM" or (not kind and span.dropped_attributes and any(map(_OF_A_CALL.match, fields))):
        return calls.model_call(span, _read_call, may_lack_attributes=True)
    if kind in ("AGENT", "CHAIN"):
        return _agent(span, kind)
    if kind == "TOOL":
        if "tool.name" not in fields and span.name.startswith("handoff"):  # OpenAI Agents: two agents' names.
            return None
        return steps.tool_run(span, steps.keywords(fields.get(_INPUT)), fields.get(_OUTPUT))
    if kind == "RETRIEVER":
        return _retrieval(span)
    if kind == "GUARDRAIL":
        return steps.guardrail_with_output(span, loose(fields.get(_OUTPUT)))
    return None


def _agent(span: SpanData, kind: str) -> Agent:
    if kind == "CHAIN" and (span.error or "").startswith("Guardrail tripwire triggered"):
        # OpenAI Agents marks only this step, so it must stand for the agent: the reply was never given.
        return Agent(failure=failure_of(span))
    name = label(span.attributes, "agent.name") or span.name.removesuffix(".run")
    # LangChain's emitter takes whatever is called "agent" for one, as LangGraph's model step is.
    role = Role.AGENT if kind == "AGENT" and name != "agent" else Role.FLOW
    return steps.chain(span, role, is_whole=emitters.is_outermost_chain(span), name=name)


def _read_call(call: ModelCall, span: SpanData) -> None:
    fields = span.attributes
    (request, request_cut), (reply, reply_cut) = _body(fields, "input"), _body(fields, "output")
    with suppress(*MALFORMED):
        sent = _whole_request(request, reply)
        if "model" in sent and (reply or call.failure or _OUTPUT not in fields):
            bodies.read(call, sent, reply)
            return
    call.flaws, call.unknown_fields = frozenset(), ()
    call.held = call.tools = call.requested = None
    if span.dropped_attributes:
        raise Refused(reasons.ATTRIBUTES_EVICTED)
    if request and isinstance(reply, dict) and "generations" in reply and not indexed(fields, _PROMPT):
        # Langfuse keeps only LangChain's own messages.
        [messages], settings = request["messages"], structure(fields["llm.invocation_parameters"])
        bodies.read_langchain(call, messages, settings, reply["generations"][0][0])
        return
    limit = request_cut or reply_cut
    if limit and span.name.lower() == "response":
        # In the Responses API only the bodies have the ids that history hangs on, and all built-in tools.
        raise Refused(reasons.TRUNCATED)
    if limit or not (request and reply):  # A whole body is longer than any text in it, so none was cut.
        texts = (v for key, v in fields.items() if key.startswith((_PROMPT, _REPLY)) and isinstance(v, str))
        if limit in map(len, texts) if limit else looks_cut(span, *texts):
            raise Refused(reasons.TRUNCATED)
    _read_flattened(call, span, request, reply)
    # The flattened messages leave files out, and a file is the likeliest thing to take a body past a limit.
    sent = first(request, "messages", "contents") if isinstance(request, dict) else None
    if _MEDIA_MARKS.search(fields[_INPUT]) if request_cut else any_format.holds_media(sent):
        call.mark_incomplete(reasons.NON_TEXT)


def _body(fields: Attributes, side: str) -> tuple[Json, int | None]:
    """The JSON of the `input` or `output`, or else the length at which it was cut."""
    text = fields.get(f"{side}.value")
    try:
        return structure(text), None
    except Refused as error:
        is_cut = error.reason is reasons.TRUNCATED and fields.get(f"{side}.mime_type") != "text/plain"
        return None, len(text) if is_cut and isinstance(text, str) else None


def _whole_request(request: Json, reply: Json) -> Json:
    if isinstance(request, (list, str)) and reply["object"] == "response":
        # OpenAI Agents records only the input items. The response repeats the rest of the request.
        setup = {key: reply[key] for key, default in _ECHOED.items() if reply.get(key, default) != default}
        return {**setup, "input": request}
    return request


def _read_flattened(call: ModelCall, span: SpanData, request: Json, reply: Json) -> None:
    fields = span.attributes
    turns, is_smolagents = map(_turn, indexed(fields, _PROMPT)), span.scope == emitters.SMOLAGENTS
    call.input = prompt_of(_as_smolagents_sends(turns) if is_smolagents else turns)
    if not call.input and fields.get(_INPUT) and not is_placeholder(fields[_INPUT]):
        were_hidden = isinstance(request, dict) and first(request, "messages", "contents")
        raise Refused(reasons.NO_CONTENT if were_hidden else reasons.UNREADABLE)

    settings = structure(fields.get("llm.invocation_parameters")) or {}
    finish = fields.get("llm.finish_reason")
    if is_smolagents and call.input:
        settings = _smolagents_settings(structure(fields[_INPUT])) | settings
        # The finish reason is only in the provider's reply, as Python prints that.
        finish = reply and (found := _PRINTED_FINISH_REASON.search(str(reply.get("raw")))) and found[1]
    if answers := [_turn(item) for item in indexed(fields, _REPLY)]:
        calls.answer(call, answers, choices=settings.get("n"))
    call.model = label(settings, "model", "model_name") or call.model
    listed = [tool["tool.json_schema"] for tool in indexed(fields, "llm.tools.")]
    if (definitions := settings.get("tools") or settings.get("functions") or listed) or settings:
        calls.offer(call, definitions or None, lists_tools=emitters.lists_tools(span))
    elif isinstance(request, dict) and request.keys() == {"model", "contents"}:  # Gemini's, with no config.
        calls.offer(call, [])
    generation.configure(call, settings)
    calls.finish(call, finish, streamed=emitters.left_open(span))


def _as_smolagents_sends(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Its spans have a model's arguments. Calls and results then become text, and neighbours one message."""
    for role, group in groupby(turns, key=lambda turn: _SMOLAGENTS_ROLES.get(turn.role) or turn.role):
        yield Turn(role, [piece for turn in group for piece in turn.said])


def _smolagents_settings(arguments: Json) -> Json:
    """Those that a model adds to its own."""
    return {
        "stop": arguments.get("stop_sequences"),
        "response_format": arguments.get("response_format"),
        "tool_choice": "required" if arguments.get("tools_to_call_from") else None,
    }


def _turn(item: Attributes) -> Turn:
    content: Any = [
        {"type": part.get("message_content.type", "text"), "text": part.get("message_content.text")}
        for part in indexed(item, "message.contents.")
        if part.get("message_content.type") != "tool_use"
    ]
    requests = [
        {
            "id": request.get("tool_call.id"),
            "name": request["tool_call.function.name"],
            "arguments": request.get("tool_call.function.arguments"),
        }
        for request in indexed(item, "message.tool_calls.")
    ]
    if name := item.get("message.function_call_name"):
        requests.append({"name": name, "arguments": item.get("message.function_call_arguments_json")})
    call_id = item.get("message.tool_call_id")
    return any_format.turn(
        {
            "role": "tool" if call_id else item.get("message.role"),
            "content": content or item.get("message.content", ""),
            "tool_calls": requests,
            "tool_call_id": call_id,
            "name": item.get("message.name"),
        }
    )


def _retrieval(span: SpanData) -> Retrieval:
    documents = [
        {
            key.removeprefix("document."): loose(value) if key == "document.metadata" else snapshot(value)
            for key, value in item.items()
        }
        for item in indexed(span.attributes, "retrieval.documents.")
    ]
    return steps.retrieval(span.name, label(span.attributes, _INPUT), documents)
