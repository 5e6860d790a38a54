"""The wrappers on an HTTP library's method that sends a request and returns its response."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import unquote

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Wrapper
from evalshift_otel.settings import switch
from evalshift_otel_instrumentors.http import retries
from evalshift_otel_instrumentors.http.attempt import Attempt
from evalshift_otel_instrumentors.http.exchange import Exchange


class Request(NamedTuple):
    url: str
    body: Callable[[], object]


class Library(NamedTuple):
    look: Callable[..., Request | None]
    """Takes the method's arguments. None for a request that cannot be a model call."""
    watch: Callable[[Any, Attempt], None]
    """Has the response's status and body go to the attempt."""
    is_outermost: bool = True
    """Whether OpenTelemetry's span for the request begins inside the method, and so belongs under ours."""


class _Sent(NamedTuple):
    url: str
    """Without its query, and unquoted, since libraries differ in those."""
    body: bytes | None
    unnested: Attempt | None
    """Its attempt, if the spans that begin meanwhile are not put under its own."""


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

    def __init__(self, library: Library, request: Request) -> None:
        self._library, self._request = library, request
        self._exchange: Exchange | None = None
        self._entered: Any = None
        self._flight: list[_Sent] = []

    def begin(self) -> None:
        with guard:
            url, body = self._request.url, _bytes_of(self._request.body())
            plain_url = unquote(url.partition("?")[0])
            outer = next((sent for sent in _in_flight.get() or () if sent.body == body), None)
            if outer and outer.url == plain_url:  # One library is another's transport.
                return
            exchange = self._exchange = retries.begin(url, body)
            # Another service may run in this process, as under a test client, and call models itself.
            if exchange is not None and exchange.is_certain and self._library.is_outermost:
                self._entered = exchange.scope.enter()
            if exchange is not None and outer and outer.unnested:
                outer.unnested.was_sent_on = True
            unnested = exchange.attempt if exchange is not None and self._entered is None else None
            self._flight.append(_Sent(plain_url, body, unnested))
            _in_flight.set(self._flight)

    def succeed(self, response: Any) -> Any:
        self._flight.clear()
        if (exchange := self._exchange) is not None:
            try:
                self._leave(exchange)
                self._library.watch(response, exchange.attempt)
                exchange.await_reply()
            except BaseException as fault:
                exchange.abandon(fault)
        return response

    def fail(self, error: BaseException) -> None:
        self._flight.clear()
        if (exchange := self._exchange) is not None:
            with guard:
                self._leave(exchange)
                exchange.attempt.error = type(error).__name__
                exchange.attempt.end()

    def _leave(self, exchange: Exchange) -> None:
        if self._entered is not None:
            exchange.scope.leave(self._entered)
            self._entered = None


def _sending(library: Library, client: object, args: Any, kwargs: Any) -> _Sending | None:
    with guard:
        if (request := library.look(client, *args, **kwargs)) and (switch.was_on or switch.is_on()):
            return _Sending(library, request)
    return None


def wrapper(library: Library) -> Wrapper:
    def send(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
        if (sending := _sending(library, client, args, kwargs)) is None:
            return wrapped(*args, **kwargs)
        try:
            sending.begin()
            return sending.succeed(wrapped(*args, **kwargs))
        except BaseException as error:
            sending.fail(error)
            raise

    return send


def async_wrapper(library: Library) -> Wrapper:
    async def record(sending: _Sending, send: Callable[[], Awaitable[Any]]) -> Any:
        try:
            sending.begin()
            return sending.succeed(await send())
        except BaseException as error:
            sending.fail(error)
            raise

    def send(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
        if (sending := _sending(library, client, args, kwargs)) is None:
            return wrapped(*args, **kwargs)
        return record(sending, lambda: wrapped(*args, **kwargs))

    return send
