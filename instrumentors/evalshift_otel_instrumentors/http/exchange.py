"""One call to a model, with its attempts, as one span. A reply is only collected until it is over."""

from __future__ import annotations

import re
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from http import HTTPStatus
from urllib.parse import urlsplit

from opentelemetry import context

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel._internal.suppression import is_suppressed
from evalshift_otel.messages import replies
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.model import attributes, reasons
from evalshift_otel.model.records import Failure, ModelCall
from evalshift_otel.model.values import text_of
from evalshift_otel_instrumentors.http import protocols
from evalshift_otel_instrumentors.http.protocols import Protocol
from evalshift_otel_instrumentors.tracing import spans
from evalshift_otel_instrumentors.tracing.scope import Scope
from evalshift_otel_instrumentors.tracing.tracker import tracker

_GZIP = b"\x1f\x8b"
_REFUSED_CREDENTIALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_QUERY = re.compile(r"\?[\w.%-]+=\S*")
_ENDING = re.compile(
    rb'[rR]eason"\s*:\s*"\w|"done"\s*:\s*true|response\.(?:completed|incomplete)"|error"\s*:\s*[{"]'
)
"""What a reply says shortly before it is whole, in each protocol that streams plain text."""
_ERRORS = {
    status.value: f"{status.phrase.replace(' ', '').removesuffix('Error')}Error" for status in HTTPStatus
}


class Attempt:
    def __init__(self, on_end: Callable[[], None], last_event: bytes) -> None:
        self.status, self.is_cached = 0, False
        self.error = ""
        """The class of the exception that ended it. Its text is not kept: that may quote a URL or header."""
        self.is_whole = False
        self.was_sent_on = False
        """A service in this process sent the same request on, and that is recorded as the model call."""
        self.unpack: Callable[[bytes], Iterator[bytes]] | None = None
        """Undoes a compression other than gzip, piece by piece, where we see a body before its library."""
        self.reads = self._size = self._searched = 0
        self._data, self._last_event = bytearray(), last_event
        self._on_end: Callable[[], None] | None = on_end

    @property
    def has_failed(self) -> bool:
        return bool(self.error) or self.status >= HTTPStatus.MULTIPLE_CHOICES

    def feed(self, chunk: bytes) -> None:
        self.reads += 1
        self._size += len(chunk)
        if self._on_end is not None and self._size <= limits.RESPONSE_BYTES:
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

    def may_be_whole(self) -> bool:
        """Whether parsing an open stream is worth it: the first time, or once it has spoken of its end."""
        if self._searched and not _ENDING.search(self._data, max(0, self._searched - 64)):
            self._searched = len(self._data)
            return False
        self._searched = self._searched or 1
        return True

    def data(self) -> bytes:
        """Raises `Refused` past the limit, and `ValueError` if the body cannot be unpacked."""
        if self._size > limits.RESPONSE_BYTES:
            raise Refused(reasons.TOO_LARGE)
        # An application that forwards a reply reads it as it was sent, whatever its library.
        unpack = _gunzip if self._data.startswith(_GZIP) else self.unpack
        pieces, size = [], 0
        for piece in unpack(bytes(self._data)) if unpack else [bytes(self._data)]:
            pieces.append(piece)
            if (size := size + len(piece)) > limits.RESPONSE_BYTES:
                raise Refused(reasons.TOO_LARGE)
        return b"".join(pieces)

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


def _gunzip(data: bytes) -> Iterator[bytes]:
    """As far as it goes: a client stops at a stream's last event, perhaps before the gzip trailer."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        while piece := inflater.decompress(data, limits.MIB):
            yield piece
            data = inflater.unconsumed_tail
    except zlib.error:
        raise ValueError("cannot be unpacked") from None


def _server(url: str) -> dict[str, str | int]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return {attributes.SERVER_ADDRESS: parts.hostname, attributes.SERVER_PORT: port} if parts.hostname else {}


_latest: ContextVar[list[Exchange] | None] = ContextVar("evalshift_latest_exchange", default=None)


class Exchange:
    """The span is finished exactly once. `finish` and `settle` raise none of our faults."""

    def __init__(self, protocol: Protocol, call: ModelCall, scope: Scope, request: bytes) -> None:
        self._protocol, self._call, self.scope, self.request = protocol, call, scope, request
        self.attempt = Attempt(self._on_end, self._protocol.last_event)
        self.may_be_retried: Callable[[Exchange], bool] | None = None
        self._once = threading.Lock()
        self._handle = [self]  # Emptied at the end, so that no context keeps the content alive.

    @classmethod
    def begin(cls, url: str, request: bytes | None) -> Exchange | None:
        """None if the request is no model call, or is not to be recorded. Raises `Unreadable`."""
        ctx = context.get_current()
        if is_suppressed(ctx):
            return None
        try:
            if (recognised := protocols.recognise(url, request)) is None:
                return None
        except protocols.Unreadable:
            recognised = None
        # Applications often stop reading at the finish reason, and leave the stream open.
        for earlier in list(_latest.get() or ()):
            if earlier.attempt.has_failed or earlier.attempt.may_be_whole():
                earlier.settle(force=False)
        parent = tracker.enclosing(ctx)
        if parent is None and not spans.may_begin_run(ctx):
            return None
        if recognised is None or request is None:
            if parent and isinstance(parent.record, ModelCall):  # A framework records it.
                return None
            raise protocols.Unreadable
        protocol, call, body = recognised
        call.server = attributes.host_of(url)
        exchange = cls(protocol, call, spans.begin(Scope(call, parent), ctx, _server(url)), request)
        try:
            exchange._read_request(body)
            if not (call.tools and call.tools.tools):
                spans.note_origin(exchange.scope, ctx)
        except BaseException as fault:
            exchange.abandon(fault)
            return None
        return exchange

    def _read_request(self, body: Json) -> None:
        call = self._call
        try:
            self._protocol.read_request(call, body)
        except MALFORMED:
            call.input = None
            call.mark_incomplete(reasons.UNREADABLE)
        call.model = text_of(call.model)

    @property
    def is_open(self) -> bool:
        return bool(self._handle)

    @property
    def is_certain(self) -> bool:
        """Whether the request alone shows that it is to a model."""
        return not self._protocol.reply_mark

    def retry(self) -> None:
        self.attempt.let_go()
        self.attempt, self.scope.settle = Attempt(self._on_end, self._protocol.last_event), None

    def await_reply(self) -> None:
        """The reply will come as the application reads it."""
        if self.is_open:
            self.scope.settle = self.settle
            _latest.set(self._handle)

    def _on_end(self) -> None:
        if not (self.attempt.has_failed and self.may_be_retried and self.may_be_retried(self)):
            self.finish()

    def settle(self, force: bool) -> None:
        """Finish if nothing more is needed of the reply or, with `force`, in any case."""
        with guard:
            if force or self.attempt.has_failed:
                self.finish()
            elif self.is_open and (body := self._whole_reply()) is not None:
                self.finish(body)

    def _whole_reply(self) -> Json:
        try:
            return self._protocol.decode(self.attempt.data())
        except (*MALFORMED, outcomes.Refused):
            return None

    def finish(self, body: Json = None) -> None:
        """End the call, with the reply as far as it came."""
        if not self._once.acquire(blocking=False):
            return
        try:
            if self.attempt.was_sent_on or self._is_another_services():
                self._withdraw()
            elif self.attempt.has_failed:
                self._call.failure = self.attempt.failure()
            else:
                self._read_reply(body)
            self._let_go()
        except BaseException as fault:
            self.abandon(fault)
        else:
            spans.finish(self.scope)

    def _is_another_services(self) -> bool:
        if self.is_certain or self.attempt.has_failed:
            return False
        with suppress(ValueError):
            data = self.attempt.data()
            has_begun = self.attempt.is_whole or b"\n" in data
            return has_begun and not re.search(self._protocol.reply_mark, data)
        return False

    def _withdraw(self) -> None:
        """Leave the call out of its run, and out of the history that later calls are matched with."""
        self._call.kept, self._call.withdrawn, self._call.input = False, True, None
        self._call.mark_incomplete(reasons.UNREADABLE)  # For whoever imports its span, which has to end.
        if self.scope.group is not None:
            self.scope.group.own_spans -= 1

    def abandon(self, fault: BaseException) -> None:
        self._once.acquire(blocking=False)
        try:
            spans.abandon(self.scope, fault)
        finally:
            with guard:
                self._let_go()

    def _let_go(self) -> None:
        self._handle.clear()
        self.request, self.scope.settle = b"", None
        self.attempt.let_go()

    def _read_reply(self, body: Json) -> None:
        call = self._call
        try:
            body = self._protocol.decode(self.attempt.data()) if body is None else body
            if body is None:
                call.mark_incomplete(reasons.CUT_SHORT)
                return
            self._protocol.read_reply(call, body)
            replies.check_request_size(call, len(self.request))
            if self.attempt.is_cached:
                call.mark_incomplete(reasons.CACHED_REPLY)
        except MALFORMED:
            call.output, call.requested = "", None
            call.mark_incomplete(reasons.UNREADABLE if self.attempt.is_whole else reasons.CUT_SHORT)
            return
        call.response_id = text_of(call.response_id) if call.response_id else None
        if call.provider == protocols.AZURE and body.get("model"):
            call.deployment, call.model = call.model, text_of(body["model"])
