"""The pieces from which every format builds messages and replies."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from evalshift_otel._internal.jsonio import Json, encode, parse
from evalshift_otel.model import reasons
from evalshift_otel.model.records import HistoryCall, Message, ModelCall, ToolRequest
from evalshift_otel.model.toolsets import NotAFunction, read_toolset
from evalshift_otel.model.values import snapshot

Piece = str | dict[str, Json]
"""Text, or the `block` that stands for anything else."""

_ROLES = {"developer": "system", "model": "assistant", "ai": "assistant", "human": "user"}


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


class Transcript:
    """Builds the `messages` of a prompt. Calls and results that have no ids get matching ones."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._calls = 0
        self._unanswered: dict[str | None, deque[str]] = {}

    def say(self, role: str, pieces: Iterable[Piece]) -> None:
        self.messages.append(Message(role=_ROLES.get(role, role), content=_content(list(pieces))))

    def request(self, call_id: str | None, name: str, arguments: Json) -> None:
        """Add a tool call to the assistant's current turn."""
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.say("assistant", [])
        calls = self.messages[-1].setdefault("tool_calls", [])
        if not calls:
            self._unanswered.clear()
        self._calls += 1
        call = HistoryCall(
            id=str(call_id or f"call_{self._calls}"), name=str(name), arguments=arguments_of(arguments) or {}
        )
        calls.append(call)
        for key in (call["name"], None):
            self._unanswered.setdefault(key, deque()).append(call["id"])

    def answer(
        self, call_id: str | None, pieces: Iterable[Piece], *, name: str | None = None, failed: bool = False
    ) -> None:
        """Add a tool's result. Without an id it answers the first open call (of that `name`, if given)."""
        if not call_id:
            waiting = self._unanswered.get(name)
            call_id = waiting.popleft() if waiting else "call_unknown"
        message = Message(role="tool", content=_content(list(pieces)), tool_call_id=str(call_id))
        if failed:
            message["is_error"] = True
        self.messages.append(message)


def _content(pieces: list[Piece]) -> str | list[dict[str, Json]]:
    texts = [piece for piece in pieces if isinstance(piece, str)]
    if len(texts) == len(pieces):
        return "\n".join(texts)
    return [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces]


def offer(call: ModelCall, definitions: list[Json] | None) -> None:
    """Note the tools of a request that we see whole, so that listing none means that it had none."""
    try:
        call.tools = read_toolset(definitions or [])
    except NotAFunction:
        call.mark_incomplete(reasons.BUILT_IN_TOOL)


def reply(call: ModelCall, pieces: Iterable[Piece], requests: Iterable[tuple[Json, Json, Json]]) -> None:
    """Note what the model said, and the `(id, name, arguments)` of each tool call that it asked for."""
    texts, call.requested = [], []
    for piece in pieces:
        if isinstance(piece, str):
            texts.append(piece)
        else:
            call.mark_incomplete(reasons.NON_TEXT)
    call.output = "".join(texts)
    for call_id, name, given in requests:
        arguments = arguments_of(given)
        if arguments is None or not name:
            call.mark_incomplete(reasons.REPLY_STOPPED)
        if name:
            call.requested.append(ToolRequest(str(name), arguments or {}, str(call_id) if call_id else None))
