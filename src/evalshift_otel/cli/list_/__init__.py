"""`evalshift-otel list`."""

from __future__ import annotations

from typing import Annotated

import typer

from evalshift_otel.cli.check import ConfigOption, FolderArgument, forecast_for


def command(
    folder: FolderArgument = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite's.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs that called this tool.")] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only those that `check` reports under this name.")
    ] = None,
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with whole ids and paths.")] = False,
) -> None:
    """List captures, one to a line, oldest first."""
    import json

    from evalshift_otel.cli import terminal
    from evalshift_otel.cli.check.view import say_no_captures
    from evalshift_otel.cli.list_ import listing

    forecast = forecast_for(folder, config)
    everything = listing.captures_of(forecast)
    captures, complaint = listing.select(everything, suite=suite, tool=tool, reason=reason)
    if as_json:
        print(json.dumps(captures, default=vars, indent=2))
    elif captures:
        listing.draw(captures, terminal.console())
    if not everything:
        say_no_captures(forecast.base, terminal.console(stderr=True))
    elif complaint:
        terminal.console(stderr=True).print(terminal.plain(complaint))
