"""The threads that empty one store's spool, and retry through outages."""

from __future__ import annotations

import math
import os
import random
import time
from _thread import RLock
from collections import OrderedDict
from contextvars import copy_context
from itertools import takewhile

from opentelemetry import context

from evalshift_otel._internal import background, lifecycle
from evalshift_otel._internal.guard import ignoring, report, reraise_if_application
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel._internal.suppression import SUPPRESSED
from evalshift_otel_exporters.sinks.buckets import spool
from evalshift_otel_exporters.sinks.buckets.clients import POLL_SECONDS, Denied, Invalid, Rejected, TooLarge
from evalshift_otel_exporters.sinks.buckets.sender import Sender
from evalshift_otel_exporters.sinks.buckets.spool import Objects, Spool
from evalshift_otel_exporters.sinks.buckets.uri import Store

THREADS = 4
FEW_ATTEMPTS = 3
STALLED_SECONDS = 60.0
"""A wait with no timeout ends when it has got no further for this long."""

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_PAUSE_IF_DENIED = 0.1, 5.0, 30.0
_FAILURES_BEFORE_WARNING = 10
_SCAN_SECONDS = 1.0

_jitter = random.SystemRandom()  # Not the shared generator, which the application may have seeded.


class Uploader:
    """Its threads live only while the spool has entries, so an idle process stays as it was.

    Its lock is the interpreter's own, which no signal can leave held. Nothing waits or starts a thread while
    it holds it, so it serves greenlets too, whenever gevent patched. That is why all waiting is by polling.
    """

    def __init__(self, store: Store, endpoint: str) -> None:
        self._store, self._endpoint = store, endpoint
        self.spool = Spool(store, endpoint)
        self.reset()

    def reset(self) -> None:
        """Start afresh, as a forked child must. The spool still has the parent's entries."""
        self.in_use = False
        """Whether this process has set the store up or written to it, and so flushes it at exit."""
        self.written = False
        self._sender = Sender(self._store, self._endpoint)
        self._lock = RLock()
        # Failed entries go last, so that one which the bucket always rejects holds up no other.
        self._fresh: OrderedDict[str, None] = OrderedDict()
        self._failed: OrderedDict[str, bool] = OrderedDict()
        """For each, whether the bucket called the request invalid."""
        self._sending: set[str] = set()
        self._threads: set[object] = set()
        """Each enters itself, since whoever starts it may be interrupted."""
        self._failures = 0
        self._denied = self._standing_by = self._resting = False
        self._paused_until = self._scan_at = -math.inf

    def add(self, objects: Objects, replaces: str | None = None, hold: float = 0.0) -> str:
        """Put a capture into the spool, and return its entry. Raises `Refused`."""
        self.in_use = self.written = True
        paths = []
        try:
            paths.append(self.spool.add(objects, replaces, hold))
        finally:
            # Also when refused: a spool that others have filled must be emptied.
            self._wake([] if hold else paths)
        return paths[0]

    def withdraw(self, path: str) -> bool:
        """Remove an entry that a revision has replaced, and say whether it was removed.

        One stays that is on its way, or is behind one that is. Else that upload could land last.
        """
        with self._lock, ignoring(OSError, ValueError):
            if path not in self._sending:
                with spool.claim(path) as data:
                    if data is not None and not spool.is_waiting(spool.predecessor(path, data) or ""):
                        os.unlink(path)
                        return True
        return False

    def resume(self) -> None:
        """Begin to send what earlier processes left."""
        self.in_use = True
        self._wake([])

    def wait(self, timeout: float | None, *, attempts: float = math.inf) -> bool:
        """Whether all that is in the spool now, any process's, is in the bucket within `timeout` seconds.

        Gives up early if waiting will not help, or after so many failed `attempts` in a row.
        """
        deadline = time.monotonic() + (STALLED_SECONDS if timeout is None else timeout)
        found = self.spool.entries()
        with self._lock:
            waiting = list({*found, *self._fresh, *self._failed, *self._sending})
            if waiting and timeout != 0:
                self._failures, self._denied, self._paused_until = 0, False, -math.inf
        if waiting:
            self._wake(found)
        waiting.sort(key=os.path.basename, reverse=True)
        accepted = True
        while waiting:
            if not spool.is_waiting(waiting[-1]):
                accepted &= not spool.is_set_aside(waiting.pop())  # Perhaps by another process.
                if timeout is None:
                    deadline = time.monotonic() + STALLED_SECONDS
                continue
            with self._lock:
                if self._is_hopeless() or self._failures >= attempts or time.monotonic() >= deadline:
                    return False
                if not self._fresh:  # No scan brings back a held entry whose turn it was not at first.
                    self._enqueue(list(filter(spool.is_waiting, takewhile(spool.is_held, waiting)))[::-1])
            if not self._threads and not self._wake(waiting):
                if not lifecycle.exiting():
                    return False
                copy_context().run(self._send_one)
            time.sleep(POLL_SECONDS)
        return self._sender.all_sent() and accepted

    def _is_hopeless(self) -> bool:
        if self._sending:
            return False
        if self._denied:  # Twice, as the first may answer a request from before access was restored.
            return self._failures > 1
        return self._failures > FEW_ATTEMPTS and not self._fresh and set(self._failed.values()) == {True}

    def stand_by(self) -> None:
        """Keep a thread for the work at exit: by then, Python 3.12 starts no more."""
        self._standing_by = True
        self._hire()

    def rest(self) -> None:
        """Begin no more uploads until there is a new entry or a wait."""
        self._resting = True

    def _wake(self, paths: list[str]) -> bool:
        with self._lock:
            self._resting = False
            if not self._threads:  # The next stays for a while, or each run would start one.
                self._scan_at = time.monotonic() + _SCAN_SECONDS
            self._enqueue(paths)
        return self._hire()

    def _enqueue(self, paths: list[str]) -> None:
        for path in paths:
            if path not in self._failed and path not in self._sending:
                self._fresh[path] = None

    def _hire(self) -> bool:
        """Start one more thread, if the work calls for it. False if it cannot be started."""
        work = len(self._fresh) + len(self._sending)
        wanted = 1 if self._failures or not work else min(THREADS, work)
        return len(self._threads) >= wanted or background.start("uploader", self._work)

    def _work(self) -> None:
        context.attach(SUPPRESSED)
        thread = object()
        with self._lock:
            if len(self._threads) >= THREADS:
                return
            self._threads.add(thread)
        try:
            while path := self._next(thread):
                self._hire()
                self._send(path)
        except Exception as error:
            report(error)
        finally:
            self._threads.discard(thread)

    def _next(self, thread: object) -> str | None:
        """The entry to send next, or None when this thread should end."""
        found: list[str] | None = None
        while not background.dismissed():
            with self._lock:
                self._enqueue([path for path in found or () if not spool.is_held(path)])
                if path := self._take():
                    return path
                now, queued = time.monotonic(), self._fresh or self._failed
                done = not self._standing_by and (self._resting or (found == [] and not queued))
                if done or (len(self._threads) > 1 and self._failures):
                    self._threads.discard(thread)
                    self._scan_at = now  # So that the other threads end too.
                    return None
                if scan := now >= self._scan_at and not self._resting and not self._fresh:
                    self._scan_at = now + _SCAN_SECONDS
            found = self.spool.entries() if scan else None
            if not scan:
                time.sleep(POLL_SECONDS)
        return None

    def _take(self) -> str | None:
        with self._lock:
            queue, paused = self._fresh or self._failed, time.monotonic() < self._paused_until
            # While uploads fail, one request at a time asks whether the bucket is back.
            if not queue or paused or self._resting or (self._failures and self._sending):
                return None
            path = queue.popitem(last=False)[0]
            self._sending.add(path)
            return path

    def _send_one(self) -> None:
        """On the caller's thread: Python 3.12.0 to 3.12.2 start none once the program has ended."""
        context.attach(SUPPRESSED)
        if path := self._take():
            self._send(path)

    def _send(self, path: str) -> None:
        try:
            sent = self._sender.send(path)
        except Exception as error:
            reraise_if_application(error)
            self._postpone(path, error)
            return
        with self._lock:
            self._sending.discard(path)
            if sent:
                self._failures, self._denied, self._paused_until = 0, False, -math.inf

    def _postpone(self, path: str, error: Exception) -> None:
        denied = isinstance(error, Denied)
        try:
            # A client's own messages quote the URL, so only ours are logged.
            if denied:
                warn_once(f"{error} Until then, captures wait in the spool.")
            elif self._failures >= _FAILURES_BEFORE_WARNING:
                cause = error if isinstance(error, Rejected) else type(error).__name__
                warn_once(
                    f"Uploads keep failing ({cause}). Check the network and the bucket. "
                    "Captures wait in the spool, and are tried again.",
                    key="uploads_failing",
                )
        finally:
            with self._lock:
                self._sending.discard(path)
                self._failed[path] = isinstance(error, Invalid)
                if isinstance(error, TooLarge):  # The bucket is up, so the others need not wait.
                    self._failures = 0
                else:
                    longest = _LONGEST_PAUSE_IF_DENIED if denied else _LONGEST_PAUSE
                    pause = min(_FIRST_PAUSE * 2 ** min(self._failures, 16), longest)
                    self._paused_until = time.monotonic() + pause * _jitter.uniform(0.5, 1)
                    self._failures += 1
                self._denied = denied
