"""What a provider's module offers. Importing one imports its client."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from evalshift_otel_exporters.sinks.buckets.uri import Store

CONTENT_TYPE = "application/json"
CONNECT_SECONDS = 5
READ_SECONDS = 30

Put = Callable[[str, bytes], None]
"""Create the object with this key, or leave the one that is there. One attempt: the uploader retries."""


class Rejected(Exception):
    """A failed upload whose text can be logged: it quotes neither the URL nor the server."""


class Denied(Rejected):
    """A failure that lasts until someone acts. Its text gives the fix."""


class Invalid(Rejected):
    """The request will not do as it is. The fault may be the object's, or that of the whole set-up."""


class TooLarge(Invalid):
    """The fault is plainly the object's."""


def rejection(status: int | None) -> Rejected:
    kind = TooLarge if status == 413 else Invalid if status in (400, 414, 415, 422) else Rejected
    return kind(f"HTTP {status}")


class Provider(Protocol):
    def endpoint(self, store: Store) -> str:
        """The server that the settings name in place of the provider's own, or "". Uses no network."""

    def connect(self, store: Store) -> Put:
        """Build a client. May wait on the credential chain."""
