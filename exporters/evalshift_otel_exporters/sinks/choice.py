"""The sink that the settings ask for."""

from __future__ import annotations

import logging
import os

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.outcomes import Reason, Refused
from evalshift_otel.model.protocols import Sink
from evalshift_otel.settings import environment
from evalshift_otel.settings.configuration import Configuration, Settings, SinkConfigurationError
from evalshift_otel_exporters.sinks.file import FileSink

BAD_STORE = Reason("bad_store", "EVALSHIFT_CAPTURE_STORE cannot be used, so nothing is captured.")


class SinkChoice:
    def __init__(self) -> None:
        self._files = FileSink()
        self._stores: dict[str, Sink | None] = {}

    def of(self, settings: Settings) -> Sink:
        if settings.sink is not None:
            return settings.sink
        if settings.store is None:
            return self._files
        if sink := self._store(settings.store):
            return sink
        raise Refused(BAD_STORE)  # Never the local folder instead: the user does not want this data there.

    def prepare(self, configuration: Configuration) -> None:
        """At start-up: report a bad store, and upload what earlier processes left."""
        # Not `settings()`, which would fix them before the application's own `load_dotenv()`.
        sink = configuration.given.get("sink")
        if sink is None and (uri := os.environ.get(environment.VARIABLES["store"].name, "").strip()):
            sink = self._store(uri)
        if sink is not None:
            from evalshift_otel_exporters.sinks.object_store import ObjectStoreSink

            if isinstance(sink, ObjectStoreSink):
                sink.resume()

    def _store(self, uri: str) -> Sink | None:
        if uri not in self._stores:
            from evalshift_otel_exporters.sinks.object_store import ObjectStoreSink

            try:
                self._stores[uri] = ObjectStoreSink(uri)
            except SinkConfigurationError as error:
                outcomes.warn_once(f"{BAD_STORE.text} {error}", key=BAD_STORE.name, level=logging.ERROR)
                self._stores[uri] = None
        return self._stores[uri]
