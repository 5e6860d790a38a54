"""Cohere's Chat API, version 2."""

from __future__ import annotations

from collections.abc import Iterable

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import chat, generation, replies
from evalshift_otel.messages.content import blocks_in
from evalshift_otel.messages.transcript import Turn, as_text, offer, prompt_of, reply
from evalshift_otel.model.records import ModelCall

_SHORT_NAMES = {"p": "top_p", "k": "top_k"}


def turn(message: Json) -> Turn:
    """A tool's result may come as documents, which hold text or JSON."""
    content = [
        as_text(part["document"]["data"]) if part.get("type") == "document" else part
        for part in blocks_in(message.get("content"))
    ]
    return chat.turn({**message, "content": content})


def read_request(call: ModelCall, body: Json) -> None:
    call.input = prompt_of(body["messages"], turn)
    tools = body.get("tools") or []
    if body.get("strict_tools"):
        tools = [{**tool, "function": {**tool["function"], "strict": True}} for tool in tools]
    offer(call, tools)
    fields = {_SHORT_NAMES.get(name, name): value for name, value in body.items()}
    form = fields.pop("response_format", None) or {}
    if form.get("type") == "json_object":  # In Ollama's spelling, which is the schema alone.
        fields["format"] = form.get("json_schema") or form.get("schema") or "json"
    generation.read_fields(call, fields, own=("messages", "tools", "strict_tools"))


def read_reply(call: ModelCall, body: Json) -> None:
    reply(call, turn(body["message"]))
    call.response_id = body.get("id")
    usage = (body.get("usage") or {}).get("billed_units")  # Its `tokens` count Cohere's own preamble.
    replies.count_tokens(call, usage, ["input_tokens"], ["output_tokens"])
    replies.check_message(call, {**body["message"], "citations": None})  # They point into the prompt.
    replies.finish(call, body.get("finish_reason"))


def join_stream(events: Iterable[Json]) -> Json:
    body: Json = {}
    content: list[Json] = []
    calls: list[Json] = []
    for event in events:
        kind, delta = event.get("type"), event.get("delta") or {}
        message = delta.get("message") or {}
        if kind == "message-start":
            body["id"] = event.get("id")
        elif kind == "content-start":
            content.append(message["content"])
        elif kind == "content-delta" and "text" in message["content"]:
            content.append({"type": "text", **message["content"]})
        elif kind in ("tool-call-start", "tool-call-delta"):
            calls.append({**message["tool_calls"], "index": event["index"]})
        elif kind == "message-end":
            return {**body, **delta, "message": {"content": content, "tool_calls": chat.joined_calls(calls)}}
    return None
