"""Typed content blocks, which most formats have. A kind that is on none of these lists is not text."""

from __future__ import annotations

from collections.abc import Container, Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages.transcript import Piece, as_text, block

_TEXT = ("text", "input_text", "output_text", "refusal")
_THINKING = ("thinking", "redacted_thinking", "anthropic_redacted_thinking", "reasoning", "reasoning_content")
_CACHE_POINTS = ("cachePoint", "cache_point")

# In a tool's result a block has to be told from the tool's own data, which may have a `type` too.
_TEXT_KEYS = {"type", "text", "cache_control", "citations", "annotations"}
_MEDIA = ("image", "image_url", "audio", "document", "file", "media", "resource", "search_result")
_MEDIA_KEYS = ("source", "data", "base64", "image_url", "file", "resource")
_MEDIA_PARTS = {"blob": "content", "uri": "uri", "file": "file_id"}  # OpenTelemetry's, with their data's key.


class Skeleton(ValueError):
    """A block has its type, but its content was left out."""


def required(part: Json, *keys: str) -> Json:
    """The value of the first of `keys` that `part` has. Raises `Skeleton`."""
    for key in keys:
        if key in part:
            return part[key]
    raise Skeleton


def blocks_in(content: Json) -> list[Json]:
    """A `content` as a list of blocks, whether it is one, a single block or text."""
    listed = [content] if isinstance(content, (str, dict)) else content or ()
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in listed]


def pieces(content: Json, besides: Container[str] = ()) -> Iterator[Piece]:
    """What a `content` says. `besides` are the kinds of block that the caller reads itself."""
    for part in blocks_in(content):
        kind = part.get("type") or min(part, default=None)  # Bedrock's blocks go by their one key.
        if kind in _TEXT:
            yield as_text(required(part, "text", "content", "refusal") or "")
        elif not (kind in _THINKING or kind in _CACHE_POINTS or kind in besides):
            yield block(kind)


def without_commentary(parts: list[Json]) -> list[Json]:
    """A reply's items or blocks, less the remarks that the model made on the way to its final answer."""
    if all(part.get("phase") != "final_answer" for part in parts):
        return parts
    return [part for part in parts if part.get("phase") != "commentary"]


def result_pieces(result: Json) -> list[Piece]:
    """A tool's result as a span has it: content blocks, or any JSON value."""
    if not are_blocks(result):
        return [as_text(result)]
    return [
        block(item["type"]) if _is_media(item) else next(pieces(item)) if _is_text(item) else as_text(item)
        for item in (result if isinstance(result, list) else [result])
    ]


def are_blocks(result: Json) -> bool:
    if not isinstance(result, list):
        return _is_media(result) and "modality" in result
    return bool(result) and (any(map(_is_media, result)) or all(map(_is_text, result)))


def _is_text(item: Json) -> bool:
    if not isinstance(item, dict) or item.get("type") != "text":
        return False
    key = "content" if item.keys() == {"type", "content"} else "text"
    return isinstance(item.get(key), str) and item.keys() - {key} <= _TEXT_KEYS


def _is_media(item: Json) -> bool:
    if not isinstance(item, dict) or not isinstance(kind := item.get("type"), str):
        return False
    if kind in _MEDIA_PARTS and ("modality" in item or _MEDIA_PARTS[kind] in item):
        return True
    return kind in _MEDIA and (len(item) == 1 or any(key in item for key in _MEDIA_KEYS))
