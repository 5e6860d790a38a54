"""Keeps forks and the end of the process away from requests in flight, and from the import of a client.

A thread inside OpenSSL, the resolver or an import holds locks that nobody would release in a forked child,
and the application's own next request could hang on them. A request that has gone on for long is waiting for
the network, and holds none.

There is no lock here, which gevent could find unpatched or a signal could leave held. Each side declares
itself first, and looks for the other second.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

POLL_SECONDS = 0.01
REQUEST_SECONDS = 1.0
IMPORT_SECONDS = 20.0

_busy_until: dict[object, float] = {}
_forks: list[None] = []


@contextmanager
def busy(seconds: float) -> Iterator[None]:
    """Hold off a fork until the block ends, but for no more than `seconds`."""
    block = object()
    try:
        while True:
            _busy_until[block] = time.monotonic() + seconds
            if not _forks:
                break
            _busy_until.pop(block, None)
            time.sleep(POLL_SECONDS)
        yield
    finally:
        _busy_until.pop(block, None)


def settle() -> None:
    """Wait until each block now busy has ended, or has had its time."""
    for block, deadline in _busy_until.copy().items():
        while block in _busy_until and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)


if sys.platform != "win32":
    os.register_at_fork(before=settle, after_in_child=_busy_until.clear)
    # Built-in functions, which no signal interrupts. The `before` that is registered last runs first.
    os.register_at_fork(
        before=partial(_forks.append, None), after_in_parent=_forks.pop, after_in_child=_forks.clear
    )
