"""The wrappers on an HTTP library's method that sends a request, and on a client's method that retries it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from io import BytesIO
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import unquote

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel.model import reasons
from evalshift_otel_instrumentors.http import tee
from evalshift_otel_instrumentors.http.exchange import Exchange
from evalshift_otel_instrumentors.http.protocols import Unreadable

Request = tuple[str, object]
"""A URL, and a body or a `partial` that gives the body as it is when the request is sent."""


class Library:
    """An instance is the wrapper on one sending method, which may have to be awaited."""

    is_outermost = True
    """Whether OpenTelemetry's span for the request begins inside the method, and so belongs under ours."""
    look: Callable[..., Request | None]
    """Takes the method's arguments, and returns None for a request that cannot be a model call."""
    watch: Callable[..., None]
    """Takes the response and an `Attempt`, to which it has the status and the body go."""

    def __init__(self, module: ModuleType, is_async: bool) -> None:
        self.module, self._is_async = module, is_async
        self.tee = tee.AsyncBody if is_async else tee.Body

    def __call__(self, send: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
        request = None
        with guard:
            request = self.look(client, *args, **kwargs)
        if request is None:
            return send(*args, **kwargs)
        sending = _Sending(self)
        if self._is_async:
            return self._send_async(sending, request, partial(send, *args, **kwargs))
        try:
            sending.begin(*request)
            return sending.succeed(send(*args, **kwargs))
        except BaseException as error:
            sending.fail(error)
            raise

    async def _send_async(self, sending: _Sending, request: Request, send: Callable[[], Any]) -> Any:
        try:
            sending.begin(*request)
            return sending.succeed(await send())
        except BaseException as error:
            sending.fail(error)
            raise


class _Sent(NamedTuple):
    url: str
    """Without its query, and unquoted, since libraries differ in those."""
    body: bytes | None
    unnested: _Sending | None
    """Its sending, if the spans that begin meanwhile are not put under one of its own."""


_in_flight: ContextVar[list[_Sent] | None] = ContextVar("evalshift_in_flight", default=None)


def _bytes_of(body: object) -> bytes | None:
    """None for an iterator or a file, which we must not use up."""
    if isinstance(body, BytesIO):
        return body.getvalue()[body.tell() :]
    if isinstance(body, str):
        return body.encode(errors="replace")
    return bytes(body) if isinstance(body, (bytes, bytearray, memoryview)) else None


class _Sending:
    """Not a context manager: a `KeyboardInterrupt` in `begin` or `succeed` must reach `fail` too."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._exchange: Exchange | None = None
        self._flight: list[_Sent] = []
        self._is_lost = False

    def begin(self, url: str, given: object) -> None:
        with guard:
            body = _bytes_of(given() if type(given) is partial else given)
            plain_url = unquote(url.partition("?")[0])
            outer = next((sent for sent in _in_flight.get() or () if sent.body == body), None)
            if outer and outer.url == plain_url:  # One library is another's transport.
                return
            try:
                exchange = self._exchange = _begin_or_retry(url, body)
            except Unreadable:
                exchange, self._is_lost = None, True
            # Another service may run in this process, as under a test client, and call models itself.
            if exchange is not None and exchange.is_certain and self._library.is_outermost:
                exchange.scope.enter()
            if exchange is not None and outer and outer.unnested:
                outer.unnested._note_sent_on()
            unnested = None if exchange is not None and exchange.scope.entered else self
            self._flight.append(_Sent(plain_url, body, unnested))
            _in_flight.set(self._flight)

    def _note_sent_on(self) -> None:
        """A service in this process sent the same request on, and that is recorded as the model call."""
        self._is_lost = False
        if self._exchange is not None:
            self._exchange.attempt.was_sent_on = True

    def _land(self) -> None:
        self._flight.clear()
        if self._is_lost:
            self._is_lost = False
            outcomes.count("lost", reasons.UNSUPPORTED_ENDPOINT)

    def succeed(self, response: Any) -> Any:
        with guard:
            self._land()
        if (exchange := self._exchange) is not None:
            try:
                exchange.scope.leave()
                self._library.watch(response, exchange.attempt)
                exchange.await_reply()
            except BaseException as fault:
                exchange.abandon(fault)
        return response

    def fail(self, error: BaseException) -> None:
        with guard:
            self._land()
        if (exchange := self._exchange) is not None:
            with guard:
                exchange.scope.leave()
                exchange.attempt.error = type(error).__name__
                exchange.attempt.end()


_retrying: ContextVar[_Retrying | None] = ContextVar("evalshift_retrying", default=None)


class _Retrying:
    """While a client's retrying method is open, an exchange that fails waits for the next attempt.

    Where a client is not hooked, each attempt is a span of its own, and assembly makes one call of them.
    """

    is_open = False
    exchange: Exchange | None = None
    error = ""

    def open(self) -> None:
        if (outer := _retrying.get()) is None or not outer.is_open:
            _retrying.set(self)
            self.is_open = True

    def holds(self, exchange: Exchange) -> bool:
        return self.is_open and self.exchange is exchange

    def give_up(self) -> None:
        exchange, self.exchange = self.exchange, None
        if exchange is not None:
            with guard:
                if exchange.attempt.has_failed:
                    exchange.attempt.error = self.error or exchange.attempt.error
                    exchange.finish()


def _begin_or_retry(url: str, request: bytes | None) -> Exchange | None:
    """The exchange that this request tries again, or else a new one."""
    retrying = _retrying.get()
    if retrying is None or not retrying.is_open:
        return Exchange.begin(url, request)
    last = retrying.exchange
    if last is not None and last.is_open and last.attempt.has_failed:
        if last.request == request:
            last.retry()
            return last
        last.finish()
    if exchange := Exchange.begin(url, request):
        retrying.exchange = exchange
        exchange.may_be_retried = retrying.holds
    return exchange


def around_retries(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
    retrying = _Retrying()
    try:
        retrying.open()
        return wrapped(*args, **kwargs)
    except BaseException as error:
        retrying.error = type(error).__name__
        raise
    finally:
        retrying.is_open = False  # Not in a method, which a `KeyboardInterrupt` could keep from starting.
        retrying.give_up()


async def around_retries_async(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
    retrying = _Retrying()
    try:
        retrying.open()
        return await wrapped(*args, **kwargs)
    except BaseException as error:
        retrying.error = type(error).__name__
        raise
    finally:
        retrying.is_open = False
        retrying.give_up()
