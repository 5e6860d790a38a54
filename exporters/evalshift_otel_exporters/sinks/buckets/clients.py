"""The providers' clients: used for uploads so that the application does not notice, and to read a bucket.

Importing a provider's module imports its client, so only a transfer does that.
"""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from opentelemetry import context

from evalshift_otel._internal import late_patching
from evalshift_otel._internal.guard import reraise_if_application
from evalshift_otel._internal.suppression import OWN_WORK
from evalshift_otel_exporters.sinks.buckets.uri import EXTRAS, Store, parse

CONTENT_TYPE = "application/json"
CONNECT_SECONDS = 5
READ_SECONDS = 30
NO_RECEIPT = "an answer of success that names no object"

POLL_SECONDS = 0.01
REQUEST_SECONDS = 1.0
IMPORT_SECONDS = 20.0

_PACKAGES = {"azure", "boto3", "botocore", "google", "msal", "requests", "urllib3"}
_busy_until: dict[object, float] = {}
_forks: list[None] = []

Put = Callable[[str, bytes, bool], None]
"""Create the object with this key. One that is there is left, unless the last argument says to replace it.

One attempt: the uploader retries. It returns only on proof that the object is in the bucket, for the spool's
copy is then deleted.
"""


class StoredObject(NamedTuple):
    path: str
    modified: datetime
    size: int


Reading = tuple[Callable[[str], Iterable[tuple[str, datetime, int]]], Callable[[str], bytes], type[Exception]]
"""A function that lists a prefix, one that gets a key's content, and the error for a key that has gone."""


class Rejected(Exception):
    """A failed upload whose text can be logged: it quotes neither the URL nor the server."""


class Denied(Rejected):
    """A failure that lasts until someone acts. Its text gives the fix."""


class Invalid(Rejected):
    """The request will not do as it is. The fault may be the object's, or that of the whole set-up."""


class TooLarge(Invalid):
    """The fault is plainly the object's."""


def rejection(status: int | None, fixes: Mapping[int, str]) -> Rejected:
    if status and status in fixes:
        return Denied(fixes[status])
    kind = TooLarge if status == 413 else Invalid if status in (400, 414, 415, 422) else Rejected
    return kind(f"HTTP {status}")


def load(store: Store) -> ModuleType:
    """The provider's module. Its `connect(store)` gives a `Put`, and may wait for credentials."""
    late_patching.network_packages.update(_PACKAGES)
    provider = import_module(f"{__package__}.{EXTRAS[store.scheme]}")
    for name, logger in logging.root.manager.loggerDict.copy().items():
        if name.partition(".")[0] in _PACKAGES and isinstance(logger, logging.Logger):
            logger.addFilter(_is_for_the_log)
    return provider


def _is_for_the_log(line: logging.LogRecord) -> bool:
    """What the clients say of our uploads shows only to someone who debugs."""
    return line.levelno <= logging.DEBUG or OWN_WORK not in context.get_current()


@contextmanager
def delaying_forks(seconds: float) -> Iterator[None]:
    """Hold off a fork until the block ends, but for no more than `seconds`.

    A thread inside OpenSSL, the resolver or an import holds locks that nobody would release in the child. A
    request that has gone on for long is waiting for the network, and holds none. There is no lock here, which
    gevent could find unpatched or a signal could leave held: each side declares itself, and then looks.
    """
    block = object()
    try:
        while True:
            _busy_until[block] = time.monotonic() + seconds
            if not _forks:
                break
            _busy_until.pop(block, None)
            time.sleep(POLL_SECONDS)
        yield
    finally:
        _busy_until.pop(block, None)


def wait_for_requests() -> None:
    """Wait until each `delaying_forks` block has ended, or has had its time."""
    for block, deadline in _busy_until.copy().items():
        while block in _busy_until and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)


if sys.platform != "win32":
    os.register_at_fork(before=wait_for_requests, after_in_child=_busy_until.clear)
    # Built-in functions, which no signal interrupts. The `before` that is registered last runs first.
    os.register_at_fork(
        before=partial(_forks.append, None), after_in_parent=_forks.pop, after_in_child=_forks.clear
    )


class ReadError(Exception):
    """Its text gives the fix, and quotes neither the URI nor the server."""


class Reader:
    """Lists and downloads a store's objects, for the commands. Recording never reads a bucket.

    Paths are under the store's prefix. Thread-safe. Raises `SinkConfigurationError` or `ReadError`.
    """

    def __init__(self, uri: str) -> None:
        self._store = parse(uri)
        self._provider = load(self._store)
        with self._explaining():
            reading: Reading = self._provider.reading(self._store)
        self._list, self._get, self._gone = reading

    def list(self, prefix: str) -> Iterator[StoredObject]:
        with self._explaining():
            for key, modified, size in self._list(self._store.key(prefix)):
                yield StoredObject(key.removeprefix(self._store.key("")), modified, size)

    def download(self, path: str) -> bytes:
        """Raises `FileNotFoundError` if the object has gone."""
        with self._explaining(), suppress(self._gone):
            return self._get(self._store.key(path))
        raise FileNotFoundError

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A client's own message quotes the URL.
            reraise_if_application(error)
            raise ReadError(
                f"The bucket cannot be read ({type(error).__name__}). Check the store URI and the network, "
                f"and give this process {self._provider.READ_PERMISSION}."
            ) from None
