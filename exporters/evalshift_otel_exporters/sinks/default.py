"""The sink that the settings ask for."""

from __future__ import annotations

import logging
import os
from functools import cache

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.outcomes import Reason, Refused
from evalshift_otel.model.protocols import Sink
from evalshift_otel.settings import configuration, environment
from evalshift_otel.settings.configuration import SinkConfigurationError, settings
from evalshift_otel_exporters.sinks.file import FileSink

BAD_STORE = Reason("bad_store", "EVALSHIFT_CAPTURE_STORE cannot be used, so nothing is captured.")

_files = FileSink()


def configured_sink() -> Sink:
    current = settings()
    if current.sink is not None:
        return current.sink
    if current.store is None:
        return _files
    if sink := _store_sink(current.store):
        return sink
    raise Refused(BAD_STORE)  # Never the local folder instead: that is not where the user wants this data.


def prepare() -> None:
    """At start-up: report a bad store, import its client, and upload what earlier processes left."""
    # Not `settings()`, which would fix them before the application's own `load_dotenv()`.
    sink = configuration.configured().get("sink")
    if sink is None and (uri := os.environ.get(environment.VARIABLES["store"].name, "").strip()):
        sink = _store_sink(uri)
    if sink is not None:
        from evalshift_otel_exporters.sinks.object_store import ObjectStoreSink

        if isinstance(sink, ObjectStoreSink):
            sink.resume()


@cache
def _store_sink(uri: str) -> Sink | None:
    from evalshift_otel_exporters.sinks.object_store import ObjectStoreSink

    try:
        return ObjectStoreSink(uri)
    except SinkConfigurationError as error:
        outcomes.warn_once(f"{BAD_STORE.text} {error}", key=BAD_STORE.name, level=logging.ERROR)
        return None


lifecycle.on_reset(_store_sink.cache_clear)
