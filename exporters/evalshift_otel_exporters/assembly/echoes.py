"""Reads a prompt for the echo of an earlier reply: its tool requests, repeated with their results."""

from __future__ import annotations

from typing import NamedTuple

from evalshift_otel.model.records import HistoryCall, Message, ModelCall, ToolRequest
from evalshift_otel_exporters.assembly import call_ids, matching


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


def after_prompt(earlier: ModelCall, messages: list[Message]) -> Echo | None:
    """For a dialogue that begins with all of the earlier one."""
    before = matching.dialogue(earlier)
    return (
        _read(earlier, messages, len(before)) if matching.is_same(messages[: len(before)], before) else None
    )


def at_end(earlier: ModelCall, messages: list[Message]) -> Echo | None:
    """For a dialogue that may have been trimmed."""
    requests = earlier.requested or []
    if all(message["role"] == "tool" for message in messages):  # The provider holds all that came before.
        positions = {request.call_id: index for index, request in enumerate(requests)}
        results = {positions[m["tool_call_id"]]: m for m in messages if m["tool_call_id"] in positions}
        proven = any(call_ids.is_distinctive(requests[n].call_id, requests[n].name) for n in results)
        return Echo(results, same_ids=True, proven=proven) if results else None
    start, calls = len(messages), 0
    while start and calls < len(requests):
        start -= 1
        calls += len(messages[start].get("tool_calls", ()))
    return _read(earlier, messages, start)


def _read(earlier: ModelCall, messages: list[Message], start: int) -> Echo | None:
    requests = call_ids.as_repeated(earlier, messages[start:])
    free = dict(enumerate(requests))
    number = sum(len(message.get("tool_calls", ())) for message in messages[:start])
    awaited: dict[str, list[int]] = {}
    results: dict[int, Message] = {}
    exact, same_ids, proven, alone = True, False, False, True
    for message in call_ids.mended(messages[start:], requests):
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
                same_ids, proven = True, proven or call_ids.is_distinctive(request.call_id, request.name)
            awaited.setdefault(call["id"], []).append(index)
        if message["role"] == "tool" and (indices := awaited.get(message["tool_call_id"])):
            results[indices.pop(0)] = message
    return Echo(results, exact and not free, same_ids, proven, alone) if results else None


def _request_for(call: HistoryCall, number: int, free: dict[int, ToolRequest]) -> int | None:
    """The position of the request that a prompt's `number`th call repeats. Arguments may be corrected."""
    best = None
    for index, request in free.items():
        if request.name == call["name"] and not call_ids.differ(request.call_id, call["id"], number):
            if request.arguments == call["arguments"]:
                return index
            if best is None and request.call_id == call["id"]:
                best = index
    return best


def _may_have_said(earlier: ModelCall, message: Message) -> bool:
    """Applications drop the words beside a tool call, and frameworks split them or add the thinking."""
    said, repeated = ("".join(str(text).split()) for text in (earlier.output, message["content"]))
    return said in repeated or repeated in said
