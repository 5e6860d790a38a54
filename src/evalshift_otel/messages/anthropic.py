"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation
from evalshift_otel.messages.transcript import Piece, Transcript, block, offer, reply
from evalshift_otel.model import reasons
from evalshift_otel.model.records import HeldHistory, ModelCall
from evalshift_otel.model.values import whole

_NOT_SAID = ("thinking", "redacted_thinking", "tool_use", "tool_result")
_WHOLE = (None, "end_turn", "tool_use", "stop_sequence")
_INPUT_TOKENS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def _blocks(content: Json) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _said(content: Json) -> Iterator[Piece]:
    for part in _blocks(content):
        if part["type"] == "text":
            yield part["text"]
        elif part["type"] not in _NOT_SAID:
            yield block(part["type"])


def _requests(content: Json) -> list[tuple[Json, Json, Json]]:
    return [
        (part.get("id"), part["name"], part.get("input"))
        for part in _blocks(content)
        if part["type"] == "tool_use"
    ]


def read_request(call: ModelCall, body: Json) -> None:
    transcript = Transcript()
    if body.get("system"):
        transcript.say("system", _said(body["system"]))
    for message in body["messages"]:
        content = message["content"]
        results = [part for part in _blocks(content) if part["type"] == "tool_result"]
        for part in results:
            transcript.answer(
                part["tool_use_id"], _said(part.get("content")), failed=bool(part.get("is_error"))
            )
        if (said := list(_said(content))) or not results:
            transcript.say(message["role"], said)
        for request in _requests(content):
            transcript.request(*request)
    call.model = body.get("model") or call.model
    call.input = transcript.messages
    offer(call, body.get("tools"))
    generation.configure(call, body)
    if body.get("thread"):
        call.held = HeldHistory(body["thread"].get("previous_message_id"), keeps_setup=True)
    if body.get("mcp_servers"):
        call.mark_incomplete(reasons.BUILT_IN_TOOL)


def read_reply(call: ModelCall, body: Json) -> None:
    reply(call, _said(body["content"]), _requests(body["content"]))
    # The stop reason "refusal" is a classifier cutting in, not the model's own words.
    if body.get("stop_reason") not in _WHOLE:
        call.mark_incomplete(reasons.REPLY_STOPPED)
    usage = body.get("usage") or {}
    call.response_id = body.get("id")
    call.input_tokens = sum(whole(usage.get(key)) for key in _INPUT_TOKENS)
    call.output_tokens = whole(usage.get("output_tokens"))


def join_stream(events: Iterable[Json]) -> Json:
    body: Json = {"usage": {}}
    blocks: dict[int, Json] = {}
    parts: dict[int, list[str]] = {}
    for event in events:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            parts[event["index"]].append(delta.get("text") or delta.get("partial_json") or "")
        elif kind == "content_block_start":
            blocks[event["index"]], parts[event["index"]] = event["content_block"], []
        elif kind == "message_start":
            body = {**event["message"], "usage": event["message"].get("usage") or {}}
        elif kind == "message_delta":
            body["stop_reason"] = event["delta"].get("stop_reason")
            body["usage"].update({key: n for key, n in (event.get("usage") or {}).items() if n is not None})
        elif kind == "error":
            return None
    for index, part in blocks.items():
        streamed = "".join(parts[index])
        if part["type"] == "text":
            part["text"] = part.get("text", "") + streamed
        elif streamed:
            part["input"] = streamed
    return {**body, "content": list(blocks.values())} if body.get("stop_reason") else None
