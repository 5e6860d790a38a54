"""What a provider's module offers. Importing one imports its client, so only an upload does that."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from evalshift_otel_exporters.sinks.buckets.uri import Store

CONTENT_TYPE = "application/json"
CONNECT_SECONDS = 5
READ_SECONDS = 30
NO_RECEIPT = "an answer of success that names no object"

Put = Callable[[str, bytes, bool], None]
"""Create the object with this key. One that is there is left, unless the last argument says to replace it.

One attempt: the uploader retries. It returns only on proof that the object is in the bucket, for the spool's
copy is then deleted.
"""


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
    def connect(self, store: Store) -> Put:
        """Build a client. May wait on the credential chain."""
