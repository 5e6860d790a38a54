"""The Vercel AI SDK's messages. Before version 5, `input` was `args` and `output` was a bare `result`."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages.content import blocks_in, pieces, result_pieces
from evalshift_otel.messages.transcript import Result, Turn, block


def turn(message: Json) -> Turn:
    blocks = blocks_in(message["content"])
    built_in = [block(part["type"]) for part in blocks if part.get("providerExecuted")]
    blocks = [part for part in blocks if not part.get("providerExecuted")]
    return Turn(
        message["role"],
        [*pieces(blocks, besides=("tool-call", "tool-result")), *built_in],
        [
            (part.get("toolCallId"), part["toolName"], part.get("input", part.get("args")))
            for part in blocks
            if part["type"] == "tool-call"
        ],
        [_result(part) for part in blocks if part["type"] == "tool-result"],
    )


def _result(part: Json) -> Result:
    output = part.get("output") or {"type": "json", "value": part["result"]}
    said = result_pieces(output.get("value", output))
    return Result(part.get("toolCallId"), said, part["toolName"], output["type"].startswith("error"))
