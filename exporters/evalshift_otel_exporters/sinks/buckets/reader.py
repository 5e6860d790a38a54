"""Lists and downloads a store's objects, for the commands. Recording never reads a bucket."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from evalshift_otel._internal.guard import reraise_if_application
from evalshift_otel_exporters.sinks.buckets import clients
from evalshift_otel_exporters.sinks.buckets.clients import Reading, StoredObject
from evalshift_otel_exporters.sinks.buckets.uri import parse


class ReadError(Exception):
    """Its text gives the fix, and quotes neither the URI nor the server."""


class Reader:
    """Paths are under the store's prefix. Thread-safe. Raises `SinkConfigurationError` or `ReadError`."""

    def __init__(self, uri: str) -> None:
        self._store = parse(uri)
        self._provider = clients.load(self._store)
        with self._explaining():
            reading: Reading = self._provider.reading(self._store)
        self._list, self._get = reading

    def list(self, prefix: str) -> Iterator[StoredObject]:
        with self._explaining():
            for found in self._list(self._store.key(prefix)):
                yield found._replace(path=found.path.removeprefix(self._store.key("")))

    def download(self, path: str) -> bytes:
        """Raises `FileNotFoundError` if the object has gone."""
        with self._explaining(FileNotFoundError):
            return self._get(self._store.key(path))

    @contextmanager
    def _explaining(self, *passing: type[Exception]) -> Iterator[None]:
        try:
            yield
        except passing:
            raise
        except Exception as error:  # A client's own message quotes the URL.
            reraise_if_application(error)
            raise ReadError(
                f"The bucket cannot be read ({type(error).__name__}). Check the store URI and the network, "
                f"and give this process {self._provider.READ_PERMISSION}."
            ) from None
