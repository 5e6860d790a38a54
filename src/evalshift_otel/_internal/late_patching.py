"""For an application that calls gevent's `patch_all()` after its first run, as `gunicorn --preload` may.

gevent finds the two hooks here by their entry points. It loads them in every program that it patches, so this
module imports next to nothing.
"""

from __future__ import annotations

import sys
from typing import Any

network_packages: set[str] = set()
"""Those that we have imported, and that the application may go on to use too."""


def will_patch_all(event: object) -> None:
    """A thread from before the patching cannot share a socket or a lock with greenlets, or end cleanly."""
    if background := sys.modules.get("evalshift_otel._internal.background"):
        background.dismiss_all()


def did_patch_module(event: Any) -> None:
    """Give our network packages the `SSLContext` that they would get if imported from now on.

    With the one that urllib3 took before, every HTTPS call would end in a `RecursionError`.
    """
    if event.module_name != "ssl" or not network_packages:
        return
    original = sys.modules["gevent.monkey"].get_original("ssl", "SSLContext")
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] in network_packages:
            names = getattr(module, "__dict__", {})
            if names.get("SSLContext") is original:
                names["SSLContext"] = event.target.SSLContext
