"""One call to a model as one span, through all the attempts that its client makes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from io import BytesIO
from typing import Any

from opentelemetry import context

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.suppression import is_suppressed
from evalshift_otel.messages import replies
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.values import text_of
from evalshift_otel_instrumentors.http import protocols
from evalshift_otel_instrumentors.http.tee import Reply
from evalshift_otel_instrumentors.tracing import spans
from evalshift_otel_instrumentors.tracing.scope import Scope
from evalshift_otel_instrumentors.tracing.tracker import tracker

# Each holds a list that its one item leaves when it is over, so that no copy of a context keeps it alive.
_in_flight: ContextVar[Sequence[Exchange]] = ContextVar("evalshift_in_flight", default=())
_being_read: ContextVar[Sequence[Exchange]] = ContextVar("evalshift_being_read", default=())
_retrying: ContextVar[Sequence[Retries]] = ContextVar("evalshift_retrying", default=())


class Retries:
    """While a client's retrying method runs, an exchange that fails waits for the next attempt.

    Where a client is not hooked, each attempt is a span of its own, and assembly makes one call of them.
    """

    def __init__(self) -> None:
        self.running = [self]
        self.last: Exchange | None = None

    def begin(self) -> None:
        if not _retrying.get():
            _retrying.set(self.running)

    def end(self, response: object, error: str = "") -> None:
        with guard:
            if self.last is not None and self.last.reply.has_failed:
                self.last.reply.error = error or self.last.reply.error
                self.last.settle(force=True)


class Exchange:
    """One request that may be to a model. Its span is finished exactly once, or goes to the next attempt.

    `body` may be a `partial` that gives it as it is when it is sent. `watch` has a response's status and body
    go to a `Reply`. With `nests`, spans that begin while the request is in flight are put under its own.
    """

    # These are set once the request is known to be a model call.
    reply: Reply
    _protocol: protocols.Protocol
    _call: ModelCall
    _scope: Scope

    def __init__(self, url: str, body: object, watch: Callable[[Any, Reply], None], nests: bool) -> None:
        self._url, self._body, self._watch, self._nests = url, body, watch, nests
        self.running = [self]
        self._unfinished: list[Exchange] = []
        self._retries: Sequence[Retries] = ()
        self._is_entered = self._is_unreadable = False
        self._was_sent_on = False
        """A service in this process sent the same request on, and that is recorded as the model call."""

    def begin(self) -> None:
        with guard:
            self._request: bytes | None = _bytes_of(self._body)
            self._place: protocols.Place = protocols.place_of(self._url.partition("?")[0])
            outer = next((sent for sent in _in_flight.get() if sent._request == self._request), None)
            if outer and outer._place.url == self._place.url:  # One library is another's transport.
                return
            _in_flight.set(self.running)
            self._retries = _retrying.get()
            if not (self._take_over() or self._start()):
                return
            for retries in self._retries:
                retries.last = self
            # Another service may run in this process, as under a test client, and call models itself.
            if self._nests and not self._protocol.reply_mark:
                self._is_entered = True
                self._scope.enter()
            if outer and not outer._is_entered:
                outer._was_sent_on = True

    def _take_over(self) -> bool:
        """Go on with the span of the attempt before, if that failed with the same request."""
        last = next((retries.last for retries in self._retries), None)
        if last is None or not last.reply.has_failed:
            return False
        if last._request == self._request and last._claim():
            last.reply.let_go()
            self._open(last._protocol, last._call, last._scope)
        else:
            last.settle(force=True)
        return bool(self._unfinished)

    def _start(self) -> bool:
        """Begin a span, if the request is a model call that can be read and is to be recorded."""
        ctx = context.get_current()
        if is_suppressed(ctx) or not (recognised := protocols.recognise(self._place, self._request)):
            return False
        # Applications often stop reading at the finish reason, and leave the stream open.
        for earlier in list(_being_read.get()):
            if earlier.reply.has_failed or earlier.reply.may_be_whole():
                earlier.settle(force=False)
        parent = tracker.enclosing(ctx)
        if parent is None and not spans.may_begin_run(ctx):
            return False
        protocol, call, body = recognised
        if protocol is None:
            self._is_unreadable = not (parent and isinstance(parent.record, ModelCall))  # A framework has it.
            return False
        self._open(protocol, call, spans.begin(Scope(call, parent), ctx, self._place.attributes))
        try:
            protocol.read_request(call, body)
            if not (call.tools and call.tools.tools):
                spans.note_origin(self._scope, ctx)
        except BaseException as fault:
            self._abandon(fault)
        return bool(self._unfinished)

    def _open(self, protocol: protocols.Protocol, call: ModelCall, scope: Scope) -> None:
        self._protocol, self._call, self._scope = protocol, call, scope
        self.reply = Reply(self._on_reply_end, protocol.last_event)
        self._unfinished.append(self)

    def end(self, response: object, error: str = "") -> None:
        """The sending method has returned a `response`, or has raised an exception of the class `error`."""
        with guard:
            if self._is_entered:
                self._scope.leave()
            if self._is_unreadable and not self._was_sent_on:
                self._is_unreadable = False
                outcomes.count("lost", reasons.UNSUPPORTED_ENDPOINT)
        if not self._unfinished:
            return
        try:
            if error:
                self.reply.error = error
                self.reply.end()
            else:
                self._watch(response, self.reply)
            if self._unfinished:  # The reply will come as the application reads it, or a retry may.
                self._scope.settle = self.settle
                _being_read.set(self._unfinished)
        except BaseException as fault:
            self._abandon(fault)

    def _on_reply_end(self) -> None:
        if not (self.reply.has_failed and any(retries.last is self for retries in self._retries)):
            self._finish()

    def settle(self, force: bool) -> None:
        """Finish if nothing more is needed of the reply or, with `force`, in any case."""
        with guard:
            if force or self.reply.has_failed:
                self._finish()
            elif self._unfinished:
                with suppress(*MALFORMED, outcomes.Refused):
                    if (body := self._protocol.decode(self.reply.data())) is not None:
                        self._finish(body)

    def _claim(self) -> bool:
        """True for only one caller, in any thread, who then has to finish the span."""
        with suppress(IndexError):
            self._unfinished.pop()
            self._scope.settle = None
            return True
        return False

    def _finish(self, body: Json = None) -> None:
        """End the call, with the reply as far as it came."""
        if not self._claim():
            return
        try:
            if self._was_sent_on or self._is_another_services():
                self._withdraw()
            elif self.reply.has_failed:
                self._call.failure = self.reply.failure()
            else:
                self._read_reply(body)
            self.reply.let_go()
        except BaseException as fault:
            self._abandon(fault)
        else:
            spans.finish(self._scope)

    def _is_another_services(self) -> bool:
        if self._protocol.reply_mark and not self.reply.has_failed:
            with suppress(ValueError):
                data = self.reply.data()
                has_begun = self.reply.is_whole or b"\n" in data
                return has_begun and not re.search(self._protocol.reply_mark, data)
        return False

    def _withdraw(self) -> None:
        """Leave the call out of its run, and out of the history that later calls are matched with."""
        self._call.kept, self._call.withdrawn, self._call.input = False, True, None
        self._call.mark_incomplete(reasons.UNREADABLE)  # For whoever imports its span, which has to end.
        if self._scope.group is not None:
            self._scope.group.own_spans -= 1

    def _abandon(self, fault: BaseException) -> None:
        self._unfinished.clear()
        self._scope.settle = None
        try:
            spans.abandon(self._scope, fault)
        finally:
            with guard:
                self.reply.let_go()

    def _read_reply(self, body: Json) -> None:
        call = self._call
        try:
            body = self._protocol.decode(self.reply.data()) if body is None else body
            if body is None:
                call.mark_incomplete(reasons.CUT_SHORT)
                return
            if not replies.has_failed(call, body):
                self._protocol.api.read_reply(call, body)
            replies.check_request_size(call, len(self._request or b""))
            if self.reply.is_cached:
                call.mark_incomplete(reasons.CACHED_REPLY)
        except MALFORMED:
            call.output, call.requested = "", None
            call.mark_incomplete(reasons.UNREADABLE if self.reply.is_whole else reasons.CUT_SHORT)
            return
        call.response_id = text_of(call.response_id) if call.response_id else None
        if call.provider == protocols.AZURE and body.get("model"):
            call.deployment, call.model = call.model, text_of(body["model"])


def _bytes_of(given: object) -> bytes | None:
    """None for an iterator or a file, which we must not use up."""
    body = given() if type(given) is partial else given
    if isinstance(body, BytesIO):
        return body.getvalue()[body.tell() :]
    if isinstance(body, str):
        return body.encode(errors="replace")
    return bytes(body) if isinstance(body, (bytes, bytearray, memoryview)) else None
