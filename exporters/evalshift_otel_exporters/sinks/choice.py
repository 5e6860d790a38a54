"""The sink that the settings ask for, and the one for tests."""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.outcomes import Reason, Refused
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.settings import environment
from evalshift_otel.settings.arguments import Sink
from evalshift_otel.settings.configuration import Configuration, Settings, SinkConfigurationError
from evalshift_otel_exporters.sinks.file import FileSink

if TYPE_CHECKING:
    from evalshift_otel_exporters.sinks.object_store import ObjectStoreSink


class MemorySink:
    """Keeps captures in memory, in the order written. Thread-safe, and touches no disk."""

    def __init__(self) -> None:
        self._captures: list[CaptureEnvelope] = []
        self._lock = threading.RLock()

    def write(self, envelope: CaptureEnvelope) -> None:
        with self._lock:
            for index in reversed(range(len(self._captures))) if envelope.revision else ():
                earlier = self._captures[index]
                if (earlier.suite, earlier.capture_id) == (envelope.suite, envelope.capture_id):
                    del self._captures[index]
                    break
            self._captures.append(envelope)

    @property
    def captures(self) -> tuple[CaptureEnvelope, ...]:
        with self._lock:
            return tuple(self._captures)

    def flush(self) -> list[CaptureEnvelope]:
        """Return the captures, and forget them."""
        with self._lock:
            captures, self._captures = self._captures, []
        return captures


BAD_STORE = Reason("bad_store", "EVALSHIFT_CAPTURE_STORE cannot be used, so nothing is captured.")
_FILES = FileSink()
_DURABLE = f"{__package__}.file", f"{__package__}.object_store"


def as_bucket(sink: Sink | None) -> ObjectStoreSink | None:
    """The sink, if it writes to a bucket. Only a process that uses a bucket has imported that class."""
    kind: Any = getattr(sys.modules.get(f"{__package__}.object_store"), "ObjectStoreSink", ())
    return cast("ObjectStoreSink", sink) if isinstance(sink, kind) else None


def own_store(sink: Sink) -> Callable[[CaptureEnvelope, bool], object] | None:
    """The method by which a folder or a bucket takes any version of a capture, even an early copy.

    A subclass or wrapper with its own `write` has none: it may pass a copy to where none can be taken back.
    """
    module = getattr(sink.write, "__globals__", {}).get("__name__")  # A decorator copies `__module__`.
    is_ours = module in _DURABLE and getattr(sink.write, "__self__", None) is sink
    return getattr(sink, "store_version", None) if is_ours else None


def sink_for(settings: Settings) -> Sink:
    if settings.sink is not None:
        return settings.sink
    if sink := _FILES if settings.store is None else bucket_at(settings.store):
        return sink
    raise Refused(BAD_STORE)  # Never the local folder instead: the user does not want this data there.


def prepare(configuration: Configuration) -> None:
    """At start-up: report a bad store, and upload what earlier processes left."""
    # Not `settings()`, which would fix them before the application's own `load_dotenv()`.
    sink = configuration.given.get("sink")
    if sink is None and (uri := os.environ.get(environment.VARIABLES["store"].name, "").strip()):
        sink = bucket_at(uri)
    if bucket := as_bucket(sink):
        bucket.resume()


@cache
def bucket_at(uri: str) -> Sink | None:
    from evalshift_otel_exporters.sinks.object_store import ObjectStoreSink

    try:
        return ObjectStoreSink(uri)
    except SinkConfigurationError as error:
        outcomes.warn_once(f"{BAD_STORE.text} {error}", key=BAD_STORE.name, level=logging.ERROR)
        return None
