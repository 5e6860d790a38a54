"""The sink for buckets, and what this process's uploaders do at a flush, a fork and exit."""

from __future__ import annotations

import math
import os
import sys
import time
import weakref

from evalshift_otel._internal import lifecycle, limits
from evalshift_otel._internal.guard import ignoring
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel.format import paths
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.settings import switch
from evalshift_otel.settings.arguments import check_layout
from evalshift_otel_exporters.sinks.buckets import clients, spool
from evalshift_otel_exporters.sinks.buckets.uploader import FEW_ATTEMPTS, Uploader
from evalshift_otel_exporters.sinks.buckets.uri import Store, parse
from evalshift_otel_exporters.sinks.file import capture_bytes, capture_path

EXIT_SECONDS, LAMBDA_SECONDS, LAMBDA_SECONDS_IN_OUTAGE = 10.0, 5.0, 1.0
# Whatever the start method, one of these is imported when the first child starts.
_CHILD_STARTERS = {"multiprocessing.popen_fork", "multiprocessing.popen_spawn_win32", "billiard.popen_fork"}


class ObjectStoreSink:
    """Writes to `s3://bucket/prefix`, `gs://bucket/prefix` or `az://account/container/prefix`.

    A capture waits in a spool on local disk until a background thread has uploaded it. `layout` is
    "conversation" or "flat", and beats `EVALSHIFT_CAPTURE_LAYOUT`. A malformed URI or a missing extra raises
    `SinkConfigurationError`.
    """

    def __init__(self, uri: str, *, layout: str | None = None) -> None:
        self._layout = check_layout(layout)
        self._store = parse(uri)
        self.can_replace = self._store.scheme != "gs"
        """Cloud Storage's narrowest role cannot replace an object, so there captures wait until final."""
        self._endpoint: str | None = None
        self._outage = False
        self.resume()

    def resume(self) -> None:
        """Send what earlier processes left in the spool, with the first capture, at a flush or at exit.

        No sooner: the application may have yet to patch `ssl` and `threading`, or to load its settings.
        """
        if switch.is_on():
            uploaders.stores[self._store] = os.getpid()

    def write(self, envelope: CaptureEnvelope) -> None:
        """Put the capture into the spool. `flush_captures()` tells when it is in the bucket."""
        self.store_version(envelope, False)

    def store_version(self, envelope: CaptureEnvelope, is_early: bool) -> None:
        """An early copy is sent only if this process ends before it writes or withdraws the capture."""
        objects = [(paths.toolset_path(toolset.ref), toolset.to_json()) for toolset in envelope.toolsets]
        # The CLI skips keys with a colon.
        objects.append((capture_path(envelope, self._layout).replace(":", "_"), capture_bytes(envelope)))
        uploader, entries = self.uploader(), envelope.spool_entries
        name = uploader.spool.name
        earlier = entries.get(name, "") if envelope.revision else None
        if not is_early:
            hold = limits.SILENCE_SECONDS if envelope.provisional and not self.can_replace else 0.0
            entries[name] = uploader.add(objects, earlier, hold)
        elif sys.platform != "win32":  # It lacks the lock that shows whether a process lives.
            entries[name] = uploader.spool.add(objects, earlier, is_early=True)
        if earlier and (spool.is_held(earlier) or spool.is_early_copy(earlier)):
            uploader.withdraw(earlier)
        if not is_early and "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
            self._wait_for(uploader)

    def uploader(self) -> Uploader:
        if self._endpoint is None:  # Not at start-up, since a `load_dotenv()` may name it after that.
            self._endpoint = self._store.endpoint()
        return uploaders.of(self._store, self._endpoint)

    def put(self, key: str, data: bytes) -> None:
        """Spool an object that is no capture. Raises `Refused`."""
        self.uploader().add([(key, data)])

    def withdraw(self, spool_entries: dict[str, str]) -> None:
        """Remove a capture's latest version from the spool, unless that is on its way."""
        if entry := spool_entries.get(self.uploader().spool.name):
            self.uploader().withdraw(entry)

    def _wait_for(self, uploader: Uploader) -> None:
        """Lambda freezes threads once the handler returns, and may never thaw them."""
        clients.load(self._store)  # On a small instance, this alone could use up the time.
        seconds = LAMBDA_SECONDS_IN_OUTAGE if self._outage else LAMBDA_SECONDS
        self._outage = not uploader.wait(seconds, attempts=FEW_ATTEMPTS)
        if self._outage:
            warn_once(
                "A capture had not reached the bucket when its run returned. The next run tries again, but "
                "Lambda may discard this instance first. Check the network and the bucket."
            )


class _Uploaders(lifecycle.Listener):
    stage = 3  # The traffic counts are spooled before the uploads are waited for.

    def __init__(self) -> None:
        self.stores: dict[Store, int] = {}
        """Each store that is set up, with the process that did that."""
        self.after_fork()

    def after_fork(self) -> None:
        """The child starts afresh. The spool still has the parent's entries."""
        self.all: dict[tuple[Store, str], Uploader] = {}
        self.reset()

    def of(self, store: Store, endpoint: str) -> Uploader:
        key = store, endpoint
        return self.all.get(key) or self.all.setdefault(key, Uploader(*key))

    def _each(self, *, inherited: bool = False) -> list[Uploader]:
        """Those in use. A store that has none gets one, at the endpoint that the settings name now."""
        in_use = {store for store, _ in list(self.all)}
        for store, process in self.stores.copy().items():
            if store not in in_use and (inherited or process == os.getpid()):
                self.of(store, store.endpoint())
        return list(self.all.values())

    def flush(self, timeout: float | None) -> bool:
        start, stored = time.monotonic(), True
        for uploader in self._each(inherited=True):
            stored &= uploader.wait(timeout and max(0.0, start + timeout - time.monotonic()))
        return stored

    def stand_by(self) -> None:
        for uploader in self._each():
            uploader.stand_by()

    def finish(self) -> None:
        """Several exit handlers lead here, and share the one deadline."""
        start, left = time.monotonic(), 0
        deadline = start + EXIT_SECONDS - self._spent_at_exit
        for uploader in self._each():
            attempts = math.inf if _sits_out_an_outage(uploader) else FEW_ATTEMPTS
            if not uploader.wait(max(0.0, deadline - time.monotonic()), attempts=attempts):
                left += len(spool.captures_among(uploader.spool.entries()))
            uploader.resting = True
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


uploaders = _Uploaders()
lifecycle.add_listener(uploaders)
# The first of these sets up their handling at exit. Were it urllib3's, made during exit, it would fail aloud.
weakref.finalize(uploaders, int)
with ignoring(RuntimeError):  # Shutdown has begun.
    # The clients import this, which cannot be done once shutdown has begun.
    import concurrent.futures.thread  # noqa: F401
