"""What the ids of tool calls can prove. Servers omit or repeat them, and emitters lose or mix them up."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from evalshift_otel.model.records import HistoryCall, Message, ModelCall, ToolRequest

_WORD = re.compile(r"[A-Za-z0-9]{8,}")
_ITEM_ID = "fc_"  # The Responses API gives each call one of these beside its call id.


def is_distinctive(call_id: str | None, tool: str) -> bool:
    """Whether it looks drawn at random, unlike `call_0` or `functions.get_weather:0`."""
    words = _WORD.findall((call_id or "").replace(tool, ""))
    return any(len(set(word)) > 4 and not (word.isalpha() and word[1:].islower()) for word in words)


def differ(given: str | None, repeated: str, number: int) -> bool:
    """Whether a reply's id rules out that of a prompt's `number`th call, which is made up if it had none."""
    if not given or repeated in (given, f"call_{number}"):
        return False
    return given.startswith(_ITEM_ID) == repeated.startswith(_ITEM_ID)


def as_repeated(call: ModelCall, messages: list[Message]) -> list[ToolRequest]:
    """The call's requests, under the longer ids that a framework made of theirs, such as `resp_1:call_0`."""
    ids = dict.fromkeys(message["tool_call_id"] for message in messages if message["role"] == "tool")
    requests = list(call.requested or ())
    for index, (name, arguments, given) in enumerate(requests):
        if given and given not in ids:
            stem = given if is_distinctive(given, name) else f"{call.response_id}:{given}"
            longer = (id for id in ids if id.startswith(stem) and not id[len(stem) :][:1].isalnum())
            requests[index] = ToolRequest(name, arguments, next(longer, given))
    return requests


def mended(messages: list[Message], requests: Sequence[ToolRequest] = ()) -> list[Message]:
    """With each tool call under the id of its result. Where `requests` do not pair them, their order does."""
    found: list[Message] = []
    for is_result, group in groupby(messages, key=lambda message: message["role"] == "tool"):
        following = list(group)
        calls = found[-1].get("tool_calls") if is_result and found else None
        if calls:
            ids = [message["tool_call_id"] for message in following]
            if not {call["id"] for call in calls}.issuperset(ids):
                found[-1] = {**found[-1], "tool_calls": _under(ids, calls, requests)}
        found += following
    return found


def _under(ids: list[str], calls: list[HistoryCall], requests: Sequence[ToolRequest]) -> list[HistoryCall]:
    asked = {request.call_id: request[:2] for request in requests}
    calls, free = list(calls), dict(enumerate(calls))
    for call_id in ids[: len(calls)]:
        same = (n for n, call in free.items() if (call["name"], call["arguments"]) == asked.get(call_id))
        named = (
            n for n, call in free.items() if call["id"] == call_id and is_distinctive(call_id, call["name"])
        )
        index = next(same, next(named, next(iter(free))))
        calls[index] = {**free.pop(index), "id": call_id}
    return calls
