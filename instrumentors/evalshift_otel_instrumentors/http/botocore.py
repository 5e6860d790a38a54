"""`botocore`, under boto3. `make_request` covers its retries."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from evalshift_otel._internal.patching import Patches
from evalshift_otel_instrumentors.http import sending, tee
from evalshift_otel_instrumentors.http.attempt import Attempt
from evalshift_otel_instrumentors.http.protocols import may_be_call
from evalshift_otel_instrumentors.http.sending import Library, Request


def _watch(result: Any, attempt: Attempt) -> None:
    response, parsed = result
    attempt.status = response.status_code
    stream = parsed.get("stream") or parsed.get("body")  # An EventStream, or a StreamingBody.
    if stream is None:
        attempt.end_with(response.content)
    else:
        stream._raw_stream = tee.Body(stream._raw_stream, attempt)


def hook(module: ModuleType, patches: Patches) -> None:
    def look(endpoint: object, operation_model: object, request_dict: Any) -> Request | None:
        # aiobotocore's subclass returns a coroutine, and its request is seen in aiohttp.
        if may_be_call(request_dict["method"], request_dict["url"]) and type(endpoint) is module.Endpoint:
            return Request(request_dict["url"], lambda: request_dict["body"])
        return None

    patches.wrap(module.Endpoint, "make_request", sending.wrapper(Library(look, _watch, is_outermost=False)))
