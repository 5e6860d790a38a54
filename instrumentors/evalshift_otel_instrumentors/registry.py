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
from evalshift_otel.settings import gate

LIBRARIES = {
    "openai": ("http.openai", "openai._base_client"),
    "anthropic": ("http.anthropic", "anthropic._base_client"),
    "google-genai": ("http.genai", "google.genai._api_client"),
    "langchain-core": ("langchain.handler", "langchain_core.tracers.context"),
}
"""By distribution: our module, whose `hook(module, patches)` does the work, and the module to hook."""

_hooked: dict[str, Patches] = {}
_awaited: set[str] = set()
_installed = False


def install() -> None:
    global _installed
    _installed = True
    for library, (_, target) in LIBRARIES.items():
        if target in sys.modules:
            _hook(library, sys.modules[target])
        elif library not in _awaited:  # wrapt has no way to take an import hook back.
            _awaited.add(library)
            wrapt.register_post_import_hook(partial(_hook, library), target)


def uninstall() -> None:
    global _installed
    _installed = False
    while _hooked:
        _hooked.popitem()[1].restore()


def _hook(library: str, module: ModuleType) -> None:
    if not _installed or library in _hooked:
        return
    patches = _hooked[library] = Patches()
    with guard:
        try:
            import_module(f"{__package__}.{LIBRARIES[library][0]}").hook(module, patches)
        except (AttributeError, KeyError):
            patches.restore()
            if gate.is_open():
                outcomes.count("lost", _unsupported(library))


def _unsupported(library: str) -> Reason:
    return Reason(
        f"unsupported_{library.replace('-', '_')}",
        f"This version of {library} lacks a method that evalshift-otel hooks, so none of its calls are "
        "captured. Upgrade evalshift-otel, or record them with record_model_call().",
    )
