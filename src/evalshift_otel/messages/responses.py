"""OpenAI's Responses API."""

from __future__ import annotations

from collections.abc import Iterable

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation
from evalshift_otel.messages.chat import pieces
from evalshift_otel.messages.transcript import Piece, Transcript, block, offer, reply
from evalshift_otel.model import reasons
from evalshift_otel.model.records import HeldHistory, ModelCall
from evalshift_otel.model.values import whole

_ENDS = ("response.completed", "response.incomplete")


def read_request(call: ModelCall, body: Json) -> None:
    transcript = Transcript()
    if body.get("instructions"):
        transcript.say("system", [body["instructions"]])
    call.held = HeldHistory(body.get("previous_response_id"), instructions=len(transcript.messages))
    if body.get("conversation") or body.get("prompt"):
        call.mark_incomplete(reasons.HISTORY_LOST)

    items = body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        if kind == "message":
            transcript.say(item["role"], pieces(item.get("content")))
        elif kind == "function_call":
            transcript.request(item.get("call_id"), item["name"], item.get("arguments"))
        elif kind == "function_call_output":
            transcript.answer(item.get("call_id"), pieces(item.get("output")))
        elif kind in ("item_reference", "compaction"):
            call.mark_incomplete(reasons.HISTORY_LOST)
        elif kind != "reasoning":
            transcript.say("assistant", [block(kind)])
    call.model = body.get("model") or call.model
    call.input = transcript.messages
    offer(call, body.get("tools"))
    generation.configure(call, body)


def read_reply(call: ModelCall, body: Json) -> None:
    said: list[Piece] = []
    requests = []
    for item in body["output"]:
        if item["type"] == "message":
            said.extend(pieces(item["content"]))
        elif item["type"] == "function_call":
            requests.append((item.get("call_id"), item["name"], item.get("arguments")))
        elif item["type"] != "reasoning":
            said.append(block(item["type"]))
    reply(call, said, requests)
    if body.get("status") in ("queued", "in_progress"):  # A background response, to be fetched later.
        call.mark_incomplete(reasons.UNREADABLE)
    elif body.get("status") not in (None, "completed"):
        call.mark_incomplete(reasons.REPLY_STOPPED)
    usage = body.get("usage") or {}
    call.response_id = body.get("id")
    call.input_tokens = whole(usage.get("input_tokens"))
    call.output_tokens = whole(usage.get("output_tokens"))


def join_stream(events: Iterable[Json]) -> Json:
    items = []
    for event in events:
        if event.get("type") == "response.output_item.done":
            items.append(event["item"])
        elif event.get("type") in _ENDS:
            return {**event["response"], "output": event["response"].get("output") or items}
    return None
