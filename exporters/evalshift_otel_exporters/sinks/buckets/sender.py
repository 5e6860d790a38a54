"""Moves one entry from the spool to the bucket."""

from __future__ import annotations

import math
import os
import threading
import time
from contextlib import suppress

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel_exporters.sinks.buckets import clients, spool
from evalshift_otel_exporters.sinks.buckets.clients import Denied, Invalid, Put, TooLarge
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

_MOST_STRIKES = 3
_TOOLSET_SECONDS = 600.0  # Then it is offered again: a lifecycle rule may have expired it.


class Sender:
    """Thread-safe. It belongs to one process, as its client's connections do."""

    def __init__(self, store: Store, endpoint: str) -> None:
        self._store, self._endpoint = store, endpoint
        self._toolsets: Recent[str, float] = Recent(1024)
        self._lost = False
        self._failed_at = self._accepted_from = -math.inf
        """When the last failed upload ended, and when the last accepted one began."""
        self._disconnect()

    def _disconnect(self) -> None:
        self._put: Put | None = None
        self._lock, self._made_by = threading.Lock(), threading.Lock

    def all_sent(self) -> bool:
        """Whether no entry was removed unsent since this was last asked."""
        lost, self._lost = self._lost, False
        return not lost

    def send(self, path: str) -> bool:
        """Upload the entry, or give it up. False if it is not our turn. Raises what the client raises."""
        with spool.claim(path) as data:
            if data is None:
                return False
            if objects := spool.objects_in(data):
                earlier = spool.predecessor(path, data)
                if earlier and spool.is_waiting(earlier):
                    return False
                began = time.monotonic()
                try:
                    is_stored = self._upload(objects, replace=earlier is not None)
                except Exception as error:
                    if not self._is_to_blame(error) or spool.strike(path, data) < _MOST_STRIKES:
                        raise
                    if spool.is_capture(objects):
                        self._lose(REJECTED, f"({error})")
                    spool.set_aside(path)
                    return True
                self._accepted_from = began
                if not is_stored:
                    self._lose(REVISION_DENIED)
                    spool.set_aside(path)
                    return True
            else:
                self._lose(DAMAGED)
            with suppress(FileNotFoundError):
                os.unlink(path)
        return True

    def _is_to_blame(self, error: Exception) -> bool:
        """An outage can answer 400 too, so that counts only if the upload just before it was accepted."""
        if isinstance(error, TooLarge):
            return True
        was_accepting, self._failed_at = self._accepted_from > self._failed_at, time.monotonic()
        return was_accepting and isinstance(error, Invalid)

    def _lose(self, reason: Reason, detail: str = "") -> None:
        self._lost = True
        outcomes.count("lost", reason, detail)

    def _upload(self, objects: spool.Objects, *, replace: bool) -> bool:
        """False if the bucket takes new objects, but lets none be replaced."""
        *toolsets, (capture, content) = objects
        if self._made_by is not threading.Lock:  # gevent has patched since. The old lock would stop its hub.
            self._disconnect()
        try:
            with self._lock:  # No thread's capture may overtake a toolset that another is sending.
                put = self._put = self._put or self._connect()
                for path, data in toolsets:
                    if time.monotonic() > (self._toolsets.get(path) or -math.inf):
                        self._create(put, path, data)
                        self._toolsets.put(path, time.monotonic() + _TOOLSET_SECONDS)
            try:
                self._create(put, capture, content, replace=replace)
            except Denied:
                if not replace:
                    raise
                self._create(put, capture, content)  # If even this is denied, the entry waits as any other.
                return False
        except Denied:
            self._put = None  # A client keeps the credentials that it first found.
            raise
        return True

    def _connect(self) -> Put:
        if self._store.endpoint() != self._endpoint:
            raise Denied("The store's endpoint has changed since captures were made for it. Restore it.")
        with clients.delaying_forks(clients.IMPORT_SECONDS):
            provider = clients.load(self._store)
        with clients.delaying_forks(clients.REQUEST_SECONDS):
            put: Put = provider.connect(self._store)
        return put

    def _create(self, put: Put, path: str, data: bytes, *, replace: bool = False) -> None:
        with clients.delaying_forks(clients.REQUEST_SECONDS):
            put(self._store.key(path), data, replace)
