"""This process's uploaders, and what they do at a flush, a fork and exit."""

from __future__ import annotations

import math
import os
import sys
import time
import weakref

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.guard import ignoring
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.sinks.buckets import clients, spool
from evalshift_otel_exporters.sinks.buckets.uploader import FEW_ATTEMPTS, Uploader
from evalshift_otel_exporters.sinks.buckets.uri import Store

EXIT_SECONDS = 10.0
# Whatever the start method, one of these is imported when the first child starts.
_CHILD_STARTERS = {"multiprocessing.popen_fork", "multiprocessing.popen_spawn_win32", "billiard.popen_fork"}


class _Uploaders(lifecycle.Listener):
    stage = 3  # The traffic counts are spooled before the uploads are waited for.

    def __init__(self) -> None:
        self.all: dict[tuple[Store, str], Uploader] = {}
        self.adopted: dict[Store, int] = {}
        """Stores whose endpoint has yet to be looked up, each with the process that set it up."""
        self._spent_at_exit = 0.0

    def _each(self) -> list[Uploader]:
        for store, process in self.adopted.copy().items():
            uploader_for(store).in_use |= process == os.getpid()
            self.adopted.pop(store, None)
        return list(self.all.values())

    def _in_use(self) -> list[Uploader]:
        return [uploader for uploader in self._each() if uploader.in_use]

    def flush(self, timeout: float | None) -> bool:
        start, stored = time.monotonic(), True
        for uploader in self._each():
            stored &= uploader.wait(None if timeout is None else max(0.0, start + timeout - time.monotonic()))
        return stored

    def stand_by(self) -> None:
        for uploader in self._in_use():
            uploader.stand_by()

    def finish(self) -> None:
        """Several exit handlers lead here, and share the one deadline."""
        start, left = time.monotonic(), 0
        deadline = start + EXIT_SECONDS - self._spent_at_exit
        for uploader in self._in_use():
            attempts = math.inf if _sits_out_an_outage(uploader) else FEW_ATTEMPTS
            if not uploader.wait(max(0.0, deadline - time.monotonic()), attempts=attempts):
                left += len(spool.captures_among(uploader.spool.entries()))
            uploader.rest()
        clients.wait_for_requests()
        self._spent_at_exit += time.monotonic() - start
        if left:
            warn_once(
                f"At exit, {left:,} capture(s) had not reached the bucket. The next process with this store "
                "and spool uploads them; `evalshift-otel doctor` shows where they are.",
                key="left_in_spool",
            )

    def reset(self) -> None:
        self._spent_at_exit = 0.0

    def after_fork(self) -> None:
        self.reset()
        for uploader in self.all.values():
            uploader.reset()


def _sits_out_an_outage(uploader: Uploader) -> bool:
    """A child of `multiprocessing` or Celery would hold up its parent, which waits in its place.

    Any other process that made no run, such as a helper script, does not wait for others.
    """
    multiprocessing, billiard = sys.modules.get("multiprocessing"), sys.modules.get("billiard.process")
    if multiprocessing and multiprocessing.parent_process():
        return False
    if billiard and billiard.current_process().name != "MainProcess":
        return False
    return uploader.written or not _CHILD_STARTERS.isdisjoint(sys.modules)


def adopt(store: Store) -> None:
    """Send what earlier processes left in the spool, with the first capture, at a flush or at exit.

    No sooner: the application may have yet to patch `ssl` and `threading`, or to load its settings.
    """
    _uploaders.adopted[store] = os.getpid()


def uploader_for(store: Store) -> Uploader:
    """The one for `store` at the endpoint that the settings name now."""
    key = store, store.endpoint()
    return _uploaders.all.setdefault(key, Uploader(*key))


_uploaders = _Uploaders()
lifecycle.add_listener(_uploaders)
# The first of these sets up their handling at exit. Were it urllib3's, made during exit, it would fail aloud.
weakref.finalize(_uploaders, int)
with ignoring(RuntimeError):  # Shutdown has begun.
    # The clients import this, which cannot be done once shutdown has begun.
    import concurrent.futures.thread  # noqa: F401
