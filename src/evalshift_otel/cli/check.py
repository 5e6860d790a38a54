"""`evalshift-otel check`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIR]",
            exists=True,
            file_okay=False,
            help="The folder that holds captures/, or one suite's. By default EVALSHIFT_DIR or .evalshift.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="The project's evalshift.yaml, if it is elsewhere."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every file named.")] = False,
) -> None:
    """Say which captures `evalshift capture sync` will promote, and why not the rest.

    Exits with 1 if a capture is unreadable or lacks its toolset.
    """
    import json

    from evalshift_otel.cli import check_view, folders, terminal
    from evalshift_otel.cli.promotion.report import report

    base = folders.base(folder)
    if folder and folders.captures_in(base) and not (base / "captures").is_dir():
        raise typer.BadParameter("Sync reads captures only in captures/<suite>/. Move these there.")
    suite = folder and folders.suite_folder(folder)
    result = report(str(base), config or folders.config_for(base), suite.name if suite else None)
    if as_json:
        print(json.dumps(result, default=vars, indent=2))
    else:
        check_view.draw(result, terminal.console())
    raise typer.Exit(0 if result.ok else 1)
