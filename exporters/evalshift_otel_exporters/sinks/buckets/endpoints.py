"""The server that the settings name in place of a provider's own, or "". It is part of a spool's identity.

These run on the application's threads, so they read the settings as each client would without importing it.
"""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

_GCS_VARIABLES = ("STORAGE_EMULATOR_HOST", "API_ENDPOINT_OVERRIDE", "GOOGLE_CLOUD_UNIVERSE_DOMAIN")
_AZURITE = "http://127.0.0.1:10000/devstoreaccount1"


def _first_set(*variables: str) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")


def s3(account: str) -> str:
    profile, services = _aws_profile()
    ignore = _first_set("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") or profile.get(
        "ignore_configured_endpoint_urls"
    )
    if str(ignore).lower() == "true":
        return ""
    url = (
        _first_set("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
        or (services.get("s3") or {}).get("endpoint_url")
        or profile.get("endpoint_url", "")
    )
    return str(url).rstrip("/")


def _aws_profile() -> tuple[dict[str, Any], dict[str, Any]]:
    """The profile and its `services` section. A file that is missing or malformed gives nothing."""
    from botocore import configloader, exceptions  # Unlike the rest of botocore, these load no network code.

    name = _first_set("AWS_DEFAULT_PROFILE", "AWS_PROFILE") or "default"
    config: dict[str, Any] = {}
    credentials: dict[str, Any] = {}
    with suppress(exceptions.BotoCoreError):
        config = configloader.load_config(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"))
    with suppress(exceptions.BotoCoreError):
        path = os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
        credentials = configloader.raw_config_parse(path)
    profile = config.get("profiles", {}).get(name, {}) | credentials.get(name, {})
    return profile, config.get("services", {}).get(profile.get("services"), {})


def gcs(account: str) -> str:
    return _first_set(*_GCS_VARIABLES).rstrip("/")


def azure(account: str) -> str:
    server = azure_connection(account)[1]
    return "" if server == azure_host(account) else server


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
