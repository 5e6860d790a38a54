"""The three kinds of stream: server-sent events, lines of JSON, and Bedrock's.

Each provider's module has `read_request(call, body)`, `read_reply(call, body)` and `join_stream(events)`: the
unstreamed body, or None if the events stop short. All may raise `MALFORMED`.
"""

from __future__ import annotations

import struct
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Iterator

from evalshift_otel._internal.jsonio import Json, parse

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading JSON of the wrong shape raises."""


def server_events(data: bytes) -> Iterator[Json]:
    """The JSON of each event in a `text/event-stream` body. A last event that was cut is left out."""
    data = data.removeprefix(BOM_UTF8).lstrip()
    if data.startswith(b"["):  # Gemini's stream, unless events are asked for.
        yield from parse(data)
        return
    if data and not (b"data:" in data or data.startswith((b"event:", b"error:", b":"))):
        raise ValueError("not server-sent events")
    lines: list[bytes] = []
    for line in (data + b"\n").splitlines():  # The application may not have read the blank line.
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif line.startswith((b"error:", b"event: error", b"event:error", b'{"error"')):
            yield {"error": True}  # llama.cpp has a field for it, and proxies add a body of their own.
        elif not line and lines:
            payload, lines = b"\n".join(lines).strip(), []
            if payload:
                yield {"done": True} if payload == b"[DONE]" else parse(payload.decode())


def json_lines(data: bytes) -> list[Json]:
    try:
        return [parse(data)]  # It was not streamed.
    except ValueError:  # What follows the last line break was cut.
        return [parse(line) for line in data.split(b"\n")[:-1] if line.strip()]


# A frame is its length and that of its headers, a checksum, the headers, the payload and another checksum.
_PRELUDE = struct.Struct(">II4x")
_CHECKSUM = 4
# A header is the length of its name, the name, its type (7 for text), the length of its value and the value.
_IS_EVENT = b"\x0d:message-type\x07\x00\x05event"
_EVENT_TYPE = b"\x0b:event-type\x07\x00"


def bedrock_events(data: bytes) -> Iterator[Json]:
    """The model's own events, or else each as `{type: JSON}`, up to an exception or a cut frame."""
    if data[:1] not in (b"", b"\0", b"\1"):  # No frame reaches 32 MiB.
        raise ValueError("not an event stream")
    start = 0
    while start + _PRELUDE.size <= len(data):
        length, headers_length = _PRELUDE.unpack_from(data, start)
        payload, end = start + _PRELUDE.size + headers_length, start + length
        if payload + _CHECKSUM > end:
            raise ValueError("not a frame")
        headers = data[start + _PRELUDE.size : payload]
        if end > len(data) or _IS_EVENT not in headers:
            return
        rest, event = headers.partition(_EVENT_TYPE)[2], parse(data[payload : end - _CHECKSUM])
        kind = rest[1 : 1 + rest[0]].decode()
        yield parse(b64decode(event["bytes"])) if kind == "chunk" else {kind: event}
        start = end
