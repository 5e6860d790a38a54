"""Are these the same messages? The parts of a prompt, and the ways in which two prompts are compared."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import compress, count
from operator import is_not
from typing import TYPE_CHECKING

from evalshift_otel._internal.jsonio import Json, parse

if TYPE_CHECKING:
    from evalshift_otel.model.records import Message

_NONCE = re.compile(r"\Ax-anthropic-billing-header:(?: *\w+=[^\s;]*;)*")  # Claude Code's first system block.


def dialogue(prompt: list[Message] | None) -> list[Message]:
    """The prompt without its system messages, which may change from round to round."""
    return [message for message in prompt or () if message["role"] != "system"]


def instructions(prompt: list[Message] | None) -> str:
    """The text of the system messages, without a nonce that is known to say nothing to the model."""
    return _NONCE.sub("", "".join([f"{m['content']}\n" for m in prompt or () if m["role"] == "system"]))


def turn_length(messages: list[Message]) -> int:
    """How many messages there are up to and including the last from the user."""
    length = len(messages)
    while length and messages[length - 1]["role"] != "user":
        length -= 1
    return length


def carries_results(messages: Json) -> bool:
    """Whether the messages are a later round of a tool loop."""
    return isinstance(messages, list) and any(m["role"] == "tool" for m in messages[turn_length(messages) :])


def digest(messages: list[Message], *without_roles: str) -> int:
    """A key for the texts, within this process. A string keeps its hash, so each text is hashed only once."""
    return hash(tuple([str(m["content"]) for m in messages if m["role"] not in without_roles]))


def turn_key(messages: list[Message]) -> int:
    """What the rounds of one tool loop have in common, in any provider's format."""
    return digest(messages[: turn_length(messages)], "system", "tool")


def equal_start(one: list[Json], other: list[Json]) -> int:
    """How many of the lists' first items are equal, and of the same types throughout."""
    for index in compress(count(), map(is_not, one, other)):  # The same object needs no comparing.
        if not is_identical(one[index], other[index]):
            return index
    return min(len(one), len(other))


def is_identical(one: Json, other: Json) -> bool:
    """To `==`, 1 is True, a text that is marked as hidden is a plain one, and an object is what it says."""
    kind = type(one)
    if kind is not type(other):
        return False
    if kind is dict:
        for key, item in one.items():
            if key not in other or (item is not other[key] and not is_identical(item, other[key])):
                return False
        return len(one) == len(other)
    if kind is list:
        return len(one) == len(other) and all(map(is_identical, one, other))
    return bool(one == other)


def says_the_same(one: Message, other: Message) -> bool:
    """Whether the messages are equal, apart from the ids of tool calls and the spelling of a JSON result."""
    return one == other or _gist(one) == _gist(other)


def _gist(message: Message) -> Json:
    """Gemini takes only an object for a result, so JSON is written anew, and LiteLLM wraps all else."""
    role = message["role"]
    content: Json = message["content"]
    with suppress(ValueError):
        if role == "tool" and isinstance(content, str) and isinstance(value := parse(content), dict):
            content = value["content"] if list(value) == ["content"] else value
    return role, content, [(call["name"], call["arguments"]) for call in message.get("tool_calls", ())]
