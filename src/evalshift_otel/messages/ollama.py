"""Ollama's own chat API, which streams one line of JSON at a time."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import chat, generation, replies
from evalshift_otel.messages.transcript import Turn, block, offer, prompt_of, reply
from evalshift_otel.model.records import ModelCall


def turn(message: Json) -> Turn:
    said, name = message.get("content"), message.get("tool_name") or message.get("name")
    content = [said or "", block("image")] if message.get("images") else said
    return chat.turn({**message, "role": message["role"].lower(), "content": content, "name": name})


def read_request(call: ModelCall, body: Json) -> None:
    messages = body["messages"]
    # LiteLLM sends the ids of results, but not those of calls. Without either, their order pairs them.
    if not any(asked.get("id") for message in messages for asked in message.get("tool_calls") or ()):
        messages = [{**message, "tool_call_id": None} for message in messages]
    call.input = prompt_of(messages, turn)
    offer(call, body.get("tools"))
    fields = {**body, **(body.get("options") or {})}
    generation.read_fields(call, fields, own=("messages", "tools", "options"))


def read_reply(call: ModelCall, body: Json) -> None:
    reply(call, chat.turn(body["message"]))
    replies.count_tokens(call, body, ["prompt_eval_count"], ["eval_count"])
    replies.check_message(call, body["message"])
    replies.finish(call, body.get("done_reason"))


def join_stream(events: list[Json]) -> Json:
    if not events or not events[-1]["done"]:
        return None
    parts = [event.get("message") or {} for event in events]
    message = {name: value for part in parts for name, value in part.items() if value}
    message["content"] = "".join(part.get("content") or "" for part in parts)
    message["tool_calls"] = [call for part in parts for call in part.get("tool_calls") or ()]
    return {**events[-1], "message": message}
