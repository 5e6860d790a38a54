"""OTLP over HTTP."""

from __future__ import annotations

import asyncio
from functools import partial

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from evalshift_otel._internal.jsonio import encode
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.intake.serving.receiver import (
    REQUEST_BYTES,
    SIGNALS,
    UPLOAD_SECONDS,
    Receiver,
    Refusal,
    Signal,
    check_size,
    full,
    too_slow,
)

_UNDECODED_BYTES = 4 * REQUEST_BYTES
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
# The Python exporter gives up at once on a pause that would take it past its 10 s timeout.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}, 503: {"Retry-After": "2"}}


class Endpoints:
    """`app` is the ASGI application."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._undecoded = 0
        self.app = Starlette(
            routes=[Route(each.path, partial(self._export, each), methods=["POST"]) for each in SIGNALS],
            exception_handlers={HTTPException: _refusal, Refusal: _refusal},
        )

    async def _export(self, signal: Signal, request: Request) -> Response:
        self._admit(request)
        body, is_json, zipped = bytearray(), _media_type(request) == _JSON, _encoding(request) == "gzip"
        try:
            await asyncio.wait_for(self._download(request, body), UPLOAD_SECONDS)
            response = await self._receiver.take(signal, bytes(body), is_json=is_json, zipped=zipped)
        except (asyncio.TimeoutError, ClientDisconnect):
            raise too_slow() from None
        finally:
            self._undecoded -= len(body)
        content = MessageToJson(response, indent=None) if is_json else response.SerializeToString()
        return Response(content, media_type=_media_type(request))

    def _admit(self, request: Request) -> None:
        # Browsers send Origin with every POST, also to a name that has been rebound to this machine.
        if "origin" in request.headers:
            raise Refusal(403, "Requests from web pages are not accepted.")
        self._receiver.authorize(request.headers.get("authorization", ""))
        if _media_type(request) not in (_JSON, _PROTOBUF):
            raise Refusal(415, f"Content-Type must be {_PROTOBUF} or {_JSON}.")
        if _encoding(request) not in ("", "identity", "gzip"):
            raise Refusal(415, "Content-Encoding must be gzip, or absent.")
        check_size(int(request.headers.get("content-length", 0)))

    async def _download(self, request: Request, body: bytearray) -> None:
        async for chunk in request.stream():
            body += chunk
            self._undecoded += len(chunk)
            check_size(len(body))
            if self._undecoded > _UNDECODED_BYTES:
                raise full()


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _encoding(request: Request) -> str:
    return request.headers.get("content-encoding", "").lower()


async def _refusal(request: Request, error: Exception) -> Response:
    """A `google.rpc.Status`, in the encoding of the request."""
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, f"Only POST to {' and '.join(s.path for s in SIGNALS)} is served.")
    assert isinstance(error, Refusal)
    # Few exporters show the answer, and a run that is turned away must not go missing in silence.
    warn_once(f"A request was refused with status {error.status}. {error.message}")
    headers = _HEADERS.get(error.status)
    if _media_type(request) == _JSON:
        return Response(encode({"message": error.message}), error.status, headers, _JSON)
    # `Status` is not in opentelemetry-proto, but this has its text in the same field, number 2.
    status = ExportTracePartialSuccess(error_message=error.message)
    return Response(status.SerializeToString(), error.status, headers, _PROTOBUF)
