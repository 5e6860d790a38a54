"""Finds the first round of a tool loop whose request is not the one that replay would send."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.messages.generation import REPLAYED
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message, ModelCall
from evalshift_otel_exporters.assembly.run import Round, Run
from evalshift_otel_exporters.replay.prompt import is_text

# Values that are the same as leaving the setting out.
_DEFAULTS: dict[str, tuple[Json, ...]] = {
    "response_format": ({"type": "text"},),
    "response_mime_type": ("text/plain",),
    "tool_choice": ("auto", {"type": "auto"}),
    "tool_config": (
        {"functionCallingConfig": {"mode": "AUTO"}},
        {"function_calling_config": {"mode": "AUTO"}},
    ),
    "parallel_tool_calls": (True,),
}


class Difference(NamedTuple):
    rounds: int
    """How many rounds come before it."""
    reason: Reason
    after_tools: bool = True
    """Whether the last of those asked for tools."""


def first_difference(run: Run) -> Difference | None:
    narration = Narration(run.first)
    for number, (before, round_) in enumerate(pairwise(run.rounds), 1):
        call, earlier = round_.call, before.call.input
        added = call.input[len(earlier) :]
        if reason := setup_change(before.call, call):
            return Difference(number, reason)
        if not is_text(added):
            return Difference(number, reasons.NON_TEXT)
        if not (_is_same(call.input[: len(earlier)], earlier) and _is_round(before, added)):
            return Difference(number, reasons.PROMPT_CHANGED)
        if narration.is_needed_by(call, added):
            return Difference(number, reasons.WORDS_DROPPED)
    return None


def setup_change(before: ModelCall, call: ModelCall) -> Reason | None:
    if (before.tools and before.tools.ref) != (call.tools and call.tools.ref):
        return reasons.TOOLS_CHANGED
    if before.model != call.model or (before.config != call.config and _settings(before) != _settings(call)):
        return reasons.SETTINGS_CHANGED
    return None


def _settings(call: ModelCall) -> dict[str, Json]:
    replayed = {key: call.config[key] for key in REPLAYED if key in call.config}
    return {key: value for key, value in replayed.items() if value not in _DEFAULTS.get(key, ())}


def _is_same(messages: list[Message], others: list[Message]) -> bool:
    return messages == others or list(map(_without_ids, messages)) == list(map(_without_ids, others))


def _without_ids(message: Message) -> object:
    calls = [(call["name"], call["arguments"]) for call in message.get("tool_calls", ())]
    return message["role"], message["content"], calls


def _is_round(round_: Round, added: list[Message]) -> bool:
    """Whether `added` is the calls that the model asked for and a result for each, and nothing else."""
    asked = [request[:2] for request in round_.call.requested or ()]
    roles = [message["role"] for message in added]
    return (
        len(round_.echoed) == len(asked) == roles.count("tool")
        and set(roles) == {"assistant", "tool"}
        and roles[-1] == "tool"
        and repeats(asked, added)
    )


def repeats(asked: list[tuple[str, Json]], added: list[Message]) -> bool:
    """Whether `added` holds just those calls, with the arguments that the model gave."""
    told = [(call["name"], call["arguments"]) for message in added for call in message.get("tool_calls", ())]
    return told == asked or (len(told) == len(asked) and all(call in told for call in asked))


class Narration:
    """What the model said beside its tool calls. Replay drops it, which matters only if it is used later."""

    def __init__(self, first: ModelCall) -> None:
        self._said: list[str] = []
        self._shown: list[str] = []
        self._unread: list[Json] = [first.input, first.tools.tools if first.tools else None]
        """More that replay shows. Most runs never need it as text."""

    def is_needed_by(self, call: ModelCall, added: list[Message]) -> bool:
        """Note a round's messages. Does the next call use a value that replay would show it nowhere?"""
        for message in added:
            if message["role"] != "assistant":
                self._unread.append(message["content"])
                continue
            self._unread += [told["arguments"] for told in message.get("tool_calls", ())]
            if message["content"]:
                self._said.append(str(message["content"]).casefold())
        if not self._said:
            return False
        used = {value for request in call.requested or () for value in values(request.arguments)}
        return any(_is_in(value, self._said) and not self._is_shown(value) for value in used)

    def _is_shown(self, value: str) -> bool:
        self._shown += values(self._unread)
        self._unread.clear()
        return _is_in(value, self._shown)


def _is_in(value: str, texts: list[str]) -> bool:
    return any(value in text for text in reversed(texts))


def values(value: Json) -> Iterator[str]:
    if isinstance(value, (dict, list, tuple)):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from values(inner)
    elif isinstance(value, str):
        yield value.casefold()
    elif value is not None and not isinstance(value, bool):
        yield encode(value).decode().removesuffix(".0")
