"""OTLP over gRPC. It needs the `grpc` extra."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

import grpc

from evalshift_otel._internal import limits
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.intake.serving.receiver import REQUEST_BYTES, SIGNALS, Receiver, Refusal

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
    for path, signal in SIGNALS.items():
        # On the wire it is the same as a unary call, but the token is checked before the message is read.
        method = grpc.stream_unary_rpc_method_handler(partial(_export, receiver, path, room))
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(signal.service.full_name, {"Export": method})]
        )
    return server, server.add_insecure_port(address)


async def _export(receiver: Receiver, path: str, room: asyncio.Semaphore, _: object, context: Any) -> Any:
    try:
        receiver.authorize(dict(context.invocation_metadata()).get("authorization", ""))
        async with room:
            response = await receiver.take(path, _message(context), is_json=False, packing="")
        return response.SerializeToString()
    except Refusal as refusal:
        code = _CODES[refusal.status]
        warn_once(f"A gRPC request was refused with {code.name}. {refusal.message}")
        await context.abort(code, refusal.message)


async def _message(context: Any) -> bytes:
    if not isinstance(message := await context.read(), bytes):
        raise Refusal(413, f"The request was cut, or is over {REQUEST_BYTES // limits.MIB} MiB.")
    return message
