"""Reads a prompt for the echo of an earlier reply: its tool requests, repeated with their results.

The ids of tool calls prove little: servers omit or repeat them, and emitters lose or mix them up.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from evalshift_otel.model import prompts
from evalshift_otel.model.records import HistoryCall, Message, ModelCall, ToolRequest

_WORD = re.compile(r"[A-Za-z0-9]{8,}")
_CLEARED = re.compile(r'[\[<(][^"]{0,200}(?:cleared|omitted|removed|pruned|truncated)[^"]{0,200}[\]>)]', re.I)
_ITEM_ID = "fc_"  # The Responses API gives each call one of these beside its call id.


class Echo(NamedTuple):
    results: dict[int, Message]
    """By the request's position."""
    exact: bool = False
    """The reply is repeated as the model gave it, before any other tool call."""
    same_ids: bool = False
    proven: bool = False
    """An id came back that no other reply can have had."""
    alone: bool = True
    """The prompt adds no other tool call."""


def repeats(messages: list[Message], before: list[Message]) -> bool:
    """Whether the dialogue is the one from before, in which an agent may have cleared old results."""
    if messages == before or len(messages) != len(before):
        return messages == before
    for new, old in zip(messages, before, strict=True):
        is_cleared = new["role"] == old["role"] == "tool" and _CLEARED.fullmatch(str(new["content"]))
        if not (is_cleared or prompts.says_the_same(new, old)):
            return False
    # A gateway may have sent it in another provider's format. One without ids has numbered ones.
    ids = ([call["id"] for m in each for call in m.get("tool_calls", ())] for each in (messages, before))
    return all(a == b or f"call_{n}" in (a, b) for n, (a, b) in enumerate(zip(*ids, strict=True), 1))


def after_prompt(earlier: ModelCall, messages: list[Message]) -> Echo | None:
    """For a dialogue that begins with all of the earlier one."""
    before = prompts.dialogue(earlier.input)
    return _read(earlier, messages, len(before)) if repeats(messages[: len(before)], before) else None


def at_end(earlier: ModelCall, messages: list[Message]) -> Echo | None:
    """For a dialogue that may have been trimmed."""
    requests = earlier.requested or []
    if all(message["role"] == "tool" for message in messages):  # The provider holds all that came before.
        results = _by_id(requests, messages)
        proven = any(is_distinctive(requests[n].call_id, requests[n].name) for n in results)
        return Echo(results, same_ids=True, proven=proven) if results else None
    start, calls = len(messages), 0
    while start and calls < len(requests):
        start -= 1
        calls += len(messages[start].get("tool_calls", ()))
    return _read(earlier, messages, start)


def as_recorded(call: ModelCall, requests: list[ToolRequest], added: list[Message]) -> dict[int, Message]:
    """The results in what a prompt that was recorded by hand adds. It may leave out the calls, or any id."""
    sent = [message for message in added if message["role"] == "tool"]
    if told := sum(len(message.get("tool_calls", ())) for message in added):
        echo = _read(without_ids(call, requests), added, 0)
        return echo.results if echo and told == len(sent) else {}
    results = dict(enumerate(sent)) if len(sent) == 1 else _by_id(requests, sent)
    return results if len(results) == len(sent) == len(requests) else {}


def without_ids(call: ModelCall, requests: list[ToolRequest] | None) -> ModelCall:
    nameless = [request._replace(call_id=None) for request in requests or ()]
    return ModelCall(input=call.input, output=call.output, requested=nameless)


def _by_id(requests: list[ToolRequest], results: list[Message]) -> dict[int, Message]:
    positions = {request.call_id: index for index, request in enumerate(requests)}
    return {positions[m["tool_call_id"]]: m for m in results if m["tool_call_id"] in positions}


def _read(earlier: ModelCall, messages: list[Message], start: int) -> Echo | None:
    requests = _as_repeated(earlier, messages[start:])
    free = dict(enumerate(requests))
    number = sum(len(message.get("tool_calls", ())) for message in messages[:start])
    awaited: dict[str, list[int]] = {}
    results: dict[int, Message] = {}
    exact, same_ids, proven, alone = True, False, False, True
    for message in mended(messages[start:], requests):
        if message["role"] == "assistant" and len(free) == len(requests):
            exact = exact and _may_have_said(earlier, message)
        for call in message.get("tool_calls", ()):
            number += 1
            index = _request_for(call, number, free)
            if index is None:
                exact, alone = exact and bool(results) and not free, False
                continue
            request = free.pop(index)
            exact = exact and request.arguments == call["arguments"]
            if request.call_id == call["id"]:
                same_ids, proven = True, proven or is_distinctive(request.call_id, request.name)
            awaited.setdefault(call["id"], []).append(index)
        if message["role"] == "tool" and (indices := awaited.get(message["tool_call_id"])):
            results[indices.pop(0)] = message
    return Echo(results, exact and not free, same_ids, proven, alone) if results else None


def _request_for(call: HistoryCall, number: int, free: dict[int, ToolRequest]) -> int | None:
    """The position of the request that a prompt's `number`th call repeats. Arguments may be corrected."""
    for index, (name, arguments, id_) in free.items():
        is_candidate = name == call["name"] and not _ids_differ(id_, call["id"], number)
        if is_candidate and arguments == call["arguments"]:
            return index
    return next((n for n, (name, _, id_) in free.items() if name == call["name"] and id_ == call["id"]), None)


def _may_have_said(earlier: ModelCall, message: Message) -> bool:
    """Applications drop the words beside a tool call, and frameworks split them or add the thinking."""
    said, repeated = ("".join(str(text).split()) for text in (earlier.output, message["content"]))
    return said in repeated or repeated in said


def is_distinctive(call_id: str | None, tool: str) -> bool:
    """Whether the id looks drawn at random, unlike `call_0` or `functions.get_weather:0`."""
    words = _WORD.findall((call_id or "").replace(tool, ""))
    return any(len(set(word)) > 4 and not (word.isalpha() and word[1:].islower()) for word in words)


def _ids_differ(given: str | None, repeated: str, number: int) -> bool:
    """Whether a reply's id rules out that of a prompt's `number`th call, which is made up if it had none."""
    if not given or repeated in (given, f"call_{number}"):
        return False
    return given.startswith(_ITEM_ID) == repeated.startswith(_ITEM_ID)


def _as_repeated(call: ModelCall, messages: list[Message]) -> list[ToolRequest]:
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
    found = list(messages)
    for place, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            results = takewhile(lambda m: m["role"] == "tool", messages[place + 1 : place + 1 + len(calls)])
            ids = [result["tool_call_id"] for result in results]
            if not {call["id"] for call in calls}.issuperset(ids):
                found[place] = {**message, "tool_calls": _under(ids, calls, requests)}
    return found


def _under(ids: list[str], calls: list[HistoryCall], requests: Sequence[ToolRequest]) -> list[HistoryCall]:
    asked = {request.call_id: request[:2] for request in requests}
    calls, free = list(calls), dict(enumerate(calls))
    for call_id in ids:
        same = (n for n, call in free.items() if (call["name"], call["arguments"]) == asked.get(call_id))
        named = (n for n, c in free.items() if c["id"] == call_id and is_distinctive(call_id, c["name"]))
        index = next(same, next(named, next(iter(free))))
        calls[index] = {**free.pop(index), "id": call_id}
    return calls
