"""OpenAI's Responses API."""

from __future__ import annotations

from collections.abc import Iterable

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation, replies
from evalshift_otel.messages.content import pieces, without_commentary
from evalshift_otel.messages.transcript import Result, Turn, block, offer, prompt_of, reply
from evalshift_otel.model import reasons
from evalshift_otel.model.records import HeldHistory, ModelCall
from evalshift_otel.model.toolsets import NO_TOOLS, read_toolset

_ENDS = ("response.completed", "response.incomplete")
_HELD = ("item_reference", "compaction")


def _kind(item: Json) -> Json:
    return item.get("type") or ("message" if "role" in item else "item_reference")


def turn(item: Json) -> Turn:
    kind = _kind(item)
    if kind == "message":
        return Turn(item.get("role") or "assistant", list(pieces(item.get("content"))))
    if kind in ("function_call", "custom_tool_call"):
        arguments = item.get("arguments", item.get("input"))
        return Turn("assistant", requests=[(item.get("call_id"), item["name"], arguments)])
    if kind in ("function_call_output", "custom_tool_call_output"):
        return Turn("tool", results=[Result(item.get("call_id"), list(pieces(item.get("output"))))])
    return Turn("assistant", [block(kind)])


def read_request(call: ModelCall, body: Json) -> None:
    system = [Turn("system", [body["instructions"]])] if body.get("instructions") else []
    items = body.get("input") or []
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    if any(_kind(item) in _HELD for item in items):
        call.mark_incomplete(reasons.HISTORY_LOST)
    call.held = HeldHistory(body.get("previous_response_id"), instructions=len(system))
    call.model = str(body.get("model") or call.model)
    call.input = prompt_of([*system, *(turn(i) for i in items if _kind(i) not in ("reasoning", *_HELD))])
    offer(call, body.get("tools"))
    generation.read_fields(call, body, own=("instructions", "input", "tools", "previous_response_id"))


def read_reply(call: ModelCall, body: Json) -> None:
    items = without_commentary([item for item in body["output"] if item["type"] != "reasoning"])
    reply(call, *map(turn, items))
    _take_strict_tools(call, body.get("tools"))
    call.response_id = body.get("id")
    replies.count_tokens(call, body.get("usage"), ["input_tokens"], ["output_tokens"])
    if body.get("status") in ("queued", "in_progress"):  # A background response, to be fetched later.
        call.mark_incomplete(reasons.UNREADABLE)
    elif items and all(item.get("phase") == "commentary" for item in items):  # It never got to its answer.
        call.mark_incomplete(reasons.REPLY_STOPPED)
    replies.finish(call, body.get("status"), (body.get("incomplete_details") or {}).get("reason"))


def _take_strict_tools(call: ModelCall, echoed: Json) -> None:
    """OpenAI makes a tool strict, and tightens its schema, unless the request says otherwise."""
    seen = ModelCall()
    offer(seen, echoed)
    strict = {tool["name"]: tool for tool in (seen.tools or NO_TOOLS).tools if tool.get("strict")}
    if call.tools and any(tool["name"] in strict and "strict" not in tool for tool in call.tools.tools):
        call.tools = read_toolset([strict.get(tool["name"], tool) for tool in call.tools.tools])


def join_stream(events: Iterable[Json]) -> Json:
    items = []
    for event in events:
        if event.get("type") == "response.output_item.done":
            items.append(event["item"])
        elif event.get("type") in _ENDS:
            return {**event["response"], "output": event["response"].get("output") or items}
    return None
