"""OTLP over gRPC. It needs the `grpc` extra."""

from __future__ import annotations

import asyncio
from typing import Any

import grpc

from evalshift_otel._internal import limits
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.intake.serving.receiver import (
    REQUEST_BYTES,
    SIGNALS,
    UPLOAD_SECONDS,
    Receiver,
    Refusal,
    Signal,
    too_slow,
)

_AT_ONCE = 4  # Requests that are read into memory. Flow control holds the others back at their senders.
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}


def listen(receiver: Receiver, address: str) -> tuple[Any, int]:
    """A server for the running event loop, not yet started, and its port. May raise `RuntimeError`."""
    # With `so_reuseport`, a second receiver would share the port, and each would get half of a trace.
    options = [("grpc.max_receive_message_length", REQUEST_BYTES), ("grpc.so_reuseport", 0)]
    server, room = grpc.aio.server(options=options), asyncio.Semaphore(_AT_ONCE)
    for signal in SIGNALS:
        methods = {"Export": _export(receiver, signal, room)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(signal.service, methods)])
    return server, server.add_insecure_port(address)


def _export(receiver: Receiver, signal: Signal, room: asyncio.Semaphore) -> Any:
    async def export(_: object, context: Any) -> Any:
        try:
            receiver.authorize(dict(context.invocation_metadata()).get("authorization", ""))
            async with room:
                return (await receiver.take(signal, await _message(context))).SerializeToString()
        except Refusal as refusal:
            code = _CODES[refusal.status]
            warn_once(f"A gRPC request was refused with {code.name}. {refusal.message}")
            await context.abort(code, refusal.message)

    # On the wire it is the same as a unary call, but the token is checked before the message is read.
    return grpc.stream_unary_rpc_method_handler(export)


async def _message(context: Any) -> bytes:
    try:
        message = await asyncio.wait_for(context.read(), UPLOAD_SECONDS)
    except asyncio.TimeoutError:
        raise too_slow() from None
    if not isinstance(message, bytes):
        raise Refusal(413, f"The request was cut, or is over {REQUEST_BYTES // limits.MIB} MiB.")
    return message
