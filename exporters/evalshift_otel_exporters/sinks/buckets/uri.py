"""Store URIs, and the servers that they stand for. No message quotes a URI: it may hold a pasted secret."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evalshift_otel.settings.configuration import SinkConfigurationError

EXTRAS = {"s3": "s3", "gs": "gcs", "az": "azure"}
"""Each scheme's extra, which is also the name of its module in this package."""
_CLIENTS = {"s3": ["boto3"], "gs": ["google.cloud.storage"], "az": ["azure.storage.blob", "azure.identity"]}
_FORMS = "Use s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix."
_LONGEST_PREFIX = 700  # In bytes. Keys stop at 1,024, and ours add up to 273.
_GCS_VARIABLES = ("STORAGE_EMULATOR_HOST", "API_ENDPOINT_OVERRIDE", "GOOGLE_CLOUD_UNIVERSE_DOMAIN")
_AZURITE = "http://127.0.0.1:10000/devstoreaccount1"


def _first_set(*variables: str) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")


def _s3_endpoint() -> str:
    """A file of settings that is missing or malformed gives nothing."""
    from botocore import configloader, exceptions  # Unlike the rest of botocore, these load no network code.

    name = _first_set("AWS_DEFAULT_PROFILE", "AWS_PROFILE") or "default"
    config: dict[str, Any] = {}
    with suppress(exceptions.BotoCoreError):
        config = configloader.load_config(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"))
    profile = config.get("profiles", {}).get(name, {})
    with suppress(exceptions.BotoCoreError):
        path = os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
        profile |= configloader.raw_config_parse(path).get(name, {})
    ignoring = "ignore_configured_endpoint_urls"
    if str(_first_set(f"AWS_{ignoring.upper()}") or profile.get(ignoring)).lower() == "true":
        return ""
    service = config.get("services", {}).get(profile.get("services"), {}).get("s3") or {}
    in_files = service.get("endpoint_url") or profile.get("endpoint_url", "")
    return _first_set("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") or str(in_files)


def azure_host(account: str) -> str:
    return f"{account}.blob.core.windows.net"


def azure_connection(account: str) -> tuple[str, str]:
    """The connection string and its server, if it is for `account`: the application may have its own."""
    text = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").strip()
    fields = {name.lower(): value for name, _, value in (field.partition("=") for field in text.split(";"))}
    named = fields.get("accountname")
    default = f"https://{named}.blob.{fields.get('endpointsuffix', 'core.windows.net')}"
    url = urlsplit(
        _AZURITE if fields.get("usedevelopmentstorage") == "true" else fields.get("blobendpoint", default)
    )
    # An emulator's account is in the path.
    if (named or url.path.strip("/") or url.netloc.partition(".")[0]) != account:
        return "", ""
    return text, f"{url.netloc}{url.path}".rstrip("/")


class Store(NamedTuple):
    scheme: str
    account: str
    """Azure's storage account, else empty."""
    bucket: str
    """On Azure, the container."""
    prefix: str

    def endpoint(self) -> str:
        """The server that the settings now name in place of the provider's own, or "".

        This runs on the application's threads, so it reads the settings without importing the client.
        """
        if self.scheme == "az":
            server = azure_connection(self.account)[1]
            return "" if server == azure_host(self.account) else server
        return (_s3_endpoint() if self.scheme == "s3" else _first_set(*_GCS_VARIABLES)).rstrip("/")

    def key(self, path: str) -> str:
        return f"{self.prefix}/{path}" if self.prefix else path


def parse(uri: str) -> Store:
    """Read `uri`, and see that its provider's client is installed. Raises `SinkConfigurationError`."""
    if not isinstance(uri, str):
        raise TypeError(f"a store URI must be a string, not {type(uri).__name__}")
    store = _read(uri.strip())
    extra = EXTRAS[store.scheme]
    if not all(map(_is_installed, _CLIENTS[store.scheme])):
        raise SinkConfigurationError(
            f"This store needs the `{extra}` extra. Install the package again with it, "
            f"as in: pip install '.[{extra}]'"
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
    if not found or scheme not in EXTRAS:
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
