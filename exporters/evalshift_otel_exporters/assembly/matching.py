"""The parts of a prompt by which calls are matched."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel.model.records import Message, ModelCall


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


def extends(later: ModelCall, earlier: ModelCall) -> bool:
    """Whether `later` has the prompt of `earlier`, its reply, and then a new message from the user."""
    before, after = dialogue(earlier), dialogue(later)
    return (
        len(after) > len(before) + 1
        and after[-1]["role"] == "user"
        and after[len(before)]["role"] == "assistant"
        and after[: len(before)] == before
    )
