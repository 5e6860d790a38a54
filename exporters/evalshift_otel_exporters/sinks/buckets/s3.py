"""Amazon S3, and servers that speak its protocol."""

from __future__ import annotations

import base64
import hashlib

import boto3
import boto3.s3.inject  # Else imported with the first client, when a fork would not wait for it.
from botocore import exceptions
from botocore.config import Config

from evalshift_otel_exporters.sinks.buckets import clients
from evalshift_otel_exporters.sinks.buckets.clients import Denied, Put, Reading, Rejected, TooLarge
from evalshift_otel_exporters.sinks.buckets.uri import Store

_NO_ACCESS = "S3 denied access. Give this process AWS credentials that allow s3:PutObject under the prefix."
READ_PERMISSION = "AWS credentials that allow s3:ListBucket and s3:GetObject"
_NO_BUCKET = "S3 has no such bucket. Create it, or correct the store URI or AWS_ENDPOINT_URL."
_FIXES = {401: _NO_ACCESS, 403: _NO_ACCESS, 404: _NO_BUCKET}
_FIXES_BY_CODE = {"ExpiredToken": _NO_ACCESS, "InvalidToken": _NO_ACCESS, "InvalidBucketName": _NO_BUCKET}
_TIMEOUTS = Config(connect_timeout=clients.CONNECT_SECONDS, read_timeout=clients.READ_SECONDS)
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # The second is an access point of one.
# These come with status 400, but tell of a bad connection or of load.
_PASSING = ("RequestTimeout", "IncompleteBody", "BadDigest", "ThrottlingException", "KMS.ThrottlingException")
_NO_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)


def _checksum(bucket: str, data: bytes) -> dict[str, str]:
    """Many servers other than Amazon's take only Content-MD5. Its own directory buckets take all but that."""
    if bucket.endswith(_DIRECTORY_BUCKETS):
        return {"ChecksumAlgorithm": "CRC32"}
    return {"ContentMD5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}


def connect(store: Store) -> Put:
    one_attempt = {"mode": "standard", "total_max_attempts": 1}
    config = _TIMEOUTS.merge(Config(retries=one_attempt, request_checksum_calculation="when_required"))
    try:
        client = boto3.Session().client("s3", config=config)  # The default session is the application's.
    except _NO_CREDENTIALS:
        raise Denied(_NO_ACCESS) from None
    condition = {"IfNoneMatch": "*"}

    def put(key: str, data: bytes, replace: bool) -> None:
        try:
            answer = client.put_object(
                Bucket=store.bucket,
                Key=key,
                Body=data,
                ContentType=clients.CONTENT_TYPE,
                **_checksum(store.bucket, data),
                **({} if replace else condition),
            )
        except _NO_CREDENTIALS:
            raise Denied(_NO_ACCESS) from None
        except exceptions.ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            code = error.response.get("Error", {}).get("Code")
            if status == 412 and code == "PreconditionFailed" and not replace:
                return
            if status == 501:  # A server without conditional writes. The retry goes without.
                condition.clear()
            if code in _FIXES_BY_CODE:
                raise Denied(_FIXES_BY_CODE[code]) from None
            if code in _PASSING:
                raise Rejected(f"HTTP {status}, {code}") from None
            if code == "EntityTooLarge":
                raise TooLarge(f"HTTP {status}, {code}") from None
            raise clients.rejection(status, _FIXES) from None
        # A gateway's own page has no tag, and a web framework's has a weak one.
        if "ETag" not in answer or answer["ETag"].startswith("W/"):
            raise Rejected(clients.NO_RECEIPT)

    return put


def reading(store: Store) -> Reading:
    client = boto3.Session().client("s3", config=_TIMEOUTS)
    pages, fields = client.get_paginator("list_objects_v2").paginate, "Contents[].[Key, LastModified, Size]"
    return (
        lambda prefix: filter(None, pages(Bucket=store.bucket, Prefix=prefix).search(fields)),
        lambda key: client.get_object(Bucket=store.bucket, Key=key)["Body"].read(),
        client.exceptions.NoSuchKey,
    )
