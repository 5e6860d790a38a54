"""What a receiver does with a request: the token, the limits, the answers, and OTLP over HTTP."""

from __future__ import annotations

import asyncio
import gzip
import hmac
import io
import sqlite3
import time
import zlib
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import Json, encode, parse
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.intake import decode
from evalshift_otel_exporters.intake.entries import Entry
from evalshift_otel_exporters.intake.serving.keeper import Keeper

REQUEST_BYTES = 64 * limits.MIB
_UNDECODED_BYTES = 4 * REQUEST_BYTES
_UPLOAD_SECONDS = 60
_FULL = "The receiver is full. Try again shortly."
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
# The Python exporter gives up at once on a pause that would take it past its 10 s timeout.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}, 503: {"Retry-After": "2"}}


class Refusal(Exception):
    """An HTTP status, and a text that quotes nothing from the request."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class Signal(NamedTuple):
    service: Any
    """The descriptor of its gRPC service, whose one method names the request and the response."""
    keys: tuple[str, ...]
    read: Callable[[Json, decode.Reject], Iterable[Entry]]


SIGNALS = {
    "/v1/traces": Signal(traces.DESCRIPTOR.services_by_name["TraceService"], decode.SPANS, decode.read_spans),
    "/v1/logs": Signal(logs.DESCRIPTOR.services_by_name["LogsService"], decode.LOGS, decode.read_logs),
}


class Receiver:
    def __init__(self, keeper: Keeper, token: str | None) -> None:
        self._keeper, self._token = keeper, token
        self.worker = ThreadPoolExecutor(1, "evalshift-receiver")
        """One thread does all the work, so only one request is held decoded, and nothing needs a lock."""
        self._undecoded = 0

    def advance(self) -> None:
        """Store what is due. Only the `worker` may call this."""
        with guard:
            try:
                self._keeper.advance(time.monotonic())
            except sqlite3.Error as error:  # The next call tries again.
                warn_once(f"Spans whose runs are stored could not be erased from the buffer ({error}).")

    def authorize(self, header: str) -> None:
        scheme, _, given = header.partition(" ")
        if self._token and not (
            hmac.compare_digest(given.strip().encode("latin-1", "replace"), self._token.encode())
            and scheme.lower() == "bearer"
        ):
            raise Refusal(401, "Send the receiver's token, as `Authorization: Bearer <token>`.")

    async def take(self, path: str, upload: Awaitable[bytes], is_json: bool, packing: str) -> Any:
        """Returns the signal's response once the request is on disk, or raises `Refusal`."""
        try:
            body = await asyncio.wait_for(upload, _UPLOAD_SECONDS)
        except (asyncio.TimeoutError, ClientDisconnect):
            raise Refusal(408, f"The request did not arrive within {_UPLOAD_SECONDS} s.") from None
        return await asyncio.wrap_future(self.worker.submit(self._take, path, body, is_json, packing))

    def _take(self, path: str, body: bytes, is_json: bool, packing: str) -> Any:
        service, keys, read = SIGNALS[path]
        [export] = service.methods
        kind, response = GetMessageClass(export.input_type), GetMessageClass(export.output_type)()
        partial: Any = response.partial_success  # type: ignore[attr-defined]
        rejected = partial.DESCRIPTOR.fields_by_number[1].name  # Each signal has its own name for the count.

        def reject(error: decode.Malformed) -> None:
            setattr(partial, rejected, getattr(partial, rejected) + 1)
            partial.error_message = partial.error_message or f"Left out, because {error}."

        try:
            if self._keeper.is_full:
                raise Refusal(503, _FULL)
            if packing == "gzip":
                body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(REQUEST_BYTES + 1)
                _check_size(len(body))
            request = parse(body or b"{}") if is_json else decode.from_protobuf(kind.FromString(body))
            self._keeper.add(read(request, reject), time.monotonic())
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise Refusal(400, "The body is not valid gzip.") from None
        except decode.Malformed as error:
            raise Refusal(400, f"The body is no OTLP request: {error}.") from None
        except (DecodeError, ValueError):
            raise Refusal(400, f"The body is not valid {'JSON' if is_json else 'protobuf'}.") from None
        except sqlite3.Error as error:
            raise Refusal(503, f"The receiver cannot write to its buffer ({error}).") from None
        # OTLP has a receiver ignore unknown fields, and lets it warn in a partial success that rejects none.
        if key := decode.missing_key(request, keys):
            partial.error_message = (
                f"Data sent to {path} was ignored, because it is not under the key {key}. "
                "Send each signal to its own path, with OTLP's keys in lowerCamelCase."
            )
        if partial.error_message:
            warn_once(f"Part of a request was malformed. {partial.error_message}")
        return response

    async def respond(self, request: Request) -> Response:
        """OTLP over HTTP. A refusal is a `google.rpc.Status`, in the encoding of the request."""
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        packing, is_json = request.headers.get("content-encoding", "").lower(), media_type == _JSON
        path, status, body = request.scope["path"].rstrip("/"), 200, bytearray()
        try:
            self._admit(request, path, media_type, packing)
            answer = await self.take(path, self._download(request, body), is_json, packing)
            content = MessageToJson(answer, indent=None) if is_json else answer.SerializeToString()
        except Refusal as refusal:
            status, message = refusal.status, refusal.message
            # Few exporters show the answer, and a run that is turned away must not go missing in silence.
            warn_once(f"A request was refused with status {status}. {message}")
            # `Status` is not in opentelemetry-proto, but this has its text in the same field, number 2.
            answer = traces.ExportTracePartialSuccess(error_message=message)
            content = encode({"message": message}) if is_json else answer.SerializeToString()
        finally:
            self._undecoded -= len(body)
        return Response(content, status, _HEADERS.get(status), _JSON if is_json else _PROTOBUF)

    def _admit(self, request: Request, path: str, media_type: str, packing: str) -> None:
        if path not in SIGNALS or request.method != "POST":
            raise Refusal(405 if path in SIGNALS else 404, f"Only POST to {' and '.join(SIGNALS)} is served.")
        # Browsers send Origin with every POST, also to a name that has been rebound to this machine.
        if "origin" in request.headers:
            raise Refusal(403, "Requests from web pages are not accepted.")
        self.authorize(request.headers.get("authorization", ""))
        if media_type not in (_JSON, _PROTOBUF):
            raise Refusal(415, f"Content-Type must be {_PROTOBUF} or {_JSON}.")
        if packing not in ("", "identity", "gzip"):
            raise Refusal(415, "Content-Encoding must be gzip, or absent.")
        _check_size(int(request.headers.get("content-length", 0)))

    async def _download(self, request: Request, body: bytearray) -> bytes:
        async for chunk in request.stream():
            body += chunk
            self._undecoded += len(chunk)
            _check_size(len(body))
            if self._undecoded > _UNDECODED_BYTES:
                raise Refusal(503, _FULL)
        return bytes(body)


def _check_size(size: int) -> None:
    if size > REQUEST_BYTES:
        raise Refusal(413, f"The request is over {REQUEST_BYTES // limits.MIB} MiB. Send smaller batches.")
