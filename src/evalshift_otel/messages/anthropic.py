"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Iterable

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation, replies
from evalshift_otel.messages.content import blocks_in, pieces
from evalshift_otel.messages.transcript import Result, Turn, offer, prompt_of, reply
from evalshift_otel.model.records import HeldHistory, ModelCall

TOOL_BLOCKS = ("tool_use", "tool_result")
_GUARDRAIL = ("amazon-bedrock-guardrailAction", "INTERVENED")  # Its words come as if the model had said them.
_INPUT_TOKENS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def turn(message: Json) -> Turn:
    blocks = blocks_in(message["content"])
    return Turn(
        message.get("role") or "assistant",
        list(pieces(blocks, besides=TOOL_BLOCKS)),
        [(part.get("id"), part["name"], part.get("input")) for part in blocks if part["type"] == "tool_use"],
        [_result(part) for part in blocks if part["type"] == "tool_result"],
    )


def _result(part: Json) -> Result:
    failed = bool(part.get("is_error")) or part.get("status") == "failed"
    return Result(part["tool_use_id"], list(pieces(part.get("content"))), failed=failed)


def _shown(messages: list[Json]) -> list[Json]:
    """A system message may be for one user turn. After that it is still sent, but no longer shown."""
    last = max((n for n, message in enumerate(messages) if message["role"] == "user"), default=0)
    return [m for n, m in enumerate(messages) if n > last or m.get("clear_at") != "next_user_message"]


def read_request(call: ModelCall, body: Json) -> None:
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    call.model = str(body.get("model") or call.model)
    call.input = prompt_of([*system, *_shown(body["messages"])], turn)
    offer(call, body.get("tools"))
    generation.read_fields(call, body, own=("system", "messages", "tools", "thread"))
    if body.get("thread"):
        call.held = HeldHistory(body["thread"].get("previous_message_id"), keeps_setup=True)


def read_reply(call: ModelCall, body: Json) -> None:
    reply(call, turn(body))
    call.response_id = body.get("id")
    replies.count_tokens(call, body.get("usage"), _INPUT_TOKENS, ["output_tokens"])
    replies.check_details(call, body)
    replies.finish(call, "guardrail_intervened" if _GUARDRAIL in body.items() else body.get("stop_reason"))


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
            body = {**body, **event["message"], "usage": event["message"].get("usage") or {}}
        elif kind == "message_delta":
            body["stop_reason"] = event["delta"].get("stop_reason")
            body["context_management"] = event.get("context_management") or body.get("context_management")
            body["usage"].update({key: n for key, n in (event.get("usage") or {}).items() if n is not None})
        if _GUARDRAIL in event.items():
            body.update([_GUARDRAIL])
    for index, part in blocks.items():
        streamed = "".join(parts[index])
        if part["type"] == "text":
            part["text"] = part.get("text", "") + streamed
        elif streamed:
            part["input"] = streamed
    return {**body, "content": list(blocks.values())} if body.get("stop_reason") else None
