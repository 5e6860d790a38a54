"""`evalshift-otel show`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from evalshift_otel.cli import folders, terminal


def command(
    wanted: Annotated[
        str,
        typer.Argument(
            metavar="PATH_OR_ID",
            help="A capture's file, id or the beginning of its id; a conversation's folder or id; "
            "or a suite's folder.",
        ),
    ],
    folder: Annotated[
        Path | None,
        typer.Option(
            "--dir",
            exists=True,
            file_okay=False,
            help="Where to look for an id, by default EVALSHIFT_DIR or .evalshift.",
        ),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Show long texts and the whole history.")] = False,
) -> None:
    """Show a capture, or a whole conversation, as a timeline."""
    from evalshift_otel.cli.show import lookup, timeline  # Not for `--help`: pydantic is slow to load.

    try:
        captures, faults = lookup.load(lookup.paths_of(wanted, folders.base(folder)))
    except LookupError as error:
        captures, faults = [], [str(error)]
    timeline.draw(captures, terminal.console(), full=full)
    for fault in faults:
        terminal.complain(fault)
    raise typer.Exit(1 if faults else 0)
