"""OpenTelemetry's `{role, parts}` messages. Unconverted, the CLI would promote them with an empty prompt."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import content
from evalshift_otel.messages.transcript import Piece, Result, Turn, block
from evalshift_otel.model.records import Message

ResultReader = Callable[[Json], list[Piece]]


def said(parts: Iterable[Json]) -> Iterator[Piece]:
    # pydantic-ai adds the keys `visible`, `kind` and `builtin`, for what the model did not get as written.
    for part in parts:
        if part.get("builtin") or (part["type"] == "text" and "kind" in part):
            yield block(part.get("kind") or part["type"])
        elif part["type"] not in ("tool_call", "tool_call_response") and part.get("visible") is not False:
            yield from content.pieces(part)


def turn(message: Json, read_result: ResultReader = content.result_pieces) -> Turn:
    role, parts = message.get("role") or "assistant", message["parts"]
    pieces = list(said(parts))
    results = [
        Result(
            part.get("id"),
            read_result(content.required(part, "response", "result")),
            part.get("name"),
            bool(part.get("is_error")),
        )
        for part in parts
        if part["type"] == "tool_call_response"
    ]
    if role == "tool" and not results:
        return Turn(role, results=[Result(message.get("tool_call_id"), pieces, message.get("name"))])
    requests = [(p.get("id"), p["name"], p.get("arguments")) for p in parts if p["type"] == "tool_call"]
    return Turn(role, pieces, requests, results, message.get("name"))


def write_message(message: Message) -> Json:
    given = message["content"]
    if message["role"] == "tool":
        result = {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": given}
        return {"role": "tool", "parts": [result]}
    parts = [
        {"type": "text", "content": part["text"]} if part["type"] == "text" else part
        for part in content.blocks_in(given)
        if part.get("text") != ""
    ]
    parts += [{"type": "tool_call", **call} for call in message.get("tool_calls", ())]
    return {"role": message["role"], "parts": parts}
