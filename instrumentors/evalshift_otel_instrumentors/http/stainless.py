"""The hooks that `openai` and `anthropic` share: both clients are generated from one template."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches
from evalshift_otel.messages.api import Api
from evalshift_otel_instrumentors.http import tee
from evalshift_otel_instrumentors.http.exchange import Exchange

_sending: ContextVar[_Sending | None] = ContextVar("evalshift_sending", default=None)


class _Sending:
    """`with` this around a client's `request`, which spans all of its retries."""

    def __init__(self, exchange: Exchange, client: object) -> None:
        self.exchange, self.client = exchange, client
        self.request: Any = None
        self.response: Any = None
        self._outer: Any = None

    def __enter__(self) -> None:
        self._token = _sending.set(self)
        with guard:
            self._outer = self.exchange.scope.enter()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        exchange, request, response = self.exchange, self.request, self.response
        self.request = self.response = None
        with guard:
            if _sending.get() is self:  # Not so if a suspended coroutine is closed from elsewhere.
                _sending.reset(self._token)
            if self._outer is not None:
                exchange.scope.leave(self._outer)
            exchange.request = getattr(request, "_content", None)
            if error is None and response is not None:
                exchange.is_event_stream |= "event-stream" in response.headers.get("content-type", "")
                if not hasattr(response, "_content"):
                    tee.watch(response, exchange)
                    return
                exchange.feed(response.content)
        exchange.finish(error, read_all=True)


def hook(module: ModuleType, patches: Patches, provider: str, apis: dict[str, Api]) -> None:
    """`apis` has the format of each endpoint that we record, by the end of its path."""

    def begin(client: object, args: Any, kwargs: Any) -> _Sending | None:
        with guard:
            options = args[1] if len(args) > 1 else kwargs["options"]
            path = str(options.url).partition("?")[0]
            api = next((api for ending, api in apis.items() if path.endswith(ending)), None)
            if api is not None and options.method.lower() == "post":
                body = options.json_data
                exchange = Exchange.begin(
                    api, provider, body.get("model") if isinstance(body, dict) else None
                )
                if exchange is not None:
                    exchange.is_event_stream = bool(kwargs.get("stream"))
                    return _Sending(exchange, client)
        return None

    def request(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
        sending = begin(client, args, kwargs)
        if sending is None:
            return wrapped(*args, **kwargs)
        with sending:
            return wrapped(*args, **kwargs)

    async def async_request(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
        sending = begin(client, args, kwargs)
        if sending is None:
            return await wrapped(*args, **kwargs)
        with sending:
            return await wrapped(*args, **kwargs)

    patches.wrap(module.BaseClient, "_build_request", _on_build_request)
    for client, wrapper in ((module.SyncAPIClient, request), (module.AsyncAPIClient, async_request)):
        patches.wrap(client, "_process_response", _on_process_response)
        patches.wrap(client, "request", wrapper)


def _on_build_request(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
    request = wrapped(*args, **kwargs)
    if (sending := _sending.get()) and sending.client is client:
        sending.request = request
    return request


def _on_process_response(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
    if (sending := _sending.get()) and sending.client is client:
        sending.response = kwargs.get("response")
    return wrapped(*args, **kwargs)
