"""Moves one entry from the spool to the bucket."""

from __future__ import annotations

import math
import os
import threading
import time
from contextlib import suppress

from evalshift_otel import outcomes
from evalshift_otel.bounded import Recent
from evalshift_otel.outcomes import Reason
from evalshift_otel_exporters.buckets import spool, traffic
from evalshift_otel_exporters.buckets.provider import Denied, Put
from evalshift_otel_exporters.buckets.uri import Store

DAMAGED = Reason(
    "spool_damaged",
    "A capture in the spool could not be read, as after a power cut, and was removed. "
    "If this recurs, check the disk.",
)

_TOOLSET_SECONDS = 600.0  # Then it is offered again: a lifecycle rule may have expired it.


class Sender:
    """Thread-safe. It belongs to one process, as its client's connections do."""

    def __init__(self, store: Store, endpoint: str) -> None:
        self._store, self._endpoint = store, endpoint
        self._put: Put | None = None
        self._toolsets: Recent[str, float] = Recent(1024)
        self._lock = threading.Lock()
        self._lost = False

    def all_sent(self) -> bool:
        """Whether no entry was removed unsent since this was last asked."""
        lost, self._lost = self._lost, False
        return not lost

    def send(self, path: str) -> bool:
        """Upload the entry and remove it. False if another process has it. Raises what the client raises."""
        with spool.claim(path) as data:
            if data is None:
                return False
            if objects := spool.objects_in(data):
                self._upload(objects)
            else:
                self._lost = True
                outcomes.count("lost", DAMAGED)
            with suppress(FileNotFoundError):
                os.unlink(path)
        return True

    def _upload(self, objects: spool.Objects) -> None:
        *toolsets, (capture, content) = objects
        try:
            with self._lock:  # No thread's capture may overtake a toolset that another is sending.
                put = self._put = self._put or self._connect()
                for path, data in toolsets:
                    if time.monotonic() > (self._toolsets.get(path) or -math.inf):
                        self._create(put, path, data)
                        self._toolsets.put(path, time.monotonic() + _TOOLSET_SECONDS)
            self._create(put, capture, content)
        except Denied:
            self._put = None  # A client keeps the credentials that it first found.
            raise

    def _connect(self) -> Put:
        with traffic.request():
            if self._store.provider.endpoint(self._store) != self._endpoint:
                raise Denied("The store's endpoint has changed since captures were made for it. Restore it.")
            return self._store.provider.connect(self._store)

    def _create(self, put: Put, path: str, data: bytes) -> None:
        with traffic.request():
            put(self._store.key(path), data)
