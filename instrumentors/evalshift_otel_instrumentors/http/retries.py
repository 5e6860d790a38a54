"""The one thing that HTTP cannot show: that a request is the client's own retry, or redirect, of the last.

Where a client is not hooked here, each attempt is a span of its own, and assembly makes one call of them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from inspect import iscoroutinefunction, unwrap
from types import ModuleType
from typing import Any

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches
from evalshift_otel_instrumentors.http.exchange import Exchange

_STAINLESS = ("SyncAPIClient.request", "AsyncAPIClient.request")
METHODS = {
    "openai._base_client": _STAINLESS,
    "anthropic._base_client": _STAINLESS,
    "groq._base_client": _STAINLESS,
    "google.genai._api_client": tuple(
        f"BaseApiClient.{name}" for name in ("request", "async_request", "async_request_streamed")
    ),
    "mistralai.client.basesdk": ("BaseSDK.do_request", "BaseSDK.do_request_async"),
    "cohere.core.http_client": ("HttpClient.request", "AsyncHttpClient.request"),
    "requests.sessions": ("Session.request",),
}
"""By module, the methods that return once all their attempts are over."""

_current: ContextVar[_Retrying | None] = ContextVar("evalshift_retrying", default=None)


class _Retrying:
    """While this is open, an exchange that fails waits for the next attempt. Only the outermost opens."""

    is_open = False
    exchange: Exchange | None = None
    error = ""

    def open(self) -> None:
        if (outer := _current.get()) is None or not outer.is_open:
            _current.set(self)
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


def begin(url: str, request: bytes | None) -> Exchange | None:
    """The exchange that this request tries again, or else a new one."""
    retrying = _current.get()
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


def _around(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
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


async def _around_async(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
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


def hook(module: ModuleType, patches: Patches) -> None:
    for method in METHODS[module.__name__]:
        class_name, name = method.split(".")
        owner: Any = getattr(module, class_name, object)
        if name in vars(owner):  # If not, no call is lost.
            patches.wrap(
                owner, name, _around_async if iscoroutinefunction(unwrap(vars(owner)[name])) else _around
            )
