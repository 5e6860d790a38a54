"""Hooks each library when the application imports it. We import none of them ourselves."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

import wrapt

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel._internal.patching import Patches
from evalshift_otel.settings import switch
from evalshift_otel_instrumentors.http import retries

_HOOKS = {
    "httpx": "http.httpx",
    "httpx2": "http.httpx",
    "requests.adapters": "http.requests",
    "aiohttp.client": "http.aiohttp",
    "botocore.endpoint": "http.botocore",
    "dspy._vendor.lm15.transports": "http.dspy",
    **dict.fromkeys(retries.METHODS, "http.retries"),
    "langchain_core.tracers.context": "langchain.handler",
}
"""By the module to hook: ours, whose `hook(module, patches)` does the work."""

_hooked: dict[str, Patches] = {}
_awaited: set[str] = set()
_installed = False


def install() -> None:
    global _installed
    _installed = True
    for target in _HOOKS:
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
            import_module(f"{__package__}.{_HOOKS[target]}").hook(module, patches)
        except (AttributeError, KeyError):
            patches.restore()
            if switch.is_on():
                outcomes.count("lost", _unsupported(target.partition(".")[0]))


def _unsupported(library: str) -> Reason:
    return Reason(
        f"unsupported_{library}",
        f"This version of {library} lacks a method that evalshift-otel hooks, so none of its calls are "
        "captured. Upgrade evalshift-otel, or record them with record_model_call().",
    )
