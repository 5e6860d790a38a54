"""The pieces from which every format builds messages and replies."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json, encode, parse
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message, ModelCall, ToolRequest
from evalshift_otel.model.toolsets import NotAFunction, read_toolset
from evalshift_otel.model.values import snapshot

Piece = str | dict[str, Json]
"""Text, or the `block` that stands for anything else."""

Request = tuple[Json, Json, Json]
"""A tool call's id, name and arguments, as they were given."""

_ROLES = {"developer": "system", "model": "assistant", "ai": "assistant", "human": "user"}

_OPENS_THINKING = re.compile(r"\s*<thinking>")
_THINKING = re.compile(r"\A(?:\s*<thinking>.*?</thinking>)+", re.DOTALL)
_NAMES_THINKING = re.compile(r"<thinking\b|\bthinking\W+(?:xml\W+)?tag", re.IGNORECASE)


class Result(NamedTuple):
    call_id: Json
    said: list[Piece]
    name: Json = None
    failed: bool = False


class Turn(NamedTuple):
    """One message of any format. Each format's module reads its own with a function `turn`."""

    role: str
    said: Sequence[Piece] = ()
    requests: Sequence[Request] = ()
    results: Sequence[Result] = ()
    speaker: Json = None
    finish_reason: Json = None


def block(kind: object) -> dict[str, Json]:
    """Stands for an image or other non-text part, without its data. The CLI refuses a prompt that has one."""
    return {"type": str(kind or "unknown")}


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def arguments_of(value: Json) -> dict[str, Json] | None:
    """Tool arguments from an object or its JSON text; None if they are neither.

    Raises `Refused` if they are nested past the limit.
    """
    if isinstance(value, str):
        try:
            value = parse(value) if value.strip() else None
        except ValueError:
            return None
    return {} if value is None else snapshot(value) if isinstance(value, dict) else None


def _kept_arguments(given: Json) -> dict[str, Json]:
    """Arguments that are no object, such as the free text of a custom tool, are kept under `input`."""
    arguments = arguments_of(given)
    return {"input": snapshot(given)} if arguments is None else arguments


def _thinks_unasked(text: str, prompt: list[Message] | None) -> bool:
    """Amazon Nova begins with `<thinking>` of its own accord. Any model does so if the prompt says to."""
    return bool(prompt and _OPENS_THINKING.match(text) and not _asks_for_thinking(prompt))


def _asks_for_thinking(prompt: list[Message]) -> bool:
    return any(m["role"] in ("system", "user") and _NAMES_THINKING.search(str(m["content"])) for m in prompt)


def without_thinking(text: str, prompt: list[Message] | None = None) -> str:
    """Open models think aloud between `<think>` tags. The first tag may be in their prompt template."""
    if _thinks_unasked(text, prompt):
        return _THINKING.sub("", text).lstrip()
    thought, end, answer = text.partition("</think>")
    if not end:
        return text
    is_thought = thought.lstrip().startswith("<think>") if "<think>" in thought else thought.endswith("\n")
    return answer.lstrip() if is_thought else text


class Transcript:
    """Builds the `messages` of a prompt. Calls and results that have no ids get matching ones."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._calls = 0
        self._searched, self._is_thinking_asked = 0, False
        self._unanswered: dict[str | None, deque[str]] = defaultdict(deque)

    def say(self, role: str, pieces: Iterable[Piece]) -> None:
        role, content = _ROLES.get(role, role), _content(list(pieces))
        if role == "assistant" and content and isinstance(content, str):
            content = self._answer_in(content)
        self.messages.append({"role": role, "content": content})

    def _answer_in(self, text: str) -> str:
        """As `without_thinking`, but each message is searched once, however many replies follow it."""
        if _OPENS_THINKING.match(text):
            self._is_thinking_asked |= _asks_for_thinking(self.messages[self._searched :])
            self._searched = len(self.messages)
            if self.messages and not self._is_thinking_asked:
                return _THINKING.sub("", text).lstrip()
        return without_thinking(text)

    def request(self, call_id: str | None, name: str, arguments: Json) -> None:
        """Add a tool call to the assistant's current turn."""
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.say("assistant", [])
        calls = self.messages[-1].setdefault("tool_calls", [])
        if not calls:
            self._unanswered.clear()
        self._calls += 1
        call_id, name = str(call_id or f"call_{self._calls}"), str(name)
        calls.append({"id": call_id, "name": name, "arguments": _kept_arguments(arguments)})
        self._unanswered[name].append(call_id)
        self._unanswered[None].append(call_id)

    def answer(
        self, call_id: str | None, pieces: Iterable[Piece], *, name: str | None = None, failed: bool = False
    ) -> None:
        """Add a tool's result. Without an id it answers the first open call (of that `name`, if given)."""
        if not call_id:
            waiting = self._unanswered.get(name)
            call_id = waiting.popleft() if waiting else "call_unknown"
        message: Message = {"role": "tool", "content": _content(list(pieces)), "tool_call_id": str(call_id)}
        if failed:
            message["is_error"] = True
        self.messages.append(message)


def prompt_of(turns: Iterable[Turn]) -> list[Message]:
    transcript = Transcript()
    spoken: list[tuple[Message, Json]] = []
    for role, said, requests, results, speaker, _ in turns:
        for result in results:
            transcript.answer(result.call_id, result.said, name=result.name, failed=result.failed)
        if said or not (results or requests):  # Tool calls alone go with the text before them.
            transcript.say(role, said)
            spoken.append((transcript.messages[-1], speaker or None))
        for request in requests:
            transcript.request(*request)
    if any(speaker for _, speaker in spoken):
        _name_speakers(spoken)
    return transcript.messages


def _name_speakers(spoken: list[tuple[Message, Json]]) -> None:
    """Replay sends no names, so where they tell the speakers of one role apart, they go into the text."""
    # Only up to the question, so that every round of a loop has the same beginning.
    while spoken and spoken[-1][0]["role"] != "user":
        spoken.pop()
    speakers: dict[str, set[Json]] = {}
    for message, speaker in spoken:
        # Frameworks sign an agent's new replies and not its old ones, so an unsigned reply is no one else's.
        if speaker or message["role"] != "assistant":
            speakers.setdefault(message["role"], set()).add(speaker)
    for message, speaker in spoken:
        content = message["content"]
        if speaker and len(speakers[message["role"]]) > 1 and content and isinstance(content, str):
            message["content"] = f"{speaker}: {content}"


def _content(pieces: list[Piece]) -> str | list[dict[str, Json]]:
    try:
        return "\n".join(pieces)  # type: ignore[arg-type]
    except TypeError:  # One is a block.
        return [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces]


def offer(call: ModelCall, definitions: list[Json] | None) -> None:
    """Note the tools of a request that we see whole, so that listing none means that it had none."""
    try:
        call.tools = read_toolset(definitions or [])
    except NotAFunction:
        call.mark_incomplete(reasons.BUILT_IN_TOOL)


def reply(call: ModelCall, pieces: Iterable[Piece], requests: Iterable[Request]) -> None:
    """Note what the model said, and the `(id, name, arguments)` of each tool call that it asked for."""
    texts, call.requested = [], []
    for piece in pieces:
        if isinstance(piece, str):
            texts.append(piece)
        else:
            call.mark_incomplete(reasons.NON_TEXT)
    call.output = without_thinking("".join(texts), call.input)
    if call.output.lstrip().startswith("<think>") or _thinks_unasked(call.output, call.input):
        call.mark_incomplete(reasons.REPLY_STOPPED)  # It never got to its answer.
    for call_id, name, given in requests:
        arguments = arguments_of(given)
        if arguments is None or not name:
            call.mark_incomplete(reasons.REPLY_STOPPED)
        if name:
            kept = _kept_arguments(given) if arguments is None else arguments
            call.requested.append(ToolRequest(str(name), kept, str(call_id) if call_id else None))
