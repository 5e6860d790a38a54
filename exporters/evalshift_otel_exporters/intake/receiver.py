"""The OTLP/HTTP endpoints."""

from __future__ import annotations

import asyncio
import gzip
import hmac
import io
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict, MessageToJson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import Json, encode, parse
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.intake.buffer import Buffer
from evalshift_otel_exporters.intake.decode import NotOtlp, read_logs, read_spans
from evalshift_otel_exporters.intake.entries import Entry, entries_of
from evalshift_otel_exporters.pipeline import Pipeline

SETTLE_SECONDS = 10.0  # Twice the time for which the SDKs collect a batch.
_REMEMBERED_SPANS = 100_000
REQUEST_BYTES = 64 * limits.MIB
_UNDECODED_BYTES = 4 * REQUEST_BYTES
_UPLOAD_SECONDS = 60
_TICK_SECONDS = 1.0
# The Python exporter gives up at once on a pause that would take it past its 10 s timeout.
_RETRY_AFTER = {"Retry-After": "2"}
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"


class _Signal(NamedTuple):
    request: Any
    response: Any
    rejected: str
    """The field of a partial success that counts what was left out."""
    read: Callable[[Json, Callable[[NotOtlp], None]], Iterable[Entry]]


_SIGNALS = {
    "/v1/traces": _Signal(
        traces.ExportTraceServiceRequest,
        traces.ExportTraceServiceResponse,
        "rejected_spans",
        lambda request, reject: entries_of(read_spans(request, reject)),
    ),
    "/v1/logs": _Signal(
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
        "rejected_log_records",
        lambda request, reject: entries_of((), read_logs(request, reject)),
    ),
}


class Receiver:
    """`app` is the ASGI application. `on_tick` is called about once a second, after what was due."""

    def __init__(self, pipeline: Pipeline, token: str | None, on_tick: Callable[[], None]) -> None:
        self._pipeline, self._token, self._on_tick = pipeline, token, on_tick
        self._buffer = Buffer(pipeline, SETTLE_SECONDS, _REMEMBERED_SPANS)
        # One thread does all the work, so one request at a time is held decoded, and nothing needs a lock.
        self._worker = ThreadPoolExecutor(1, "evalshift-receiver")
        self._undecoded = 0
        self.app = Starlette(
            routes=[Route(path, self._export, methods=["POST"]) for path in _SIGNALS],
            exception_handlers={HTTPException: _refusal},
            lifespan=self._lifespan,
        )

    def finish(self) -> None:
        """Once the server has stopped: write all that is pending."""
        self._worker.shutdown()
        self._buffer.advance()
        self._pipeline.expire()

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async def tick() -> None:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                await asyncio.wrap_future(self._worker.submit(self._advance))

        ticker = asyncio.create_task(tick())
        yield
        ticker.cancel()

    def _advance(self) -> None:
        with guard:
            self._buffer.advance(time.monotonic())
            self._pipeline.expire(time.monotonic())
            self._on_tick()

    async def _export(self, request: Request) -> Response:
        self._admit(request)
        body = bytearray()
        try:
            await asyncio.wait_for(self._download(request, body), _UPLOAD_SECONDS)
            return await asyncio.wrap_future(self._worker.submit(self._take, request, body))
        except (asyncio.TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The request did not arrive within {_UPLOAD_SECONDS} s.") from None
        finally:
            self._undecoded -= len(body)

    def _admit(self, request: Request) -> None:
        # Browsers send Origin with every POST, also to a name that has been rebound to this machine.
        if "origin" in request.headers:
            raise HTTPException(403, "Requests from web pages are not accepted.")
        if self._token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not matches:
                text = "Send the receiver's token, as `Authorization: Bearer <token>`."
                raise HTTPException(401, text, {"WWW-Authenticate": "Bearer"})
        if _media_type(request) not in (_JSON, _PROTOBUF):
            raise HTTPException(415, f"Content-Type must be {_PROTOBUF} or {_JSON}.")
        if _encoding(request) not in ("", "identity", "gzip"):
            raise HTTPException(415, "Content-Encoding must be gzip, or absent.")
        _check_size(int(request.headers.get("content-length", 0)))

    async def _download(self, request: Request, body: bytearray) -> None:
        async for chunk in request.stream():
            body += chunk
            self._undecoded += len(chunk)
            _check_size(len(body))
            if self._undecoded > _UNDECODED_BYTES:
                raise _full()

    def _take(self, request: Request, body: bytearray) -> Response:
        if self._buffer.is_full:
            raise _full()
        signal, is_json = _SIGNALS[request.scope["path"]], _media_type(request) == _JSON
        data = _inflated(body) if _encoding(request) == "gzip" else bytes(body)
        response = signal.response()

        def reject(error: NotOtlp) -> None:
            partial = response.partial_success
            setattr(partial, signal.rejected, getattr(partial, signal.rejected) + 1)
            partial.error_message = partial.error_message or f"Left out, because {error}."

        try:
            document = parse(data or b"{}") if is_json else MessageToDict(signal.request.FromString(data))
            found = list(signal.read(document, reject))
        except NotOtlp as error:
            raise HTTPException(400, f"The body is no OTLP request: {error}.") from None
        except (DecodeError, ValueError):
            raise HTTPException(400, f"The body is not valid {'JSON' if is_json else 'protobuf'}.") from None
        self._buffer.add(found, time.monotonic())
        if message := response.partial_success.error_message:
            warn_once(f"Part of a request was malformed. {message}")
        content = MessageToJson(response, indent=None) if is_json else response.SerializeToString()
        return Response(content, media_type=_media_type(request))


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _encoding(request: Request) -> str:
    return request.headers.get("content-encoding", "").lower()


def _inflated(body: bytearray) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(body)).read(REQUEST_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise HTTPException(400, "The body is not valid gzip.") from None
    _check_size(len(data))
    return data


def _check_size(size: int) -> None:
    if size > REQUEST_BYTES:
        raise HTTPException(
            413, f"The request is over {REQUEST_BYTES // limits.MIB} MiB. Send smaller batches."
        )


def _full() -> HTTPException:
    return HTTPException(503, "The receiver is full. Try again shortly.", _RETRY_AFTER)


async def _refusal(request: Request, error: Exception) -> Response:
    """A `google.rpc.Status`, in the encoding of the request."""
    assert isinstance(error, HTTPException)
    message = error.detail
    if error.status_code in (404, 405):
        message = f"Only POST to {' and '.join(_SIGNALS)} is served."
    # Few exporters show the answer, and a run that is turned away must not go missing in silence.
    warn_once(f"A request was refused with status {error.status_code}. {message}")
    if _media_type(request) == _JSON:
        return Response(encode({"message": message}), error.status_code, error.headers, _JSON)
    # `Status` is not in opentelemetry-proto, but this has its text in the same field, number 2.
    status = traces.ExportTracePartialSuccess(error_message=message)
    return Response(status.SerializeToString(), error.status_code, error.headers, _PROTOBUF)
