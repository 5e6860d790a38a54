"""What a receiver does with a request, however it came: the token, the limits and the answers."""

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
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.intake import protobuf
from evalshift_otel_exporters.intake.decode import (
    LOG_KEYS,
    SPAN_KEYS,
    Malformed,
    Reject,
    missing_key,
    read_logs,
    read_spans,
)
from evalshift_otel_exporters.intake.entries import Entry, entries_of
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
        lambda request, reject: entries_of(read_spans(request, reject)),
    ),
    Signal(
        "/v1/logs",
        "opentelemetry.proto.collector.logs.v1.LogsService",
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
        "rejected_log_records",
        LOG_KEYS,
        lambda request, reject: entries_of((), read_logs(request, reject)),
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
            request = parse(data or b"{}") if is_json else protobuf.as_json(signal.request.FromString(data))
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
