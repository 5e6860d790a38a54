"""For an application that calls gevent's `patch_all()` after its first run, as `gunicorn --preload` may.

gevent finds the two hooks here by their entry points. It loads them in every program that it patches, so this
module imports next to nothing.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_loaded_for_us: set[str] = set()


def import_client(name: str) -> ModuleType:
    """Import a module that brings in network libraries, which the application may go on to use too."""
    before = set(sys.modules)
    try:
        return import_module(name)
    finally:
        _loaded_for_us.update(set(sys.modules) - before)


def will_patch_all(event: object) -> None:
    """A thread from before the patching cannot share a socket or a lock with greenlets, or end cleanly."""
    if background := sys.modules.get("evalshift_otel._internal.background"):
        background.dismiss_all()


def did_patch_module(event: Any) -> None:
    """Give the libraries that we brought in what they would have got, had they been imported from now on.

    With the `SSLContext` that urllib3 took before, every HTTPS call would end in a `RecursionError`.
    """
    if not _loaded_for_us:
        return
    get_original, patched = sys.modules["gevent.monkey"].get_original, {}
    for name, value in vars(event.target).copy().items():
        original = get_original(event.target.__name__, name)
        if original is not value and callable(original):
            patched[id(original)] = value
    for name in _loaded_for_us.copy():
        module = sys.modules.get(name)
        if isinstance(module, ModuleType) and name.partition(".")[0] not in sys.stdlib_module_names:
            names = vars(module)
            names.update({key: patched[id(old)] for key, old in names.items() if id(old) in patched})
