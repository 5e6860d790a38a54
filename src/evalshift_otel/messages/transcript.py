"""The pieces from which every format builds messages and replies."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json, encode, parse
from evalshift_otel.model import reasons
from evalshift_otel.model.prompts import turn_length
from evalshift_otel.model.records import HistoryCall, Message, ModelCall, ToolRequest
from evalshift_otel.model.toolsets import NotAFunction, read_toolset
from evalshift_otel.model.values import snapshot

Piece = str | dict[str, Json]
"""Text, or the `block` that stands for anything else."""

Request = tuple[Json, Json, Json]
"""A tool call's id, name and arguments, as they were given."""

_ROLES = {"developer": "system", "model": "assistant", "ai": "assistant", "human": "user"}

# Models think aloud in these tags of their own accord: Amazon Nova, Gemma, and gpt-oss or Kimi on Bedrock.
# Any model does so if the prompt says to, and the tag is then part of the answer.
_TAGS = "thinking|thought|reasoning"
_NAMES_TAG = re.compile(rf"<({_TAGS})\b|\b({_TAGS})\W+(?:xml\W+)?tag", re.IGNORECASE)
_ENDS_OF_THINKING = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "seed:think", "mm:think", *_TAGS.split("|"))},
    "[THINK]": "[/THINK]",  # Magistral.
    "◁think▷": "◁/think▷",  # Kimi.
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command.
    "<|channel>thought": "<channel|>",  # Gemma 4.
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss.
}
_OPENS_THINKING = re.compile(rf"\s*({'|'.join(map(re.escape, _ENDS_OF_THINKING))})")
# The tag ends thinking after a line, a sentence or a word, or where the answer begins right after it. After a
# space or an opening quotation mark, or between other signs, the tag is only spoken of.
_END_OF_THINKING = r"""(?<![^\w\n.!?\u3002])</think>|(?<![ (])(?<![ (]["'`])</think>(?=[\w\n])"""
_FENCE_OR_END_OF_THINKING = re.compile(r"(`{3,8}|~{3,8}).*?\1|" + _END_OF_THINKING, re.DOTALL)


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


def _tags_named(prompt: Iterable[Message]) -> set[str]:
    texts = (str(message["content"]) for message in prompt if message["role"] in ("system", "user"))
    return {"".join(names).lower() for text in texts for names in _NAMES_TAG.findall(text)}


def _answer_in(text: str, tags_named: Callable[[], Container[str]]) -> str | None:
    """What follows the model's thinking. None if the thinking never ends."""
    if not (opening := _OPENS_THINKING.match(text)) and "</think>" not in text:
        return text
    start, named = 0, tags_named() if opening else ()
    while (opening := _OPENS_THINKING.match(text, start)) and opening[1].strip("<>") not in named:
        closing = _ENDS_OF_THINKING[opening[1]]
        if (end := text.find(closing, opening.end())) < 0:
            return None
        start = end + len(closing)
    if not start and "</think>" in text:  # An open model's prompt template may hold the opening `<think>`.
        found = next((match for match in _FENCE_OR_END_OF_THINKING.finditer(text) if not match[1]), None)
        start = found.end() if found and "<think>" not in text[: found.start()] else 0
    return text[start:].lstrip() if start else text


def without_thinking(text: str, prompt: list[Message] | None = None) -> str:
    """Without a `prompt`, any tag but `<think>` may have been asked for."""
    answer = _answer_in(text, lambda: _tags_named(prompt) if prompt else _TAGS.split("|"))
    return text if answer is None else answer


class _Transcript:
    """The `messages` of a prompt so far. Calls and results that have no ids get matching ones."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._calls = self._searched = 0
        self._tags: set[str] = set()
        self._turn: dict[str, HistoryCall] = {}
        """The calls of the assistant's latest turn, by id."""
        self._unanswered: list[HistoryCall] = []
        self._repeated: set[str] = set()

    def tags_named(self) -> set[str]:
        """Each message is searched once, however many replies follow it."""
        self._tags |= _tags_named(self.messages[self._searched :])
        self._searched = len(self.messages)
        return self._tags

    def request(self, call_id: Json, name: Json, given: Json) -> None:
        """Add a tool call to the assistant's current turn."""
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant", "content": ""})
        calls = self.messages[-1].setdefault("tool_calls", [])
        if not calls:
            self._turn, self._unanswered, self._repeated = {}, [], set()
        self._calls += 1
        call_id = str(call_id or f"call_{self._calls}")
        call: HistoryCall = {"id": call_id, "name": str(name), "arguments": _kept_arguments(given)}
        if self._turn.get(call_id) == call:  # The provider sent it twice.
            self._repeated.add(call_id)
        else:
            self._turn[call_id] = call
            calls.append(call)
            self._unanswered.append(call)

    def answer(self, call_id: Json, said: list[Piece], name: Json, failed: bool) -> None:
        """Add a tool's result. Without an id it answers the first open call (of that `name`, if given)."""
        key, wanted = ("id", str(call_id)) if call_id else ("name", name)
        waiting: list[Json] = self._unanswered
        place = next((n for n, call in enumerate(waiting) if wanted in (None, call[key])), None)
        call_id = str(call_id or "call_unknown") if place is None else waiting.pop(place)["id"]
        message: Message = {"role": "tool", "content": _content(said), "tool_call_id": call_id}
        if failed:
            message["is_error"] = True
        # A call that was sent twice is answered twice.
        if not (call_id in self._repeated and place is None and message in self.messages[-len(self._turn) :]):
            self.messages.append(message)


def prompt_of(given: Iterable[Json], read: Callable[[Json], Turn] = Turn._make) -> list[Message]:
    """From turns, or from messages and what `read`s them. An earlier reply is added without its thinking."""
    transcript = _Transcript()
    messages, tags_named, speakers = transcript.messages, transcript.tags_named, {}
    for item in given:
        if type(item) is dict and len(item) == 2 and type(text := item.get("content")) is str:
            role = item.get("role")  # Most messages are in our own form already.
            if role in ("user", "system") or (role == "assistant" and _answer_in(text, tags_named) == text):
                messages.append({"role": role, "content": text})
                continue
        role, said, requests, results, speaker, _ = read(item)
        for result in results:
            transcript.answer(*result)
        role, content = _ROLES.get(role, role), _content(said)
        # Tool calls alone go with the text before them. A reply that was all thinking has no pieces.
        is_message = bool(said) or not (results or requests or role == "assistant")
        if role == "assistant" and content and isinstance(content, str):
            answer = _answer_in(content, tags_named)
            content, is_message = answer or content, answer != ""
        if is_message:
            if speaker:
                speakers[len(messages)] = speaker
            messages.append({"role": role, "content": content})
        for request in requests:
            transcript.request(*request)
    if speakers:
        _name_speakers(messages, speakers)
    return messages


def reply_message(call: ModelCall) -> Message:
    """The call's reply, as a later prompt would repeat it."""
    requests = [(call_id, name, arguments) for name, arguments, call_id in call.requested or ()]
    messages = prompt_of([Turn("assistant", ["" if call.output is None else as_text(call.output)], requests)])
    return messages[0] if messages else {"role": "assistant", "content": ""}


def _name_speakers(messages: list[Message], speakers: dict[int, Json]) -> None:
    """Replay sends no names, so where they tell the speakers of one role apart, they go into the text."""
    # Only up to the question, so that every round of a loop has the same beginning.
    spoken = [(message, speakers.get(n)) for n, message in enumerate(messages[: turn_length(messages)])]
    # Frameworks sign an agent's new replies and not its old ones, so an unsigned reply is no one else's.
    voices = {(m["role"], speaker) for m, speaker in spoken if speaker or m["role"] != "assistant"}
    counts = Counter(role for role, _ in voices)
    for message, speaker in spoken:
        content = message["content"]
        if speaker and counts[message["role"]] > 1 and content and isinstance(content, str):
            message["content"] = f"{speaker}: {content}"


def _content(pieces: Sequence[Piece]) -> str | list[dict[str, Json]]:
    try:
        return "\n".join(pieces)  # type: ignore[arg-type]
    except TypeError:  # One is a block.
        return [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces]


def offer(call: ModelCall, definitions: list[Json] | None) -> None:
    """Note the tools of a request that we see whole, so that listing none means that it had none."""
    tools, is_grouped = [], False
    for item in definitions or ():
        if type(item) is dict and item.get("type") == "namespace":  # The Responses API's. Replay has none.
            for tool in item["tools"]:
                description = f"{item.get('description') or ''}\n\n{tool.get('description') or ''}".strip()
                tools.append({**tool, "description": description})
            is_grouped = True
        else:
            tools.append(item)
    try:
        call.tools = read_toolset(tools)
        if is_grouped and len(set(call.tools.names)) < len(call.tools.names):  # A name must be enough.
            call.mark_incomplete(reasons.UNREADABLE)
    except NotAFunction:
        call.mark_incomplete(reasons.BUILT_IN_TOOL)


def reply(call: ModelCall, *turns: Turn) -> None:
    """Note what the model said in the `turns` of one reply, and the tool calls that it asked for."""
    said, call.requested = [piece for turn in turns for piece in turn.said], []
    texts = [piece for piece in said if isinstance(piece, str)]
    if len(texts) < len(said):
        call.mark_incomplete(reasons.NON_TEXT)
    text = "".join(texts)
    seen: dict[str | None, ToolRequest] = {}
    answer = _answer_in(text, lambda: _tags_named(call.input or ()))
    call.output = text if answer is None else answer
    for call_id, name, given in (request for turn in turns for request in turn.requests):
        arguments = arguments_of(given)
        if arguments is None or not name:
            call.mark_incomplete(reasons.REPLY_STOPPED)
        if name:
            kept = _kept_arguments(given) if arguments is None else arguments
            request = ToolRequest(str(name), kept, str(call_id) if call_id else None)
            if not call_id or seen.get(request.call_id) != request:  # Some gateways send a whole call twice.
                call.requested.append(request)
            seen[request.call_id] = request
    if answer is None or (text and not answer and not call.requested):  # It never got past its thinking.
        call.mark_incomplete(reasons.REPLY_STOPPED)
