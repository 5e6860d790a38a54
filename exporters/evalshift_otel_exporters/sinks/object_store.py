"""The sink for buckets."""

from __future__ import annotations

import os
import sys

from evalshift_otel._internal import limits
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel.format import paths
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.settings import switch
from evalshift_otel.settings.checks import check_layout
from evalshift_otel_exporters.sinks.buckets import clients, spool, uploads
from evalshift_otel_exporters.sinks.buckets.uploader import FEW_ATTEMPTS, Uploader
from evalshift_otel_exporters.sinks.buckets.uri import parse
from evalshift_otel_exporters.sinks.layout import capture_bytes, capture_path

LAMBDA_SECONDS = 5.0
LAMBDA_SECONDS_IN_OUTAGE = 1.0


class ObjectStoreSink:
    """Writes to `s3://bucket/prefix`, `gs://bucket/prefix` or `az://account/container/prefix`.

    A capture waits in a spool on local disk until a background thread has uploaded it. `layout` is
    "conversation" or "flat", and beats `EVALSHIFT_CAPTURE_LAYOUT`. A malformed URI or a missing extra raises
    `SinkConfigurationError`.
    """

    def __init__(self, uri: str, *, layout: str | None = None) -> None:
        self._layout = check_layout(layout)
        self._store = parse(uri)
        self._uploader: Uploader | None = None
        self._outage = False
        self.resume()

    def resume(self) -> None:
        """While capture is on, take on what earlier processes left in the spool."""
        if switch.is_on():
            uploads.adopt(self._store)

    def write(self, envelope: CaptureEnvelope) -> None:
        """Put the capture into the spool. `flush_captures()` tells when it is in the bucket."""
        uploader = self._spool(envelope, is_early=False)
        if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
            self._wait_for(uploader)

    def write_early(self, envelope: CaptureEnvelope) -> None:
        """Spool a copy that is sent only if this process ends before it writes or withdraws the capture."""
        if sys.platform != "win32":  # It lacks the lock that shows whether a process lives.
            self._spool(envelope, is_early=True)

    def withdraw(self, spool_entries: dict[str, str]) -> None:
        """Remove a capture's latest version from the spool, unless that is on its way."""
        if self._uploader and (entry := spool_entries.get(self._uploader.spool.name)):
            self._uploader.withdraw(entry)

    def put(self, key: str, data: bytes) -> None:
        """Spool an object that is no capture. Raises `Refused`."""
        self._connected().add([(key, data)])

    def _connected(self) -> Uploader:
        # Not at start-up, since a `load_dotenv()` may name the endpoint after that.
        self._uploader = self._uploader or uploads.uploader_for(self._store)
        return self._uploader

    def _spool(self, envelope: CaptureEnvelope, *, is_early: bool) -> Uploader:
        objects = [(paths.toolset_path(toolset.ref), toolset.to_json()) for toolset in envelope.toolsets]
        # The CLI skips keys with a colon.
        objects.append((capture_path(envelope, self._layout).replace(":", "_"), capture_bytes(envelope)))
        uploader, entries = self._connected(), envelope.spool_entries
        name = uploader.spool.name
        earlier = entries.get(name, "") if envelope.revision else None
        if earlier and spool.is_early(earlier) and uploader.withdraw(earlier):
            earlier = None  # The bucket has never seen this capture.
        if is_early:
            entries[name] = uploader.spool.add(objects, earlier, is_early=True)
            return uploader
        # Cloud Storage's narrowest role cannot replace an object, so there a capture waits until it is final.
        hold = limits.SILENCE_SECONDS if envelope.provisional and self._store.scheme == "gs" else 0.0
        entries[name] = uploader.add(objects, earlier, hold)
        if earlier and spool.is_held(earlier):
            uploader.withdraw(earlier)
        return uploader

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
