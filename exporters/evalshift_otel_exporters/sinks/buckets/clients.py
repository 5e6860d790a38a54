"""Brings in a provider's client so that the application, which may use it too, does not notice."""

from __future__ import annotations

import logging
from importlib import import_module
from typing import cast

from opentelemetry import context

from evalshift_otel._internal import late_patching
from evalshift_otel._internal.suppression import OWN_WORK
from evalshift_otel_exporters.sinks.buckets.provider import Provider
from evalshift_otel_exporters.sinks.buckets.uri import Store

_PACKAGES = {"azure", "boto3", "botocore", "google", "msal", "requests", "urllib3"}


def load(store: Store) -> Provider:
    late_patching.network_packages.update(_PACKAGES)
    provider = import_module(f"{__package__}.{store.extra}")
    for name, logger in logging.root.manager.loggerDict.copy().items():
        if name.partition(".")[0] in _PACKAGES and isinstance(logger, logging.Logger):
            logger.addFilter(_is_for_the_log)
    return cast(Provider, provider)


def _is_for_the_log(line: logging.LogRecord) -> bool:
    """What the clients say of our uploads shows only to someone who debugs."""
    return line.levelno <= logging.DEBUG or OWN_WORK not in context.get_current()
