"""The threads that empty one store's spool, and retry through outages."""

from __future__ import annotations

import math
import os
import random
import threading
import time
from collections import OrderedDict
from contextlib import suppress

from opentelemetry import context

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel._internal.suppression import suppressed
from evalshift_otel_exporters.sinks.buckets.provider import Denied, Invalid, Rejected, TooLarge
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
_POLL_SECONDS = 0.05  # Another process may send the entry, and gives no sign of it.

_jitter = random.SystemRandom()  # Not the shared generator, which the application may have seeded.


class Uploader:
    """Its threads live only while the spool has entries, so an idle process stays as it was."""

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
        self._changed = threading.Condition()
        # Failed entries go last, so that one which the bucket always rejects holds up no other.
        self._fresh: OrderedDict[str, None] = OrderedDict()
        self._failed: OrderedDict[str, bool] = OrderedDict()
        """For each, whether the bucket called the request invalid."""
        self._sending: set[str] = set()
        self._threads = self._failures = 0
        self._denied = self._standing_by = self._resting = False
        self._paused_until = self._scan_at = -math.inf

    def resume(self) -> None:
        """Begin to upload what other processes have left. With an empty spool no thread is started."""
        self.in_use = True
        if paths := self.spool.entries():
            self._wake(paths)

    def add(self, objects: Objects) -> None:
        """Put a capture into the spool. Raises `Refused`."""
        self.in_use = self.written = True
        paths = []
        try:
            paths.append(self.spool.add(objects))
        finally:
            self._wake(paths)  # Also when refused: a spool that others have filled must be emptied.

    def wait(self, timeout: float | None, *, attempts: float = math.inf) -> bool:
        """Whether all that is in the spool now, any process's, is in the bucket within `timeout` seconds.

        Gives up early if waiting will not help, or after so many failed `attempts` in a row.
        """
        deadline = time.monotonic() + (STALLED_SECONDS if timeout is None else timeout)
        found = self.spool.entries()
        with self._changed:
            waiting = list({*found, *self._fresh, *self._failed, *self._sending})
            if waiting:
                if timeout != 0:
                    self._failures, self._denied, self._paused_until = 0, False, -math.inf
                self._wake(found)
        waiting.sort(key=os.path.basename, reverse=True)
        while waiting:
            if not os.path.exists(waiting[-1]):
                waiting.pop()
                if timeout is None:
                    deadline = time.monotonic() + STALLED_SECONDS
                continue
            with self._changed:
                left = deadline - time.monotonic()
                if self._is_hopeless() or self._failures >= attempts or left <= 0:
                    return False
                if not self._threads:  # None could be started, or the last has just seen the spool empty.
                    return not any(map(os.path.exists, waiting)) and self._sender.all_sent()
                self._changed.wait(min(_POLL_SECONDS, left))
        return self._sender.all_sent()

    def _is_hopeless(self) -> bool:
        if self._sending:
            return False
        if self._denied:  # Twice, as the first may answer a request from before access was restored.
            return self._failures > 1
        return self._failures > FEW_ATTEMPTS and not self._fresh and set(self._failed.values()) == {True}

    def stand_by(self) -> None:
        """Keep a thread for the work at exit: by then, Python 3.12 starts no more."""
        with self._changed:
            self._standing_by = True
            self._hire(1)

    def rest(self) -> None:
        """Begin no more uploads until there is a new entry or a wait."""
        with self._changed:
            self._resting = True
            self._changed.notify_all()

    def _wake(self, paths: list[str]) -> None:
        with self._changed:
            self._resting = False
            if not self._threads:
                self._scan_at = time.monotonic() + _SCAN_SECONDS
            self._enqueue(paths)

    def _enqueue(self, paths: list[str]) -> None:
        for path in paths:
            if path not in self._failed and path not in self._sending:
                self._fresh[path] = None
        work = len(self._fresh) + len(self._sending)
        self._hire(1 if self._failures or not work else min(THREADS, work))
        self._changed.notify_all()

    def _hire(self, threads: int) -> None:
        with suppress(RuntimeError):  # No thread can be started. The entries stay in the spool.
            while self._threads < threads:
                threading.Thread(target=self._work, name="evalshift-uploader", daemon=True).start()
                self._threads += 1

    def _work(self) -> None:
        context.attach(suppressed())
        while path := self._next():
            with guard:
                self._send(path)

    def _next(self) -> str | None:
        """The entry to send next, or None when this thread should end."""
        found = None
        while True:
            with self._changed:
                if found:
                    self._enqueue(found)
                now, queue = time.monotonic(), self._fresh or self._failed
                if not self._standing_by and (self._resting or (found == [] and not queue)):
                    self._threads -= 1
                    self._scan_at = now  # So that the other threads end too.
                    return None
                found = None
                # While uploads fail, one request at a time asks whether the bucket is back.
                pause = _SCAN_SECONDS if self._failures and self._sending else self._paused_until - now
                if queue and pause <= 0 and not self._resting:
                    path = queue.popitem(last=False)[0]
                    self._sending.add(path)
                    return path
                if self._resting or self._fresh or now < self._scan_at:
                    self._changed.wait(min(pause, _SCAN_SECONDS) if pause > 0 else _SCAN_SECONDS)
                    continue
                self._scan_at = now + _SCAN_SECONDS
            found = self.spool.entries()  # Outside the lock, which the application's threads take.

    def _send(self, path: str) -> None:
        try:
            sent = self._sender.send(path)
        except Exception as error:
            self._postpone(path, error)
            return
        with self._changed:
            self._sending.discard(path)
            if sent:
                self._failures, self._denied, self._paused_until = 0, False, -math.inf
            self._changed.notify_all()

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
            with self._changed:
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
                self._changed.notify_all()
