"""Store URIs. No message quotes one: it may hold a pasted secret."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

from evalshift_otel.settings.configuration import SinkConfigurationError
from evalshift_otel_exporters.sinks.buckets import endpoints


class _Scheme(NamedTuple):
    extra: str
    """Also the name of its module in this package."""
    clients: tuple[str, ...]
    endpoint: Callable[[str], str]


_SCHEMES = {
    "s3": _Scheme("s3", ("boto3",), endpoints.s3),
    "gs": _Scheme("gcs", ("google.cloud.storage",), endpoints.gcs),
    "az": _Scheme("azure", ("azure.storage.blob", "azure.identity"), endpoints.azure),
}
_FORMS = "Use s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix."
_LONGEST_PREFIX = 700  # In bytes. Keys stop at 1,024, and ours add up to 273.


class Store(NamedTuple):
    scheme: str
    account: str
    """Azure's storage account, else empty."""
    bucket: str
    """On Azure, the container."""
    prefix: str

    def endpoint(self) -> str:
        """The server that the settings now name in place of the provider's own, or ""."""
        return _SCHEMES[self.scheme].endpoint(self.account)

    @property
    def extra(self) -> str:
        return _SCHEMES[self.scheme].extra

    def key(self, path: str) -> str:
        return f"{self.prefix}/{path}" if self.prefix else path


def parse(uri: str) -> Store:
    """Read `uri`, and see that its provider's client is installed. Raises `SinkConfigurationError`."""
    if not isinstance(uri, str):
        raise TypeError(f"a store URI must be a string, not {type(uri).__name__}")
    store = _read(uri.strip())
    if not all(map(_is_installed, _SCHEMES[store.scheme].clients)):
        raise SinkConfigurationError(
            f"This store needs the `{store.extra}` extra. Install the package again with it, "
            f"as in: pip install '.[{store.extra}]'"
        )
    return store


def _is_installed(module: str) -> bool:
    """Imports no more than the empty packages above it: the application may have yet to patch `ssl`."""
    with suppress(ImportError):
        return bool(sys.modules.get(module) or find_spec(module))
    return False


def _read(uri: str) -> Store:
    if "@" in uri or "?" in uri:
        raise _malformed("holds '@' or '?', but credentials come from the provider's default chain")
    if "#" in uri or not uri.isprintable():
        raise _malformed("holds '#' or an unprintable character")
    scheme, found, path = uri.partition("://")
    scheme, account = scheme.lower(), ""
    if not found or scheme not in _SCHEMES:
        raise _malformed("does not begin with a known scheme")
    if scheme == "az":
        account, _, path = path.partition("/")
        if not re.fullmatch(r"[A-Za-z0-9]{1,24}", account):
            raise _malformed("names no storage account (up to 24 letters and digits, with no domain)")
    bucket, _, prefix = path.partition("/")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}", bucket):
        kind = "container" if account else "bucket"
        raise _malformed(f"names no {kind} (letters, digits, '.', '_' and '-', with no host or port)")
    prefix = prefix.strip("/")
    if len(prefix.encode()) > _LONGEST_PREFIX:
        raise _malformed(f"has a prefix of more than {_LONGEST_PREFIX} bytes")
    if {".", ".."} & set(prefix.split("/")):
        raise _malformed("has '.' or '..' as a folder of its prefix")
    # Only S3 has names with capitals, on old buckets: there the lower-case name is someone else's.
    return Store(scheme, account.lower(), bucket if scheme == "s3" else bucket.lower(), prefix)


def _malformed(problem: str) -> SinkConfigurationError:
    return SinkConfigurationError(f"The store URI {problem}. {_FORMS}")
