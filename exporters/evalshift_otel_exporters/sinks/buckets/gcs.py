"""Google Cloud Storage."""

from __future__ import annotations

import re
from typing import Any

from google.api_core import exceptions
from google.auth.exceptions import DefaultCredentialsError, RefreshError
from google.cloud.storage import Client

from evalshift_otel_exporters.sinks.buckets import clients
from evalshift_otel_exporters.sinks.buckets.clients import Denied, Put, Reading, Rejected
from evalshift_otel_exporters.sinks.buckets.uri import Store

_NO_ACCESS = (
    "Cloud Storage denied access. Give this process Application Default Credentials with "
    "roles/storage.objectUser on the bucket."
)
READ_PERMISSION = "Application Default Credentials with roles/storage.objectViewer"
_NO_BUCKET = "Cloud Storage has no such bucket. Create it, or correct the store URI."
_POLICY = (
    "Cloud Storage refused the upload under a policy (HTTP 412). Check the organization's constraints, and "
    "give the bucket a default encryption key if they or the bucket ask for one."
)
_FIXES = {401: _NO_ACCESS, 403: _NO_ACCESS, 404: _NO_BUCKET, 412: _POLICY}
_PRECONDITION = re.compile(r"pre-?conditions you specified did not hold|^precondition failed", re.IGNORECASE)
_PROTECTED = {"objectUnderActiveHold", "retentionPolicyNotMet"}


def _shows_an_object(error: Any) -> bool:
    """Whether the error is one that only an object under this key can cause."""
    try:
        body = error.response.json()["error"]
        message, reasons = str(body["message"]), {item["reason"] for item in body.get("errors", [])}
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    if error.code == 412:  # A policy is often given this reason too, so the message must agree.
        return reasons == {"conditionNotMet"} and bool(_PRECONDITION.search(message))
    # That permission is asked for only to replace an object.
    replacing = "storage.objects.delete" in message and "storage.objects.create" not in message
    return error.code == 403 and (replacing or bool(reasons & _PROTECTED))


def _bucket(store: Store) -> Any:
    try:
        client = Client(project=None)  # Uploads need no project, and a user's login often names none.
    except DefaultCredentialsError:
        raise Denied(_NO_ACCESS) from None
    # Else it reads the bucket to label its own spans, on a thread where instrumentation is not suppressed.
    client._bucket_metadata_cache = None
    return client.bucket(store.bucket)


def connect(store: Store) -> Put:
    bucket = _bucket(store)

    def put(key: str, data: bytes, replace: bool) -> None:
        blob = bucket.blob(key)
        try:
            blob.upload_from_string(
                data,
                content_type=clients.CONTENT_TYPE,
                if_generation_match=None if replace else 0,
                retry=None,
                timeout=(clients.CONNECT_SECONDS, clients.READ_SECONDS),
            )
        except exceptions.GoogleAPICallError as error:
            if _shows_an_object(error) and not replace:
                return
            raise clients.rejection(error.code and int(error.code), _FIXES) from None
        except RefreshError as error:
            if error.retryable:
                raise
            raise Denied(_NO_ACCESS) from None
        if blob.generation is None:
            raise Rejected(clients.NO_RECEIPT)

    return put


def reading(store: Store) -> Reading:
    bucket = _bucket(store)
    return (
        lambda prefix: ((blob.name, blob.updated, blob.size) for blob in bucket.list_blobs(prefix=prefix)),
        lambda key: bucket.blob(key).download_as_bytes(),
        exceptions.NotFound,
    )
