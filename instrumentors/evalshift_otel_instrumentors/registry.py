"""Hooks each library when the application imports it. We import none of them ourselves.

Until capture is on, a hook only looks at the switch, and the code behind it is not loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from inspect import iscoroutinefunction, unwrap
from types import ModuleType
from typing import Any

import wrapt

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel._internal.patching import Patches, Wrapper
from evalshift_otel.settings import switch

_HTTPX = ("Httpx", "Client.send", "AsyncClient.send")
_SENDING = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests.adapters": ("Requests", "HTTPAdapter.send", None),
    "aiohttp.client": ("Aiohttp", None, "ClientSession._request"),
    "botocore.endpoint": ("Botocore", "Endpoint.make_request", None),
    "dspy._vendor.lm15.transports": ("Dspy", "StdlibTransport.stream", "StdlibAsyncTransport._do_stream"),
    "websockets.client": ("WebSockets", "ClientProtocol.connect", None),
    "websocket._core": ("WebSockets", "WebSocket.connect", None),
}
"""By module: its class in `http.libraries`, and its blocking and async methods that send a request."""

_STAINLESS = ("SyncAPIClient.request", "AsyncAPIClient.request")
_RETRYING = {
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

_LANGCHAIN = "langchain_core.tracers.context"

_hooked: dict[str, Patches] = {}
_awaited: set[str] = set()
_installed = False


def install() -> None:
    global _installed
    _installed = True
    for target in (*_SENDING, *_RETRYING, _LANGCHAIN):
        if target in sys.modules:
            _hook(target, sys.modules[target])
        elif target not in _awaited:  # wrapt has no way to take an import hook back.
            _awaited.add(target)
            wrapt.register_post_import_hook(partial(_hook, target), target)


def uninstall() -> None:
    global _installed
    _installed = False
    while _hooked:
        _hooked.popitem()[1].restore()


def _hook(target: str, module: ModuleType) -> None:
    if not _installed or target in _hooked:
        return
    patches = _hooked[target] = Patches()
    with guard:
        try:
            if target == _LANGCHAIN:
                from evalshift_otel_instrumentors import langchain

                langchain.hook(module, patches)
            elif target in _SENDING:
                _hook_sending(module, patches, *_SENDING[target])
            else:
                _hook_retrying(module, patches, _RETRYING[target])
        except (AttributeError, KeyError):
            patches.restore()
            # An old WebSocket library is most likely there for something other than models.
            if switch.is_on() and not target.startswith("websocket"):
                outcomes.count("lost", _unsupported(target.partition(".")[0]))


def _hook_sending(module: ModuleType, patches: Patches, library: str, *methods: str | None) -> None:
    def load(is_async: bool) -> Any:
        from evalshift_otel_instrumentors.http import libraries

        return getattr(libraries, library)(module, is_async)

    for method, is_async in zip(methods, (False, True), strict=True):
        if method:
            class_name, name = method.split(".")
            patches.wrap(getattr(module, class_name), name, _once_on(partial(load, is_async)))


def _hook_retrying(module: ModuleType, patches: Patches, methods: tuple[str, ...]) -> None:
    def load(method: Callable[..., Any]) -> Wrapper:
        from evalshift_otel_instrumentors.http import sending

        return sending.around_retries_async if iscoroutinefunction(unwrap(method)) else sending.around_retries

    for class_name, name in (method.split(".") for method in methods):
        owner: Any = getattr(module, class_name, object)
        if name in vars(owner):  # If not, no call is lost.
            patches.wrap(owner, name, _once_on(partial(load, vars(owner)[name])))


def _once_on(load: Callable[[], Wrapper]) -> Wrapper:
    """A wrapper that passes each call on until capture is on, and from then on is the one from `load`."""
    load = cache(load)
    if switch.is_on():
        return load()

    def wrapper(method: Callable[..., Any], instance: object, args: Any, kwargs: Any) -> Any:
        loaded = None
        with guard:
            loaded = load() if switch.was_on or switch.is_on() else None
        return loaded(method, instance, args, kwargs) if loaded else method(*args, **kwargs)

    return wrapper


def _unsupported(library: str) -> Reason:
    return Reason(
        f"unsupported_{library}",
        f"This version of {library} lacks a method that evalshift-otel hooks, so none of its calls are "
        "captured. Upgrade evalshift-otel, or record them with record_model_call().",
    )
