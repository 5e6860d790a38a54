"""The content blocks of Bedrock's Converse API, which Strands uses for every provider."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages.transcript import Piece, as_text, block

_NOT_SAID = ("reasoningContent", "cachePoint")


def result_pieces(result: Json) -> list[Piece]:
    if not isinstance(result, list):
        return [as_text(result)]
    return [
        as_text(item.get("text", item.get("json"))) if "text" in item or "json" in item else block(min(item))
        for item in result
    ]


def as_parts(blocks: Json) -> list[Json]:
    """The blocks as the `parts` of a GenAI message."""
    found = []
    for item in blocks:
        if "text" in item:
            found.append({"type": "text", "content": item["text"]})
        elif use := item.get("toolUse"):
            call = {"id": use.get("toolUseId"), "name": use["name"], "arguments": use["input"]}
            found.append({"type": "tool_call", **call})
        elif result := item.get("toolResult"):
            answer = {"id": result.get("toolUseId"), "response": result["content"]}
            found.append(
                {"type": "tool_call_response", "is_error": result.get("status") == "error", **answer}
            )
        elif min(item) not in _NOT_SAID:
            found.append(block(min(item)))
    return found
