"""Azure Blob Storage."""

from __future__ import annotations

import logging
from typing import Any

from azure.core.exceptions import ClientAuthenticationError, HttpResponseError, ResourceNotFoundError
from azure.identity import DefaultAzureCredential
from azure.storage.blob import BlobServiceClient, ContainerClient, ContentSettings

from evalshift_otel_exporters.sinks.buckets import clients, uri
from evalshift_otel_exporters.sinks.buckets.clients import Denied, Put, Reading
from evalshift_otel_exporters.sinks.buckets.uri import Store

_NO_ACCESS = (
    "Azure denied access. Give this process an identity with the Storage Blob Data Contributor role "
    "on the container."
)
READ_PERMISSION = "an identity with the Storage Blob Data Reader role"
_NO_CONTAINER = "Azure has no such container. Create it, or correct the store URI."
_FIXES = {401: _NO_ACCESS, 403: _NO_ACCESS, 404: _NO_CONTAINER}
# The first is the answer to a credential that may create blobs but not replace them.
_PROTECTED = ("UnauthorizedBlobOverwrite", "BlobImmutableDueToPolicy", "BlobImmutableDueToLegalHold")
_EXISTS = ("BlobAlreadyExists", "ConditionNotMet", *_PROTECTED)
_OPTIONS: dict[str, Any] = {
    "retry_total": 0,
    "connection_timeout": clients.CONNECT_SECONDS,
    "read_timeout": clients.READ_SECONDS,
    # The client logs each request's URL and headers at INFO, which would fill the application's log.
    "logger": logging.Logger("evalshift.azure", logging.WARNING),
}


def _name_the_error(response: Any) -> None:
    """The client logs a warning for each error that has no code, as a gateway's has not."""
    if response.http_response.status_code >= 400:
        response.http_response.headers.setdefault("x-ms-error-code", "Unknown")


def _container(store: Store, **options: Any) -> ContainerClient:
    if text := uri.azure_connection(store.account)[0]:
        service = BlobServiceClient.from_connection_string(text, **_OPTIONS | options)
    else:
        url = f"https://{uri.azure_host(store.account)}"
        service = BlobServiceClient(url, DefaultAzureCredential(), **_OPTIONS | options)
    return service.get_container_client(store.bucket)


def connect(store: Store) -> Put:
    container = _container(store)

    def put(key: str, data: bytes, replace: bool) -> None:
        try:
            container.upload_blob(
                key,
                data,
                overwrite=replace,
                content_settings=ContentSettings(clients.CONTENT_TYPE),
                raw_response_hook=_name_the_error,
            )
        except HttpResponseError as error:
            # Not the client's `error_code`, which it sets to "BlobAlreadyExists" for other conflicts too.
            response: Any = error.response
            code = None if response is None else response.headers.get("x-ms-error-code")
            if code in _EXISTS and not replace:
                return
            if isinstance(error, ClientAuthenticationError) or code in _PROTECTED:
                raise Denied(_NO_ACCESS) from None
            if error.status_code:
                raise clients.rejection(error.status_code, _FIXES) from None
            raise

    return put


def reading(store: Store) -> Reading:
    container = _container(store, retry_total=2, initial_backoff=1)
    return (
        lambda prefix: ((blob.name, blob.last_modified, blob.size) for blob in container.list_blobs(prefix)),
        lambda key: container.download_blob(key).readall(),
        ResourceNotFoundError,
    )
