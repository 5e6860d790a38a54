"""`evalshift-otel check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from evalshift_otel.cli.promotion.forecast import Forecast

FolderArgument = Annotated[
    Path | None,
    typer.Argument(
        metavar="[DIR]",
        exists=True,
        file_okay=False,
        help="The folder that holds captures/, or one suite's. By default EVALSHIFT_DIR or .evalshift.",
    ),
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="The project's evalshift.yaml, if it is elsewhere."),
]


def command(
    folder: FolderArgument = None,
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every file named.")] = False,
) -> None:
    """Say which captures `evalshift capture sync` will promote, why not the rest, and what they cover.

    Exits with 1 if a capture is unreadable or lacks its toolset.
    """
    import json

    from evalshift_otel.cli import terminal
    from evalshift_otel.cli.check import view
    from evalshift_otel.cli.check.result import CheckResult

    result = CheckResult.of(forecast_for(folder, config))
    if as_json:
        print(json.dumps(result, default=vars, indent=2))
    else:
        view.draw(result, terminal.console())
    raise typer.Exit(0 if result.ok else 1)


def forecast_for(folder: Path | None, config: Path | None) -> Forecast:
    from evalshift_otel.cli import folders
    from evalshift_otel.cli.promotion.forecast import forecast

    base = folders.base(folder)
    if folder and folders.captures_in(base) and not (base / "captures").is_dir():
        raise typer.BadParameter("Sync reads captures only in captures/<suite>/. Move these there.")
    suite = folder and folders.suite_folder(folder)
    return forecast(str(base), config or folders.config_for(base), suite.name if suite else None)
