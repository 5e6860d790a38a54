"""The transport that DSPy brings, which speaks HTTP over its own sockets."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

from evalshift_otel._internal.patching import Patches
from evalshift_otel_instrumentors.http import sending, tee
from evalshift_otel_instrumentors.http.attempt import Attempt
from evalshift_otel_instrumentors.http.protocols import may_be_call
from evalshift_otel_instrumentors.http.sending import Library, Request


def _look(transport: object, request: Any) -> Request | None:
    return Request(request.url, lambda: request.body) if may_be_call(request.method, request.url) else None


def _watch(body: type[tee.Body | tee.AsyncBody], response: Any, attempt: Attempt) -> None:
    attempt.status = response.status
    response._chunks = body(response._chunks, attempt)


def hook(transports: ModuleType, patches: Patches) -> None:
    blocking, awaited = (Library(_look, partial(_watch, body)) for body in (tee.Body, tee.AsyncBody))
    patches.wrap(transports.StdlibTransport, "stream", sending.wrapper(blocking))
    patches.wrap(transports.StdlibAsyncTransport, "_do_stream", sending.async_wrapper(awaited))
