"""One request to a model, and its reply, as a `chat` span. Nothing is parsed until the reply is over."""

from __future__ import annotations

import threading
from contextvars import ContextVar

from opentelemetry import context

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel._internal.suppression import is_suppressed
from evalshift_otel.messages.api import MALFORMED, Api, server_events
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Failure, ModelCall, Source
from evalshift_otel.model.values import text_of
from evalshift_otel.settings import gate
from evalshift_otel.tracing import spans
from evalshift_otel.tracking.scope import Scope

_last_stream: ContextVar[list[Exchange] | None] = ContextVar("evalshift_last_stream", default=None)


class Exchange:
    """No method raises, and the span is finished exactly once."""

    def __init__(self, api: Api, call: ModelCall, scope: Scope) -> None:
        self._api, self._call, self.scope = api, call, scope
        self.request: bytes | None = None
        self.is_event_stream = False
        self._chunks: list[bytes] = []
        self._received = 0
        self._once = threading.Lock()
        self._handle = [self]

    @classmethod
    def begin(cls, api: Api, provider: str, model: object) -> Exchange | None:
        """None if the call is not to be recorded."""
        with guard:
            if not (gate.opened or gate.is_open()):
                return None
            # Applications often stop reading at the finish reason, and leave the stream open.
            for earlier in list(_last_stream.get() or ()):
                earlier.settle(force=False)
            ctx = context.get_current()
            parent = spans.enclosing(ctx)
            if is_suppressed(ctx) or (parent is None and not spans.may_begin_run(ctx)):
                return None
            call = ModelCall(source=Source.HOOK, provider=provider, model=text_of(model or ""))
            return cls(api, call, spans.begin(call, parent, ctx))
        return None

    def await_stream(self) -> None:
        """The reply will come as the application reads it."""
        self.scope.settle = self.settle
        _last_stream.set(self._handle)

    def feed(self, chunk: bytes) -> None:
        self._received += len(chunk)
        if self._received <= limits.RESPONSE_BYTES:
            self._chunks.append(chunk)
        elif self._claim():
            spans.abandon(self.scope, Refused(reasons.TOO_LARGE))

    def settle(self, force: bool) -> None:
        """Finish if the reply is whole already or, with `force`, in any case."""
        body = None
        with guard:
            if not force and (not self._handle or (body := self._whole_reply()) is None):
                return
        self.finish(body=body)

    def _whole_reply(self) -> Json:
        try:
            return self._reply()
        except MALFORMED:
            return None

    def finish(
        self, error: BaseException | None = None, *, body: Json = None, read_all: bool = False
    ) -> None:
        """End the call: with the `error` that the application got, or with the reply as far as it came."""
        data = self._chunks
        if not self._claim():
            return
        call = self._call
        try:
            self._read_request()
            if error is not None:
                call.failure = Failure(type(error).__name__, text_of(error))
            else:
                self._read_reply(body, data, read_all)
        except Exception as fault:
            spans.abandon(self.scope, fault)
        else:
            spans.finish(self.scope)
        self.request = None

    def _claim(self) -> bool:
        first = self._once.acquire(blocking=False)
        self._handle.clear()
        self._chunks, self._received, self.scope.settle = [], limits.RESPONSE_BYTES, None
        return first

    def _read_request(self) -> None:
        call = self._call
        try:
            if self.request is None:
                raise ValueError
            self._api.read_request(call, parse(self.request))
            call.model, call.size = text_of(call.model), len(self.request)
        except MALFORMED:
            call.input, call.model = None, text_of(call.model)
            call.mark_incomplete(reasons.UNREADABLE)

    def _reply(self, chunks: list[bytes] | None = None) -> Json:
        data = b"".join(self._chunks if chunks is None else chunks)
        if not self.is_event_stream:
            return parse(data)
        if b"data:" not in data and data.strip() and not data.startswith((b"event:", b":")):
            raise ValueError("not server-sent events")
        return self._api.join_stream(server_events(data))

    def _read_reply(self, body: Json, chunks: list[bytes], read_all: bool) -> None:
        call = self._call
        try:
            body = self._reply(chunks) if body is None else body
            if body is None:
                call.mark_incomplete(reasons.CUT_SHORT)
            else:
                self._api.read_reply(call, body)
                call.response_id = text_of(call.response_id) if call.response_id else None
                call.size += len(call.output)
        except MALFORMED:
            call.output, call.requested = "", None
            call.mark_incomplete(
                reasons.UNREADABLE if read_all or self.is_event_stream else reasons.CUT_SHORT
            )
