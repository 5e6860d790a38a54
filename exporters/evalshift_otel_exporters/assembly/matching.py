"""The parts of a prompt by which calls are matched."""

from __future__ import annotations

from contextlib import suppress

from evalshift_otel._internal.jsonio import Json, fingerprint, parse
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
    """What the rounds of one tool loop have in common, in any provider's format."""
    return fingerprint([m["content"] for m in messages[: turn_length(messages)] if m["role"] != "tool"])


def is_same(messages: list[Message], others: list[Message]) -> bool:
    """Whether they are equal, or are what a gateway makes of one prompt in two providers' formats."""
    if messages == others:
        return True
    if len(messages) != len(others) or not all(map(_says_the_same, messages, others)):
        return False
    # A format without ids has numbered ones, which tell nothing.
    pairs = enumerate(zip(_call_ids(messages), _call_ids(others), strict=True), 1)
    return all(one == other or f"call_{number}" in (one, other) for number, (one, other) in pairs)


def _says_the_same(one: Message, other: Message) -> bool:
    if one["role"] == other["role"] == "tool":
        return one["content"] == other["content"] or _result(one["content"]) == _result(other["content"])
    calls = [[(call["name"], call["arguments"]) for call in m.get("tool_calls", ())] for m in (one, other)]
    return (one["role"], one["content"], calls[0]) == (other["role"], other["content"], calls[1])


def _result(content: Json) -> Json:
    """Gemini takes only an object, so JSON is written anew, and LiteLLM puts all else under `content`."""
    with suppress(ValueError):
        if isinstance(content, str) and isinstance(value := parse(content), dict):
            return value["content"] if list(value) == ["content"] else value
    return content


def _call_ids(messages: list[Message]) -> list[str]:
    return [call["id"] for message in messages for call in message.get("tool_calls", ())]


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
