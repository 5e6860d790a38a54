"""Model input that was recorded by hand: kept as given, unless the CLI would misread it."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import any_format
from evalshift_otel.messages.transcript import block, prompt_of

_LANGCHAIN = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
_MEDIA = {"image", "image_url", "input_image", "input_audio", "file", "input_file", "document", "audio"}


def readable(given: Json) -> Json:
    """Convert LangChain's messages and those with `parts`, and drop media data. Raises `MALFORMED`."""
    if type(given) is not list:
        return given
    for index, message in enumerate(given):
        if type(message) is not dict:
            continue
        if "role" not in message and str(message.get("type")) in _LANGCHAIN:
            given[index] = message = _from_langchain(message)
        if type(content := message.get("content")) is not str:
            if "parts" in message and content is None:
                return prompt_of(map(any_format.turn, given))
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
