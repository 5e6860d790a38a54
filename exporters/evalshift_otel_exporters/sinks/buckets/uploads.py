"""This process's uploaders, and what they do at a flush, a fork and exit."""

from __future__ import annotations

import math
import sys
import threading
import time
from contextlib import suppress

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.sinks.buckets import traffic
from evalshift_otel_exporters.sinks.buckets.uploader import FEW_ATTEMPTS, Uploader
from evalshift_otel_exporters.sinks.buckets.uri import Store

EXIT_SECONDS = 10.0

_uploaders: dict[tuple[Store, str], Uploader] = {}
_spent_at_exit = 0.0


def uploader_for(store: Store) -> Uploader:
    """The one for `store` at the endpoint that the settings name now."""
    key = store, store.provider.endpoint(store)
    return _uploaders.setdefault(key, Uploader(*key))


def _in_use() -> list[Uploader]:
    return [uploader for uploader in list(_uploaders.values()) if uploader.in_use]


def _flush(timeout: float | None) -> bool:
    start, stored = time.monotonic(), True
    for uploader in list(_uploaders.values()):
        stored &= uploader.wait(None if timeout is None else max(0.0, start + timeout - time.monotonic()))
    return stored


def _stand_by() -> None:
    with guard:
        for uploader in _in_use():
            uploader.stand_by()


def _sits_out_an_outage(uploader: Uploader) -> bool:
    """A `multiprocessing` child would hold up its parent, which waits in its place.

    Any other process that made no run, such as a helper script, does not wait for others.
    """
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        return False
    # Whatever the start method, one of these is imported when the first child starts.
    had_children = any(f"multiprocessing.popen_{kind}" in sys.modules for kind in ("fork", "spawn_win32"))
    return uploader.written or had_children


def _finish() -> None:
    """Several exit handlers lead here, and share the one deadline."""
    global _spent_at_exit
    start, left = time.monotonic(), 0
    deadline = start + EXIT_SECONDS - _spent_at_exit
    for uploader in _in_use():
        attempts = math.inf if _sits_out_an_outage(uploader) else FEW_ATTEMPTS
        if not uploader.wait(max(0.0, deadline - time.monotonic()), attempts=attempts):
            left += len(uploader.spool.entries())
        uploader.rest()
    traffic.settle()
    _spent_at_exit += time.monotonic() - start
    if left:
        warn_once(
            f"At exit, {left:,} capture(s) had not reached the bucket. The next process with this store "
            "and spool uploads them; `evalshift-otel doctor` shows where they are.",
            key="left_in_spool",
        )


def _forked() -> None:
    _renew_deadline()
    for uploader in _uploaders.values():
        uploader.reset()


def _renew_deadline() -> None:
    global _spent_at_exit
    _spent_at_exit = 0.0


lifecycle.on_flush(_flush)
lifecycle.at_exit(lifecycle.Stage.STORAGE, _finish)
lifecycle.after_fork(_forked)
lifecycle.on_reset(_renew_deadline)
with suppress(RuntimeError):  # Shutdown has begun.
    # The last moment at which a thread can start. `concurrent.futures` relies on this hook too.
    threading._register_atexit(_stand_by)  # type: ignore[attr-defined]
