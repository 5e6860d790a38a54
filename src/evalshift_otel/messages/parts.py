"""OpenTelemetry's `{role, parts}` messages. Unconverted, the CLI would promote them with an empty prompt."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages.transcript import Piece, Transcript, as_text, block, reply
from evalshift_otel.model.records import Message, ModelCall

_THINKING = ("reasoning", "thinking", "redacted_thinking", "anthropic_redacted_thinking")
_NOT_SAID = (*_THINKING, "tool_call", "tool_call_response")
_MEDIA = ("image", "image_url", "audio", "document", "file", "media", "resource", "search_result")
_MEDIA_KEYS = ("source", "data", "base64", "image_url", "file", "resource")


class Skeleton(ValueError):
    """A part has its type, but its content was left out."""


def _content(part: Json, *keys: str) -> Json:
    for key in keys:
        if key in part:
            return part[key]
    raise Skeleton


def said(parts: Iterable[Json]) -> Iterator[Piece]:
    # pydantic-ai adds the keys `visible`, `kind` and `builtin`, for what the model did not get as written.
    for part in parts:
        if part["type"] in ("text", "refusal") and "kind" not in part:
            if part.get("visible") is not False:
                yield as_text(_content(part, "content", "text") or "")
        elif part["type"] not in _NOT_SAID or part.get("builtin"):
            yield block(part.get("kind") or part["type"])


def result_pieces(result: Json) -> list[Piece]:
    """A tool's result, which may be a list of typed content blocks."""
    if are_blocks(result):
        return [item["text"] if item["type"] == "text" else block(item["type"]) for item in result]
    return [as_text(result)]


def are_blocks(result: Json) -> bool:
    return isinstance(result, list) and bool(result) and all(map(_is_block, result))


def _is_block(item: Json) -> bool:
    if not isinstance(item, dict):
        return False
    if item.get("type") == "text":  # With other keys it is the tool's own data.
        extras = item.keys() - {"type", "text", "cache_control", "citations", "annotations"}
        return isinstance(item.get("text"), str) and not extras
    return item.get("type") in _MEDIA and (len(item) == 1 or any(key in item for key in _MEDIA_KEYS))


def _requests(parts: Iterable[Json]) -> list[tuple[Json, Json, Json]]:
    return [
        (part.get("id"), part["name"], part.get("arguments")) for part in parts if part["type"] == "tool_call"
    ]


def read_messages(
    transcript: Transcript,
    messages: Iterable[Json],
    read_result: Callable[[Json], list[Piece]] = result_pieces,
) -> None:
    for message in messages:
        parts = message["parts"]
        results = [part for part in parts if part["type"] == "tool_call_response"]
        for part in results:
            result = read_result(_content(part, "response", "result"))
            transcript.answer(
                part.get("id"), result, name=part.get("name"), failed=bool(part.get("is_error"))
            )
        pieces, requests = list(said(parts)), _requests(parts)
        if message["role"] == "tool" and not results:
            transcript.answer(message.get("tool_call_id"), pieces, name=message.get("name"))
        elif pieces or not (results or requests):  # Some emitters make each tool call a message of its own.
            transcript.say(message["role"], pieces)
        for request in requests:
            transcript.request(*request)


def read_reply(call: ModelCall, parts: list[Json]) -> None:
    reply(call, said(parts), _requests(parts))


def write_message(message: Message) -> Json:
    content = message["content"]
    if message["role"] == "tool":
        result = {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": content}
        return {"role": "tool", "parts": [result]}
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    parts = [
        {"type": "text", "content": part["text"]} if part["type"] == "text" else part
        for part in blocks
        if part.get("text") != ""
    ]
    parts += [{"type": "tool_call", **call} for call in message.get("tool_calls", ())]
    return {"role": message["role"], "parts": parts}
