"""The threads that move one store's entries from the spool to the bucket, and retry through outages."""

from __future__ import annotations

import math
import os
import random
import threading
import time
from _thread import RLock
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from contextvars import copy_context
from itertools import takewhile

from opentelemetry import context

from evalshift_otel._internal import background, lifecycle, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard, ignoring, report, reraise_if_application
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel._internal.suppression import SUPPRESSED
from evalshift_otel_exporters.sinks.buckets import clients, spool
from evalshift_otel_exporters.sinks.buckets.clients import POLL_SECONDS, Denied, Invalid, Rejected, TooLarge
from evalshift_otel_exporters.sinks.buckets.uri import Store

DAMAGED = Reason(
    "spool_damaged",
    "A capture in the spool could not be read, as after a power cut, and was removed. "
    "If this recurs, check the disk.",
)
REJECTED = Reason(
    "upload_rejected",
    "The bucket keeps rejecting this capture, so it was set aside in the spool. "
    "Check the limits of the bucket and of any proxy; `evalshift-otel doctor` shows how to send it again.",
)
REVISION_DENIED = Reason(
    "revision_denied",
    "A loop went on after its first reply was uploaded, and the bucket lets no object be replaced, so it "
    "keeps the earlier capture. Allow that under the prefix (on Cloud Storage, roles/storage.objectUser); "
    "`evalshift-otel doctor` then shows how to send the whole one.",
)

THREADS = 4
FEW_ATTEMPTS = 3
STALLED_SECONDS = 60.0
"""A wait with no timeout ends when it has got no further for this long."""

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_PAUSE_IF_DENIED = 0.1, 5.0, 30.0
_FAILURES_BEFORE_WARNING = 10
_SCAN_SECONDS = 1.0
_TOOLSET_SECONDS = 600.0  # Then it is offered again: a lifecycle rule may have expired it.

_jitter = random.SystemRandom()  # Not the shared generator, which the application may have seeded.


class Uploader:
    """One process's. Its threads live only while the spool has entries, so an idle process stays as it was.

    Its lock is the interpreter's own, which no signal can leave held. Nothing waits or starts a thread while
    it holds it, so it serves greenlets too, whenever gevent patched. That is why all waiting is by polling.
    """

    def __init__(self, store: Store, endpoint: str) -> None:
        self._store, self._endpoint = store, endpoint
        self.spool = spool.Spool(store, endpoint)
        self.resting = False
        """While this is true, no upload begins. A new entry or a wait ends the rest."""
        self.written = self._standing_by = self._has_lost = False
        self._lock = RLock()
        # Failed entries go last, so that one which the bucket always rejects holds up no other.
        self._fresh: OrderedDict[str, None] = OrderedDict()
        self._failed: OrderedDict[str, None] = OrderedDict()
        self._sending: set[str] = set()
        self._threads: set[object] = set()
        """Each enters itself, since whoever starts it may be interrupted."""
        self._is_accepting = False
        """Whether the last upload succeeded. Until one does, one request at a time tries the bucket."""
        self._failures, self._last_failure, self._paused_until = 0, Exception, -math.inf
        self._toolsets: Recent[str, float] = Recent(1024)
        self._put: clients.Put | None = None
        self._kind_of_lock = threading.Lock

    def add(self, objects: spool.Objects, replaces: str | None = None, hold: float = 0.0) -> str:
        """Put a capture into the spool, and return its entry. Raises `Refused`."""
        self.written = True
        paths = []
        try:
            paths.append(self.spool.add(objects, replaces, hold))
        finally:
            # Also when refused: a spool that others have filled must be emptied.
            self.wake([] if hold else paths)
        return paths[0]

    def withdraw(self, path: str) -> None:
        """Remove an entry that a revision has replaced.

        One stays that is on its way, or is behind one that is. Else that upload could land last.
        """
        with self._lock, ignoring(OSError):
            if path not in self._sending:
                with spool.claim(path) as entry:
                    if entry:
                        os.unlink(path)

    def wait(self, timeout: float | None, *, attempts: float = math.inf) -> bool:
        """Whether all that is in the spool now, any process's, is in the bucket within `timeout` seconds.

        Gives up early if waiting will not help, or after so many failed `attempts` in a row.
        """
        deadline = time.monotonic() + (STALLED_SECONDS if timeout is None else timeout)
        found = self.spool.entries()
        with self._lock:
            waiting = list({*found, *self._fresh, *self._failed, *self._sending})
            if waiting and timeout != 0:
                self._failures, self._paused_until = 0, -math.inf
        if waiting:
            self.wake(found)
        waiting.sort(key=os.path.basename, reverse=True)
        while waiting:
            if not (spool.is_waiting(waiting[-1]) or waiting[-1] in self._sending):
                if spool.is_waiting(spool.aside(waiting.pop())):  # Another process may have put it there.
                    self._has_lost = True
                if timeout is None:
                    deadline = time.monotonic() + STALLED_SECONDS
                continue
            if self._is_hopeless() or self._failures >= attempts or time.monotonic() >= deadline:
                return False
            if not self._fresh:  # No scan brings back a held entry whose turn it was not at first.
                self._enqueue(list(filter(spool.is_waiting, takewhile(spool.is_held, waiting)))[::-1])
            if not self._threads and not self.wake(waiting):
                if not lifecycle.exiting():
                    return False
                # Python 3.12.0 to 3.12.2 start no thread once the program has ended.
                copy_context().run(self._send_next)
            time.sleep(POLL_SECONDS)
        has_lost, self._has_lost = self._has_lost, False
        return not has_lost

    def _is_hopeless(self) -> bool:
        if self._sending:
            return False
        if self._last_failure is Denied:  # Twice, as the first may be from before access was restored.
            return self._failures > 1
        return self._last_failure is Invalid and self._failures > FEW_ATTEMPTS and not self._fresh

    def stand_by(self) -> None:
        """Keep a thread for the work at exit: by then, Python 3.12 starts no more."""
        self._standing_by = True
        self._hire()

    def wake(self, paths: Iterable[str] = ()) -> bool:
        """Begin to send these entries, and then any others. False if no thread can be started."""
        self.resting = False
        self._enqueue(paths)
        return self._hire()

    def _enqueue(self, paths: Iterable[str]) -> None:
        with self._lock:
            for path in paths:
                if path not in self._failed and path not in self._sending:
                    self._fresh[path] = None

    def _threads_wanted(self) -> int:
        work = len(self._fresh) + len(self._sending)
        return min(THREADS, work) if work and self._is_accepting else 1

    def _hire(self) -> bool:
        return len(self._threads) >= self._threads_wanted() or background.start("uploader", self._work)

    def _work(self) -> None:
        # A thread stays until its first scan, or each run would start one.
        thread, scan_at = object(), time.monotonic() + _SCAN_SECONDS
        with self._lock:
            if len(self._threads) < THREADS:
                self._threads.add(thread)
        try:
            while thread in self._threads and not background.dismissed():
                if not copy_context().run(self._send_next):
                    time.sleep(POLL_SECONDS)
                    if self.resting or time.monotonic() >= scan_at:
                        self._scan(thread)
                        scan_at = time.monotonic() + _SCAN_SECONDS
        except Exception as error:
            report(error)
        finally:
            self._threads.discard(thread)

    def _scan(self, thread: object) -> None:
        """Take on what other processes left, and let the thread go unless there is work for it."""
        found = [] if self.resting or self._fresh else self.spool.entries()
        self._enqueue(path for path in found if not spool.is_held(path))
        with self._lock:
            is_needed = self._standing_by or (not self.resting and (found or self._fresh or self._failed))
            if not is_needed or len(self._threads) > self._threads_wanted():
                self._threads.discard(thread)

    def _send_next(self) -> bool:
        """False if no upload may begin now. This needs a context of its own."""
        with self._lock:
            queue, is_paused = self._fresh or self._failed, time.monotonic() < self._paused_until
            if not queue or is_paused or self.resting or (self._sending and not self._is_accepting):
                return False
            self._sending.add(path := queue.popitem(last=False)[0])
        try:
            context.attach(SUPPRESSED)
            self._hire()
            with spool.claim(path) as entry:
                if entry:
                    self._send(path, entry)
            self._sending.discard(path)
        except Exception as error:
            reraise_if_application(error)
            self._postpone(path, error)
        return True

    def _send(self, path: str, entry: spool.Entry) -> None:
        """Upload the claimed entry, or give it up. Raises what the client raises, if it is to be retried."""
        try:
            if not entry.objects:
                self._lose(DAMAGED)
            elif not self._upload(entry):
                self._lose(REVISION_DENIED)
                spool.set_aside(path)
        except Invalid as error:
            # An outage can answer 400 too, so that counts only if the upload just before it was accepted.
            if not ((self._is_accepting or isinstance(error, TooLarge)) and spool.strike(path, entry)):
                raise
            if spool.is_capture(entry.objects):
                self._lose(REJECTED, f"({error})")
            self._is_accepting = False
            spool.set_aside(path)
        with suppress(FileNotFoundError):
            os.unlink(path)

    def _lose(self, reason: Reason, detail: str = "") -> None:
        self._has_lost = True
        outcomes.count("lost", reason, detail)

    def _upload(self, entry: spool.Entry) -> bool:
        """False if the bucket takes new objects, but lets none be replaced."""
        *toolsets, (capture, content) = entry.objects
        for path, data in toolsets:
            if time.monotonic() > (self._toolsets.get(path) or -math.inf):
                self._create(path, data)
                self._toolsets.put(path, time.monotonic() + _TOOLSET_SECONDS)
        try:
            self._create(capture, content, replace=entry.replaces is not None)
        except Denied:
            if entry.replaces is None:
                raise
            self._create(capture, content)  # If even this is denied, the entry waits as any other.
            return False
        self._is_accepting, self._failures, self._paused_until = True, 0, -math.inf
        return True

    def _create(self, path: str, data: bytes, *, replace: bool = False) -> None:
        put = self._put
        # If gevent has patched since, the old client would stop its hub.
        if not put or self._kind_of_lock is not threading.Lock:
            if self._store.endpoint() != self._endpoint:
                raise Denied("The store's endpoint has changed since captures were made for it. Restore it.")
            with clients.delaying_forks(clients.IMPORT_SECONDS):
                provider = clients.load(self._store)
            with clients.delaying_forks(clients.REQUEST_SECONDS):
                put = provider.connect(self._store)
            self._put, self._kind_of_lock = put, threading.Lock
        with clients.delaying_forks(clients.REQUEST_SECONDS):
            put(self._store.key(path), data, replace)

    def _postpone(self, path: str, error: Exception) -> None:
        longest = _LONGEST_PAUSE
        with guard:  # A client's own messages quote the URL, so only ours are logged.
            if isinstance(error, Denied):
                # A client keeps the credentials that it first found, so the next attempt makes a new one.
                self._put, longest = None, _LONGEST_PAUSE_IF_DENIED
                outcomes.warn_once(f"{error} Until then, captures wait in the spool.")
            elif self._failures >= _FAILURES_BEFORE_WARNING:
                cause = error if isinstance(error, Rejected) else type(error).__name__
                outcomes.warn_once(
                    f"Uploads keep failing ({cause}). Check the network and the bucket. "
                    "Captures wait in the spool, and are tried again.",
                    key="uploads_failing",
                )
        with self._lock:
            if not isinstance(error, TooLarge):  # After that answer, the other entries need not wait.
                pause = min(_FIRST_PAUSE * 2 ** min(self._failures, 16), longest)
                self._paused_until = time.monotonic() + pause * _jitter.uniform(0.5, 1)
                self._is_accepting, self._last_failure = False, type(error)
                self._failures += 1
            self._failed[path] = None
            self._sending.discard(path)
