"""Hooks each library when the application imports it. We import none of them ourselves.

Until capture is on, a hook only looks at the switch, and the code behind it is not loaded.
"""

from __future__ import annotations

import sys
from functools import cache, partial
from importlib import import_module
from inspect import iscoroutinefunction, unwrap
from types import ModuleType, SimpleNamespace
from typing import Any

import wrapt

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel._internal.patching import Patches, Wrapper
from evalshift_otel.settings import switch

_HTTPX = ("Httpx", "Client.send", "await AsyncClient.send")
_STAINLESS = ("Client", "SyncAPIClient.request", "AsyncAPIClient.request")
_GENAI = ("request", "async_request", "async_request_streamed")
_METHODS = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests.adapters": ("Requests", "HTTPAdapter.send"),
    "aiohttp.client": ("Aiohttp", "await ClientSession._request"),
    "botocore.endpoint": ("Botocore", "Endpoint.make_request"),
    "dspy._vendor.lm15.transports": ("Dspy", "StdlibTransport.stream", "StdlibAsyncTransport._do_stream"),
    "websockets.client": ("WebSockets", "ClientProtocol.connect"),
    "websocket._core": ("WebSockets", "WebSocket.connect"),
    "openai._base_client": _STAINLESS,
    "anthropic._base_client": _STAINLESS,
    "groq._base_client": _STAINLESS,
    "google.genai._api_client": ("Client", *(f"BaseApiClient.{name}" for name in _GENAI)),
    "mistralai.client.basesdk": ("Client", "BaseSDK.do_request", "BaseSDK.do_request_async"),
    "cohere.core.http_client": ("Client", "HttpClient.request", "AsyncHttpClient.request"),
    "requests.sessions": ("Client", "Session.request"),
}
"""By module: its class in `http.libraries`, and the methods that send a request or retry one.

With `await`, a method is awaited even if a mock has put a plain function in its place.
"""

_LANGCHAIN = "langchain_core.tracers.context"
_UNSUPPORTED = (
    "This version of {} lacks a method that evalshift-otel hooks, so none of its calls are "
    "captured. Upgrade evalshift-otel, or record them with record_model_call()."
)

_hooked: dict[str, Patches] = {}
_awaited: set[str] = set()
_installed = False


class LangChainHandler:
    """LangChain attaches no handler of ours to a run that has one of this class already."""


def install() -> None:
    global _installed
    _installed = True
    for target in (*_METHODS, _LANGCHAIN):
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
                _hook_langchain(module, patches)
            else:
                _hook_methods(module, patches, *_METHODS[target])
        except (AttributeError, KeyError):
            patches.restore()
            # An old WebSocket library is most likely there for something other than models.
            if switch.is_on() and not target.startswith("websocket"):
                library = target.partition(".")[0]
                outcomes.count("lost", Reason(f"unsupported_{library}", _UNSUPPORTED.format(library)))


def _hook_langchain(module: ModuleType, patches: Patches) -> None:
    def handler() -> Any:
        with guard:
            return import_module(f"{__package__}.langchain.handler").ATTACHED if switch.is_on() else None

    def detach() -> None:
        module._configure_hooks[:] = [entry for entry in module._configure_hooks if entry[0] is not variable]

    variable = SimpleNamespace(get=handler)  # LangChain expects a context variable, and asks it at each run.
    module.register_configure_hook(variable, inheritable=True, handle_class=LangChainHandler)
    patches.undoings.append(detach)


def _hook_methods(module: ModuleType, patches: Patches, library: str, *paths: str) -> None:
    for path in paths:
        class_name, name = path.removeprefix("await ").split(".")
        owner: Any = getattr(module, class_name, object)
        if library != "Client" or name in vars(owner):  # Without the hook on its retries, no call is lost.
            is_async = path.startswith("await ") or iscoroutinefunction(unwrap(vars(owner)[name]))
            patches.wrap(owner, name, _once_on(library, module, is_async))


def _once_on(library: str, module: ModuleType, is_async: bool) -> Wrapper:
    """A wrapper that passes each call on until capture is on, and from then on is the library's."""

    @cache
    def load() -> Any:
        return getattr(import_module(f"{__package__}.http.libraries"), library)(module, is_async)

    def wrapper(method: Any, instance: object, args: Any, kwargs: Any) -> Any:
        loaded = None
        with guard:
            loaded = load() if switch.was_on or switch.is_on() else None
        return loaded(method, instance, args, kwargs) if loaded else method(*args, **kwargs)

    return load() if switch.is_on() else wrapper
