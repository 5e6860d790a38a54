"""A message whose format only its shape tells, as on a span or in a call that was recorded by hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import anthropic, chat, content, gemini, langchain
from evalshift_otel.messages.transcript import Piece, Result, Turn, block, prompt_of
from evalshift_otel.model.records import Message

ResultReader = Callable[[Json], list[Piece]]

_TOOL_BLOCKS = (*anthropic.TOOL_BLOCKS, *langchain.TOOL_BLOCKS, "toolUse", "toolResult")
_LANGCHAIN = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
_MEDIA = {"image", "image_url", "input_image", "input_audio", "file", "input_file", "document", "audio"}


def turn(message: Json, read_result: ResultReader = content.result_pieces) -> Turn:
    """Raises `Skeleton` if its content was left out, and `MALFORMED` if it is in no format."""
    given = message.get("content")
    if "parts" in message:
        is_geminis = message["parts"] and not any(_kinds(message["parts"]))
        found = gemini.turn(message) if is_geminis else _turn_in_parts(message, read_result)
    elif message.get("role") in ("tool", "function"):
        if given is None:
            raise content.Skeleton
        call_id = message.get("tool_call_id") or message.get("id")
        found = Turn("tool", results=[Result(call_id, read_result(given), message.get("name"))])
    elif any(kind in anthropic.TOOL_BLOCKS for kind in _kinds(given)):
        found = anthropic.turn(message)  # Some emitters list its tool calls a second time, with more care.
        found = found._replace(requests=chat.requests_in(message) or found.requests)
    else:
        found = chat.turn(message)
    ending = message.get("finish_reason")
    return found._replace(finish_reason=ending) if ending else found


def said_in_parts(parts: Iterable[Json]) -> Iterator[Piece]:
    # pydantic-ai adds the keys `visible`, `kind` and `builtin`, for what the model did not get as written.
    for part in parts:
        if part.get("builtin") or (part["type"] == "text" and "kind" in part):
            yield block(part.get("kind") or part["type"])
        elif part["type"] not in ("tool_call", "tool_call_response") and part.get("visible") is not False:
            yield from content.pieces(part)


def _turn_in_parts(message: Json, read_result: ResultReader) -> Turn:
    """OpenTelemetry's form. Unconverted, the CLI would promote it with an empty prompt."""
    role, parts = message.get("role") or "assistant", message["parts"]
    pieces = list(said_in_parts(parts))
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


def with_parts(message: Message) -> Json:
    """One of our messages in OpenTelemetry's form."""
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


def holds_media(messages: Json) -> bool:
    """Whether messages hold more than text. They may be LangChain's, serialised and in batches."""
    if isinstance(messages, list):
        return any(map(holds_media, messages))
    if not isinstance(messages, dict):
        return False
    message = messages.get("kwargs") or messages.get("data") or messages
    if message.get("parts"):
        return not all(isinstance(piece, str) for piece in gemini.turn(message).said)
    blocks = content.blocks_in(message.get("content"))
    results = [part for part in blocks if part.get("type") == "tool_result"]
    return not all(isinstance(p, str) for p in content.pieces(blocks, _TOOL_BLOCKS)) or holds_media(results)


def _kinds(blocks: Json) -> list[Json]:
    return [part.get("type") for part in blocks if isinstance(part, dict)] if isinstance(blocks, list) else []


def readable(given: Json) -> Json:
    """Input that was recorded by hand is kept as given, unless the CLI would misread it. Raises `MALFORMED`.

    LangChain's messages and those with `parts` are converted, and media data are dropped.
    """
    if type(given) is not list:
        return given
    for index, message in enumerate(given):
        if type(message) is not dict:
            continue
        if "role" not in message and str(message.get("type")) in _LANGCHAIN:
            given[index] = message = _from_langchain(message)
        if type(content := message.get("content")) is not str:
            if "parts" in message and content is None:
                return prompt_of(given, turn)
            if type(content) is list:
                given[index] = {**message, "content": [_without_data(part) for part in content]}
    return given


def _from_langchain(message: Json) -> Json:
    result = {"role": _LANGCHAIN[message["type"]], "content": message.get("content")}
    if calls := message.get("tool_calls"):
        result["tool_calls"] = [{"id": c["id"], "name": c["name"], "arguments": c["args"]} for c in calls]
    return {**result, "tool_call_id": message["tool_call_id"]} if "tool_call_id" in message else result


def _without_data(part: Json) -> Json:
    return block(part["type"]) if type(part) is dict and str(part.get("type")) in _MEDIA else part
