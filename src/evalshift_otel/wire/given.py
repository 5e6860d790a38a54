"""Model input that was recorded by hand: kept as given, unless the CLI would misread it."""

from __future__ import annotations

from evalshift_otel.jsonio import Json
from evalshift_otel.wire import gemini, parts
from evalshift_otel.wire.api import MALFORMED
from evalshift_otel.wire.transcript import Transcript, block

_MEDIA = {"image", "image_url", "input_image", "input_audio", "file", "input_file", "document", "audio"}


def readable(given: Json) -> Json:
    """Convert messages that have `parts`, and drop the data of images and files. Raises `ValueError`."""
    if type(given) is not list:
        return given
    for index, message in enumerate(given):
        if type(message) is dict and type(content := message.get("content")) is not str:
            if "parts" in message and content is None:
                return _from_parts(given)
            if type(content) is list:
                given[index] = {**message, "content": [_without_data(part) for part in content]}
    return given


def _without_data(part: Json) -> Json:
    return block(part["type"]) if type(part) is dict and str(part.get("type")) in _MEDIA else part


def _from_parts(messages: list[Json]) -> Json:
    transcript = Transcript()
    try:
        for message in messages:
            if "parts" not in message:
                transcript.messages.append(message)
            elif any(isinstance(part, dict) and "type" in part for part in message["parts"]):
                parts.read_messages(transcript, [message])
            else:
                gemini.read_contents(transcript, [message])
    except MALFORMED:
        raise ValueError("messages with parts of an unknown shape") from None
    return transcript.messages
