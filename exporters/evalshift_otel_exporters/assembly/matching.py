"""Reading a prompt for the earlier call that it continues."""

from __future__ import annotations

from typing import NamedTuple

from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel.model.records import HistoryCall, Message, ModelCall, ToolRequest


def dialogue(call: ModelCall) -> list[Message]:
    """The prompt without its system messages, which may change from round to round."""
    return [message for message in call.input or () if message["role"] != "system"]


def instructions(call: ModelCall) -> list[Message]:
    return [message for message in call.input or () if message["role"] == "system"]


def turn_length(messages: list[Message]) -> int:
    """How many messages there are up to and including the last from the user."""
    return next((n for n in range(len(messages), 0, -1) if messages[n - 1]["role"] == "user"), 0)


def turn_key(messages: list[Message]) -> bytes:
    """What the rounds of one tool loop have in common."""
    return fingerprint(messages[: turn_length(messages)])


def carries_results(messages: list[Message]) -> bool:
    return any(message["role"] == "tool" for message in messages[turn_length(messages) :])


def is_later_round(call: ModelCall) -> bool:
    return isinstance(call.input, list) and carries_results(call.input)


def last_round(messages: list[Message], calls: int) -> list[Message]:
    """The end of `messages`, from the assistant's last `calls` tool calls on."""
    for index in range(len(messages) - 1, -1, -1):
        calls -= len(messages[index].get("tool_calls", ()))
        if calls <= 0:
            return messages[index:]
    return messages


class Echo(NamedTuple):
    """How a prompt answers an earlier call's requests."""

    results: dict[int, Message]
    exact: bool
    """Every request is repeated, with the arguments that the model gave."""


def echo_of(requests: list[ToolRequest], messages: list[Message]) -> Echo | None:
    """Read `messages` as those requests and their results, or return None if they are something else."""
    free = dict(enumerate(requests))
    waiting: dict[str, list[int]] = {}
    results, exact = {}, True
    for message in messages:
        for call in message.get("tool_calls", ()):
            fitting = [index for index, request in free.items() if _may_be(request, call)]
            if not fitting:
                return None
            same = [index for index in fitting if free[index].arguments == call["arguments"]]
            index, exact = (same or fitting)[0], exact and bool(same)
            waiting.setdefault(call["id"], []).append(index)
            del free[index]
        if message["role"] == "tool" and (asked := waiting.get(message["tool_call_id"])):
            results[asked.pop(0)] = message
    return Echo(results, exact and not free) if results else None


def _may_be(request: ToolRequest, call: HistoryCall) -> bool:
    """Ids alone do not tell: some servers send none, and some frameworks replace them."""
    return request.name == call["name"] and (
        request.call_id == call["id"] or request.arguments == call["arguments"]
    )


def extends(later: ModelCall, earlier: ModelCall) -> bool:
    """Whether `later` has the prompt of `earlier`, its reply, and then a new message from the user."""
    before, after = dialogue(earlier), dialogue(later)
    return (
        len(after) > len(before) + 1
        and after[-1]["role"] == "user"
        and after[len(before)]["role"] == "assistant"
        and after[: len(before)] == before
    )
