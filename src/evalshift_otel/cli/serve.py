"""`evalshift-otel serve`: an OTLP/HTTP receiver that writes captures."""

from __future__ import annotations

import ipaddress
import os
import signal
import socket
from typing import Annotated, NoReturn

import typer

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel.cli.terminal import console, plain
from evalshift_otel.settings import environment
from evalshift_otel.settings.configuration import Configuration, settings

TOKEN = "EVALSHIFT_SERVE_TOKEN"
_LAST_REQUESTS_SECONDS = 5


def command(
    host: Annotated[str, typer.Option(help=f"Any address but loopback needs {TOKEN}.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 4318,
) -> None:
    """Receive spans and logs over OTLP/HTTP, and store their runs as captures."""
    import uvicorn

    from evalshift_otel.cli.summary import Summary
    from evalshift_otel.runtime import Runtime
    from evalshift_otel_exporters.intake.receiver import SETTLE_SECONDS, Receiver

    runtime = Runtime(Configuration())
    try:
        runtime.pipeline.sinks.of(runtime.settings())
    except outcomes.Refused:  # It has logged why.
        raise typer.Exit(1) from None
    token = os.environ.get(TOKEN, "").strip()
    listener = _listen(host, port, guarded=bool(token))
    shown = 0

    def show_progress() -> None:
        nonlocal shown
        report = Summary.now()
        if report.written != shown:
            shown = report.written
            _say(f"{next(report.lines())} so far")

    receiver = Receiver(runtime.pipeline, token, show_progress)
    options = {"log_level": "warning", "timeout_graceful_shutdown": _LAST_REQUESTS_SECONDS, "ws": "none"}
    server = uvicorn.Server(uvicorn.Config(receiver.app, **options))  # type: ignore[arg-type]
    # Uvicorn raises the signal again once it has stopped, which by default ends the process on the spot.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, server.handle_exit)

    address, port = listener.getsockname()[:2]
    _say(f"Listening for OTLP/HTTP on http://{f'[{address}]' if ':' in address else address}:{port}")
    # Not the URI, which may hold a pasted secret.
    place = "the bucket in EVALSHIFT_CAPTURE_STORE" if settings().store else environment.base_folder()
    _say(f"Runs go to {place}, each once its trace has been quiet for {SETTLE_SECONDS:.0f} s.")
    try:
        server.run([listener])
    finally:
        receiver.finish()
        lifecycle.finish()
    for line in Summary.now().lines():
        _say(line)


def _listen(host: str, port: int, *, guarded: bool) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        if not (guarded or ipaddress.ip_address(address[0]).is_loopback):
            _fail(
                f"{host} is not a loopback address. Set {TOKEN} to the bearer token that senders must give."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        _fail(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.")


def _say(line: str) -> None:
    console().print(plain(line), soft_wrap=True)


def _fail(message: str) -> NoReturn:
    console(stderr=True).print(plain(message, "red"), soft_wrap=True)
    raise typer.Exit(1)
