"""OpenTelemetry's `{role, parts}` messages. Unconverted, the CLI would promote them with an empty prompt."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from evalshift_otel.jsonio import Json
from evalshift_otel.records import Message, ModelCall
from evalshift_otel.wire.transcript import Piece, Transcript, as_text, block, reply

_NOT_SAID = ("reasoning", "thinking", "tool_call", "tool_call_response")


def said(parts: Iterable[Json]) -> Iterator[Piece]:
    for part in parts:
        if part["type"] in ("text", "refusal"):
            yield as_text(part["content"])
        elif part["type"] not in _NOT_SAID:
            yield block(part["type"])


def _requests(parts: Iterable[Json]) -> list[tuple[Json, Json, Json]]:
    return [
        (part.get("id"), part["name"], part.get("arguments")) for part in parts if part["type"] == "tool_call"
    ]


def read_messages(transcript: Transcript, messages: Iterable[Json]) -> None:
    for message in messages:
        parts = message["parts"]
        results = [part for part in parts if part["type"] == "tool_call_response"]
        for part in results:
            result = part["response"] if "response" in part else part["result"]
            transcript.answer(part.get("id"), [as_text(result)], name=part.get("name"))
        if (pieces := list(said(parts))) or not results:
            transcript.say(message["role"], pieces)
        for request in _requests(parts):
            transcript.request(*request)


def read_output(call: ModelCall, message: Json) -> None:
    reply(call, said(message["parts"]), _requests(message["parts"]))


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
