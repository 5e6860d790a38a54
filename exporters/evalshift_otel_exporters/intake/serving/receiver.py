"""What a receiver does with a request: the token, the limits, the answers, and OTLP over HTTP."""

from __future__ import annotations

import asyncio
import gzip
import hmac
import io
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import Json, encode, parse
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.intake import decode
from evalshift_otel_exporters.intake.decode import (
    LOG_KEYS,
    SPAN_KEYS,
    Malformed,
    Reject,
    missing_key,
    read_logs,
    read_spans,
)
from evalshift_otel_exporters.intake.entries import Entry
from evalshift_otel_exporters.intake.serving.keeper import Keeper

REQUEST_BYTES = 64 * limits.MIB
UPLOAD_SECONDS = 60
_TICK_SECONDS = 1.0


class Refusal(Exception):
    """An HTTP status, and a text that quotes nothing from the request."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def full() -> Refusal:
    return Refusal(503, "The receiver is full. Try again shortly.")


def too_slow() -> Refusal:
    return Refusal(408, f"The request did not arrive within {UPLOAD_SECONDS} s.")


def check_size(size: int) -> None:
    if size > REQUEST_BYTES:
        raise Refusal(413, f"The request is over {REQUEST_BYTES // limits.MIB} MiB. Send smaller batches.")


class Signal(NamedTuple):
    path: str
    service: str
    request: Any
    response: Any
    rejected: str
    """The field of a partial success that counts what was left out."""
    keys: tuple[str, ...]
    read: Callable[[Json, Reject], Iterable[Entry]]


SIGNALS = (
    Signal(
        "/v1/traces",
        "opentelemetry.proto.collector.trace.v1.TraceService",
        traces.ExportTraceServiceRequest,
        traces.ExportTraceServiceResponse,
        "rejected_spans",
        SPAN_KEYS,
        read_spans,
    ),
    Signal(
        "/v1/logs",
        "opentelemetry.proto.collector.logs.v1.LogsService",
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
        "rejected_log_records",
        LOG_KEYS,
        read_logs,
    ),
)


class Receiver:
    def __init__(self, keeper: Keeper, token: str | None) -> None:
        self._keeper, self._token = keeper, token
        # One thread does all the work, so one request at a time is held decoded, and nothing needs a lock.
        self._worker = ThreadPoolExecutor(1, "evalshift-receiver")

    async def keep_time(self, on_tick: Callable[[], None]) -> None:
        """Until cancelled, store what is due, and then call `on_tick`, about once a second."""

        def tick() -> None:
            with guard:
                try:
                    self._keeper.advance(time.monotonic())
                except sqlite3.Error as error:  # The next tick tries again.
                    warn_once(f"Spans whose runs are stored could not be erased from the buffer ({error}).")
                on_tick()

        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await asyncio.wrap_future(self._worker.submit(tick))

    def close(self) -> None:
        """Once the servers have stopped: wait for the request in hand."""
        self._worker.shutdown()

    def authorize(self, header: str) -> None:
        scheme, _, given = header.partition(" ")
        if self._token and not (
            hmac.compare_digest(given.strip().encode("latin-1", "replace"), self._token.encode())
            and scheme.lower() == "bearer"
        ):
            raise Refusal(401, "Send the receiver's token, as `Authorization: Bearer <token>`.")

    async def take(self, signal: Signal, body: bytes, *, is_json: bool = False, zipped: bool = False) -> Any:
        """Returns the signal's response once the request is on disk, or raises `Refusal`."""
        return await asyncio.wrap_future(self._worker.submit(self._take, signal, body, is_json, zipped))

    def _take(self, signal: Signal, body: bytes, is_json: bool, zipped: bool) -> Any:
        response = signal.response()

        def reject(error: Malformed) -> None:
            partial = response.partial_success
            setattr(partial, signal.rejected, getattr(partial, signal.rejected) + 1)
            partial.error_message = partial.error_message or f"Left out, because {error}."

        try:
            if self._keeper.is_full:
                raise full()
            data = _inflated(body) if zipped else body
            request = (
                parse(data or b"{}") if is_json else decode.from_protobuf(signal.request.FromString(data))
            )
            self._keeper.add(signal.read(request, reject), time.monotonic())
        except Malformed as error:
            raise Refusal(400, f"The body is no OTLP request: {error}.") from None
        except (DecodeError, ValueError):
            raise Refusal(400, f"The body is not valid {'JSON' if is_json else 'protobuf'}.") from None
        except sqlite3.Error as error:
            raise Refusal(503, f"The receiver cannot write to its buffer ({error}).") from None
        # OTLP has a receiver ignore unknown fields, and lets it warn in a partial success that rejects none.
        if key := missing_key(request, signal.keys):
            response.partial_success.error_message = (
                f"Data sent to {signal.path} was ignored, because it is not under the key {key}. "
                "Send each signal to its own path, with OTLP's keys in lowerCamelCase."
            )
        if message := response.partial_success.error_message:
            warn_once(f"Part of a request was malformed. {message}")
        return response


def _inflated(body: bytes) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(body)).read(REQUEST_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise Refusal(400, "The body is not valid gzip.") from None
    check_size(len(data))
    return data


_UNDECODED_BYTES = 4 * REQUEST_BYTES
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
# The Python exporter gives up at once on a pause that would take it past its 10 s timeout.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}, 503: {"Retry-After": "2"}}


class Endpoints:
    """OTLP over HTTP. `app` is the ASGI application."""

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
