"""Keeps forks and the end of the process away from requests in flight.

A thread inside OpenSSL, the resolver or an import holds locks that nobody would release in a forked child,
and the application's own next request could hang on them. A request that has gone on for long is waiting for
the network, and holds none.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_BUSY_SECONDS = 1.0

_changed = threading.Condition()
_began: dict[int, float] = {}
_forking: set[int] = set()


@contextmanager
def request() -> Iterator[None]:
    with _changed:
        _changed.wait_for(lambda: not _forking)
        _began[threading.get_ident()] = time.monotonic()
    try:
        yield
    finally:
        with _changed:
            del _began[threading.get_ident()]
            _changed.notify_all()


def settle() -> None:
    """Wait until each request now in flight has ended, or is a second old."""
    with _changed:
        if _began:
            _changed.wait_for(lambda: not _began, max(_began.values()) + _BUSY_SECONDS - time.monotonic())


def _before_fork() -> None:
    with _changed:
        _forking.add(threading.get_ident())
        settle()


def _in_parent() -> None:
    with _changed:
        _forking.discard(threading.get_ident())
        _changed.notify_all()


def _in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _began.clear()
    _forking.clear()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
