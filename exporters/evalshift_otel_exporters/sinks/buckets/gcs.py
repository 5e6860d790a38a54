"""Google Cloud Storage."""

from __future__ import annotations

import os

from google.api_core import exceptions
from google.auth.exceptions import DefaultCredentialsError, RefreshError
from google.cloud.storage import Client

from evalshift_otel_exporters.sinks.buckets.provider import (
    CONNECT_SECONDS,
    CONTENT_TYPE,
    READ_SECONDS,
    Denied,
    Put,
    rejection,
)
from evalshift_otel_exporters.sinks.buckets.uri import Store

_NO_ACCESS = (
    "Cloud Storage denied access. Give this process Application Default Credentials with "
    "roles/storage.objectCreator on the bucket."
)
_NO_BUCKET = "Cloud Storage has no such bucket. Create it, or correct the store URI."
_ENDPOINTS = ("STORAGE_EMULATOR_HOST", "API_ENDPOINT_OVERRIDE", "GOOGLE_CLOUD_UNIVERSE_DOMAIN")


def endpoint(store: Store) -> str:
    return next(filter(None, map(os.environ.get, _ENDPOINTS)), "").rstrip("/")


def connect(store: Store) -> Put:
    try:
        client = Client(project=None)  # Uploads need no project, and a user's login often names none.
    except DefaultCredentialsError:
        raise Denied(_NO_ACCESS) from None
    # Else it reads the bucket to label its own spans, on a thread where instrumentation is not suppressed.
    client._bucket_metadata_cache = None
    bucket = client.bucket(store.bucket)

    def put(key: str, data: bytes) -> None:
        try:
            bucket.blob(key).upload_from_string(
                data,
                content_type=CONTENT_TYPE,
                if_generation_match=0,
                retry=None,
                timeout=(CONNECT_SECONDS, READ_SECONDS),
            )
        except exceptions.PreconditionFailed:
            return
        except (exceptions.Unauthorized, exceptions.Forbidden) as error:
            # That permission is asked for only to replace an object, so this one is there.
            if "storage.objects.delete" not in str(error):
                raise Denied(_NO_ACCESS) from None
        except exceptions.NotFound:
            raise Denied(_NO_BUCKET) from None
        except exceptions.GoogleAPICallError as error:
            raise rejection(error.code and int(error.code)) from None
        except RefreshError as error:
            if error.retryable:
                raise
            raise Denied(_NO_ACCESS) from None

    return put
