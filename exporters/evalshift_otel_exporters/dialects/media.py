"""Finds what is not text in a request body, for emitters whose messages leave such blocks out."""

from __future__ import annotations

import re

from evalshift_otel._internal.jsonio import Json

_TEXTUAL = (
    *(None, "text", "input_text", "output_text", "refusal"),
    *("thinking", "redacted_thinking", "reasoning", "reasoning_content"),
    *("tool_use", "tool_result", "tool_call", "function_call"),
)
_UNTYPED = ("inline_data", "file_data", "image", "document", "video")  # Gemini's and Bedrock's.
_MARKS = re.compile(
    r'"(?:inline_data|file_data)": ?\{|"type": ?"(?:file|document|media|video|(?:input_)?audio|input_file)"'
)


def in_request(request: Json) -> bool:
    """For LangChain's serialised messages, Gemini's contents, and messages in a provider's own shape."""
    pending = [request.get("messages"), request.get("contents")] if isinstance(request, dict) else []
    for item in pending:  # It grows as nested messages and blocks are met.
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            pending += item.get("kwargs"), item.get("data")
            if isinstance(blocks := item.get("content") or item.get("parts"), list):
                if any(map(_is_media, blocks)):
                    return True
                pending += blocks
    return False


def in_cut_request(text: str) -> bool:
    """A file is the likeliest thing to have taken a body past a length limit."""
    return _MARKS.search(text) is not None


def _is_media(block: Json) -> bool:
    return isinstance(block, dict) and (block.get("type") not in _TEXTUAL or any(map(block.get, _UNTYPED)))
