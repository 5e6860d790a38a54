"""`evalshift-otel serve`: an OTLP receiver that writes captures."""

from __future__ import annotations

import asyncio
import ipaddress
import os
import signal
import socket
import sqlite3
import time
from importlib.util import find_spec
from typing import Annotated, Any

import typer
import uvicorn
from starlette.routing import request_response

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel.cli.terminal import Summary, counted, fail, say
from evalshift_otel.settings import environment
from evalshift_otel.settings.configuration import Configuration, settings
from evalshift_otel_exporters.intake.serving.journal import note_buffer, open_journal
from evalshift_otel_exporters.intake.serving.keeper import SETTLE_SECONDS, Keeper
from evalshift_otel_exporters.intake.serving.receiver import Receiver
from evalshift_otel_exporters.sinks.choice import as_bucket, sink_for

TOKEN = "EVALSHIFT_SERVE_TOKEN"
_HTTP_PORT, _GRPC_PORT = 4318, 4317
_TICK_SECONDS, _LAST_REQUESTS_SECONDS = 1.0, 5


def command(
    host: Annotated[str, typer.Option(help=f"Any address but loopback needs {TOKEN}.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For HTTP. 0 takes a free one.")] = _HTTP_PORT,
    grpc_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help=f"For gRPC. {_GRPC_PORT}, unless --port is changed.")
    ] = None,
    buffer: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Where spans wait. By default `buffer` in EVALSHIFT_DIR."),
    ] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Write what waits, whole or not, and exit.")] = False,
) -> None:
    """Receive spans and logs over OTLP, and store their runs as captures."""
    token = os.environ.get(TOKEN, "").strip()
    listener = None if drain else _listen(host, port, has_token=bool(token))
    folder = os.path.abspath(os.path.expanduser(buffer or os.path.join(environment.base_folder(), "buffer")))
    keeper = _keeper(folder, port, drain=drain)
    receiver = Receiver(keeper, token)
    try:
        if listener:
            asyncio.run(_serve(receiver, listener, grpc_port))
        else:
            keeper.advance()
    finally:
        receiver.worker.shutdown()  # It waits for the request in hand.
        waiting = keeper.stop(time.monotonic())
        lifecycle.finish()
    for line in Summary().lines():
        say(line)
    if waiting:
        say(
            f"Kept in {folder}: {counted(waiting, 'span')} of runs that may go on or were not stored. "
            "The next `serve` goes on with them, and `serve --drain` writes them as they are."
        )


def _keeper(folder: str, port: int, *, drain: bool) -> Keeper:
    can_replace = True
    try:
        if bucket := as_bucket(sink_for(settings())):
            bucket.uploader().wake()
            can_replace = bucket.can_replace
        journal = open_journal(folder, str(port), take_all=drain)
        note_buffer(environment.base_folder(), folder)
        return Keeper(Configuration(), journal, time.monotonic(), sink_can_replace=can_replace)
    except outcomes.Refused:  # It has logged why.
        raise typer.Exit(1) from None
    except (OSError, sqlite3.Error) as error:
        why = getattr(error, "strerror", error)
        fail(f"Cannot use the buffer in {folder}: {why}. Choose another folder with --buffer.")


async def _serve(receiver: Receiver, listener: socket.socket, grpc_port: int | None) -> None:
    options: Any = {"log_level": "warning", "timeout_graceful_shutdown": _LAST_REQUESTS_SECONDS, "ws": "none"}
    server = uvicorn.Server(uvicorn.Config(request_response(receiver.respond), lifespan="off", **options))
    # Uvicorn raises the signal again once it has stopped, which by default ends the process on the spot.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, server.handle_exit)

    address, port = listener.getsockname()[:2]
    address = f"[{address}]" if ":" in address else address
    grpc_server, about_grpc = await _start_grpc(receiver, address, grpc_port, by_default=port == _HTTP_PORT)
    say(f"Listening for OTLP/HTTP on http://{address}:{port}")
    say(about_grpc)
    # Not the URI, which may hold a pasted secret.
    place = "the bucket in EVALSHIFT_CAPTURE_STORE" if settings().store else environment.base_folder()
    say(f"Runs go to {place}, each once its trace has been quiet for {SETTLE_SECONDS:.0f} s.")
    serving, shown = asyncio.create_task(server.serve([listener])), 0
    try:
        while not (await asyncio.wait([serving], timeout=_TICK_SECONDS))[0]:
            await asyncio.wrap_future(receiver.worker.submit(receiver.advance))
            if (summary := Summary()).written != shown:
                shown = summary.written
                with guard:
                    say(f"{next(summary.lines())} so far")
        await serving
    finally:
        if grpc_server:
            await grpc_server.stop(_LAST_REQUESTS_SECONDS)


async def _start_grpc(
    receiver: Receiver, address: str, port: int | None, by_default: bool
) -> tuple[Any, str]:
    """The server if there is one, and a line that says so. Only a port that was asked for must be had."""
    if port is None and not by_default:
        return None, "OTLP/gRPC is off: give --grpc-port."
    problem = "it needs the `grpc` extra"
    if find_spec("grpc"):
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        from evalshift_otel_exporters.intake.serving.over_grpc import listen

        try:
            server, bound = listen(receiver, f"{address}:{_GRPC_PORT if port is None else port}")
        except RuntimeError:
            problem = "its port is taken. Choose another --grpc-port"
        else:
            await server.start()
            return server, f"Listening for OTLP/gRPC on http://{address}:{bound}"
    if port is not None:
        fail(f"Cannot listen for OTLP/gRPC: {problem}.")
    return None, f"OTLP/gRPC is off: {problem}."


def _listen(host: str, port: int, *, has_token: bool) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        if not (has_token or ipaddress.ip_address(address[0]).is_loopback):
            fail(f"{host} is not a loopback address. Set {TOKEN} to the bearer token that senders must give.")
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        fail(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.")
