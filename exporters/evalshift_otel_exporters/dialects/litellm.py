"""LiteLLM's `otel` callback, which makes two spans of a call. Assembly merges them.

The outer one has the messages and the reply. Unless the call was streamed, the inner one has the fields of
the provider's request and reply, all under one prefix and as Python prints them.
"""

from __future__ import annotations

import ast

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import any_format, chat
from evalshift_otel.messages.transcript import Turn, prompt_of
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Record
from evalshift_otel.model.values import snapshot
from evalshift_otel_exporters.dialects import bodies, calls
from evalshift_otel_exporters.dialects.span import SpanData, indexed, label
from evalshift_otel_exporters.dialects.values import structure

_CHATS = ("completion", "acompletion")
_OTHER_CALLS = ("responses", "aresponses", "anthropic_messages", "text_completion", "atext_completion")
_PROMPTS, _REPLIES = {"messages", "contents"}, {"choices", "content", "candidates"}


def read(span: SpanData) -> Record | None:
    fields = span.attributes
    if span.scope == "litellm" and span.name == "raw_gen_ai_request":
        shown = {key.rpartition(".")[2] for key in fields}
        return calls.model_call(span, _read_bodies) if shown & _PROMPTS and shown & _REPLIES else Record()
    if span.scope != "litellm" and "litellm.call_id" not in fields:
        return None
    kind = label(fields, names.TRACELOOP_REQUEST_TYPE)
    return calls.model_call(span, _read_summary) if kind in (*_CHATS, *_OTHER_CALLS) else None


def _read_summary(call: ModelCall, span: SpanData) -> None:
    fields = span.attributes
    # Inside a span of the application's, every call writes over that one's attributes.
    if span.scope != "litellm" or fields[names.TRACELOOP_REQUEST_TYPE] not in _CHATS:
        raise Refused(reasons.UNREADABLE)
    call.input = prompt_of(map(_turn, structure(fields.get(names.INPUT_MESSAGES)) or ()))
    if call.provider not in ("openai", "azure"):  # LiteLLM made it up, so no other observer has it.
        call.response_id = None
    answers = structure(fields.get(names.OUTPUT_MESSAGES)) or ()
    if answers:
        requests = [
            (None, item["function_call.name"], item.get("function_call.arguments"))
            for item in indexed(fields, "gen_ai.completion.")
        ]
        if requests and len(answers) > 1:  # Those of all choices have the same keys.
            raise Refused(reasons.UNREADABLE)
        calls.answer(call, [_turn(answers[0])._replace(requests=requests)])
    calls.offer(call, indexed(fields, "llm.request.functions."))
    calls.configure(call, fields)
    calls.finish(call, answers and answers[0].get("finish_reason"))
    if fields.get("litellm.cache_hit"):
        call.mark_incomplete(reasons.CACHED_REPLY)
    if call.provider == "bedrock" or fields.get("llm.is_streaming") == "True":  # No inner span tells.
        calls.doubt_json_answer(call)


def _turn(message: Json) -> Turn:
    requests = chat.requests_in({"tool_calls": message.get("tool_calls")})
    return any_format.turn(message)._replace(requests=requests)


def _read_bodies(call: ModelCall, span: SpanData) -> None:
    body = {}
    for key, value in span.attributes.items():
        if key.startswith("llm."):
            _, call.provider, name = key.split(".", 2)
            body[name] = _literal(value)
    bodies.read(call, bodies.as_sent(body), body)
    call.unknown_fields = ()  # They cannot be told from the reply's.


def _literal(value: Json) -> Json:
    """Raises `Refused` for a list or dict that was cut, and `ValueError` for one that holds objects."""
    if not (isinstance(value, str) and value.startswith(("[{'", "{'", "['", "[]", "{}"))):
        return None if value == "" else snapshot(value)
    try:
        return snapshot(ast.literal_eval(value))
    except (SyntaxError, MemoryError):
        raise Refused(reasons.UNREADABLE if value.endswith(("]", "}")) else reasons.TRUNCATED) from None
