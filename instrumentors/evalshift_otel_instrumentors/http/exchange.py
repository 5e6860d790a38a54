"""One call to a model, with its retries, as one span."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from opentelemetry import context

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.suppression import is_suppressed
from evalshift_otel.messages import replies
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Source
from evalshift_otel.model.values import text_of
from evalshift_otel_instrumentors.http import protocols
from evalshift_otel_instrumentors.http.attempt import Attempt
from evalshift_otel_instrumentors.http.protocols import Protocol
from evalshift_otel_instrumentors.tracing import spans
from evalshift_otel_instrumentors.tracing.scope import Scope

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
        """None if the request is no model call, or is not to be recorded."""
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
            earlier.settle(force=False)
        parent = spans.enclosing(ctx)
        if parent is None and not spans.may_begin_run(ctx):
            return None
        if recognised is None or request is None:
            if not (parent and isinstance(parent.record, ModelCall)):  # Or else a framework records it.
                outcomes.count("lost", reasons.UNSUPPORTED_ENDPOINT)
            return None
        protocol, call, body = recognised
        exchange = cls(protocol, call, spans.begin(call, parent, ctx), request)
        try:
            exchange._read_request(body)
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
        self._call.kept, self._call.source, self._call.input = False, Source.HAND, None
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
        except MALFORMED:
            call.output, call.requested = "", None
            call.mark_incomplete(reasons.UNREADABLE if self.attempt.is_whole else reasons.CUT_SHORT)
            return
        call.response_id = text_of(call.response_id) if call.response_id else None
        if call.provider == protocols.AZURE and body.get("model"):
            call.deployment, call.model = call.model, text_of(body["model"])
