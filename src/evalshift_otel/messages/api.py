"""What a provider's format must offer, and the server-sent events that they all stream in."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import Protocol

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.model.records import ModelCall

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading JSON of the wrong shape raises."""


class Api(Protocol):
    """Each format's module is one of these. All three functions may raise `MALFORMED`."""

    def read_request(self, call: ModelCall, body: Json) -> None: ...

    def read_reply(self, call: ModelCall, body: Json) -> None: ...

    def join_stream(self, events: Iterable[Json]) -> Json:
        """The body that the reply would have had unstreamed, or None if the events stop short of its end."""


def server_events(data: bytes) -> Iterator[Json]:
    """The JSON of each event in a `text/event-stream` body. A last event that was cut is left out."""
    lines: list[bytes] = []
    for line in data.removeprefix(BOM_UTF8).splitlines():
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif not line and lines:
            payload, lines = b"\n".join(lines).strip(), []
            if payload:
                yield {"done": True} if payload == b"[DONE]" else parse(payload.decode())
