"""What came back from one HTTP request. It is only collected here: nothing is parsed until it is over."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import parse
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Failure
from evalshift_otel.model.values import text_of

_GZIP = b"\x1f\x8b"
_REFUSED_CREDENTIALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_QUERY = re.compile(r"\?[\w.%-]+=\S*")
_ERRORS = {
    status.value: f"{status.phrase.replace(' ', '').removesuffix('Error')}Error" for status in HTTPStatus
}


class Attempt:
    def __init__(self, on_end: Callable[[], None], last_event: bytes) -> None:
        self.status = 0
        self.error = ""
        """The class of the exception that ended it. Its text is not kept: that may quote a URL or header."""
        self.is_whole = False
        self.was_sent_on = False
        """A service in this process sent the same request on, and that is recorded as the model call."""
        self.unpack: Callable[[bytes], bytes] = _gunzip
        """Undoes the compression, where we see a body before its library has."""
        self.reads = 0
        self._data, self._last_event = bytearray(), last_event
        self._on_end: Callable[[], None] | None = on_end

    @property
    def has_failed(self) -> bool:
        return bool(self.error) or self.status >= HTTPStatus.MULTIPLE_CHOICES

    def feed(self, chunk: bytes) -> None:
        self.reads += 1
        if self._on_end is not None and len(self._data) <= limits.RESPONSE_BYTES:
            self._data += chunk
            if self._last_event and self._last_event in chunk and chunk.endswith(b"\n\n"):
                self.end(is_whole=True)

    def end(self, *, is_whole: bool = False) -> None:
        """No more will be read. Raises none of our faults."""
        if (on_end := self._on_end) is not None:
            self._on_end, self.is_whole = None, is_whole
            with guard:
                on_end()

    def end_with(self, body: bytes) -> None:
        self.feed(body)
        self.end(is_whole=True)

    def let_go(self) -> None:
        """The application may keep its response for long, and with it this."""
        self._on_end, self._data = None, bytearray()

    def data(self) -> bytes:
        """Raises `Refused` past the limit, and `ValueError` if it cannot be unpacked."""
        if len(self._data) > limits.RESPONSE_BYTES:
            raise Refused(reasons.TOO_LARGE)
        return self.unpack(bytes(self._data))

    def failure(self) -> Failure:
        message = ""
        if self.status >= HTTPStatus.MULTIPLE_CHOICES:
            message = f"HTTP {self.status}"
            if self.status not in _REFUSED_CREDENTIALS:  # Their replies quote keys and signed headers.
                with suppress(*MALFORMED):
                    message = f"{message} {_explanation(self.data())}"
        return Failure(self.error or _ERRORS.get(self.status, "HTTPError"), message or self.error)


def _explanation(data: bytes) -> str:
    """The message in a provider's error. The rest of it, or a proxy's page, may repeat the request."""
    body = parse(data)
    body = body[0] if isinstance(body, list) else body  # Gemini's, for a stream.
    error = body.get("error") or body
    return text_of(_QUERY.sub("", error if isinstance(error, str) else error["message"]))


def _gunzip(data: bytes) -> bytes:
    """An application that forwards a reply reads it as it was sent."""
    if not data.startswith(_GZIP):
        return data
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, limits.RESPONSE_BYTES)
    except zlib.error:
        raise ValueError("cannot be unpacked") from None
