"""`evalshift-otel import`: captures from trace files."""

from __future__ import annotations

import logging
import os
import sqlite3
from functools import partial
from typing import Annotated

import typer
from rich.progress import Progress

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.jsonio import encode
from evalshift_otel.cli.terminal import Summary, complain, console, counted, say
from evalshift_otel.model import reasons
from evalshift_otel.settings import environment
from evalshift_otel.settings.arguments import check_suite
from evalshift_otel_exporters.intake.importing.importer import Importer


def command(
    files: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Trace files, or folders of them; - for stdin."),
    ],
    suite: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this suite, whatever the spans name. May hold {agent}."),
    ] = None,
    folder: Annotated[
        str | None,
        typer.Option("--dir", metavar="DIR", help="Base folder. By default EVALSHIFT_DIR, or .evalshift."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Turn files of spans into captures. A second import adds nothing, but completes a partial one."""
    try:
        suite = None if suite is None else check_suite(suite.strip())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--suite") from None
    base = os.path.abspath(os.path.expanduser(folder)) if folder else environment.base_folder()
    outcomes.log.addFilter(_adds_to_the_summary)
    display = console(stderr=True)
    with Progress(console=display, transient=True, disable=not display.is_terminal) as bar:
        show = partial(bar.update, bar.add_task("Reading", total=None))
        importer = Importer(base, show, base=base, forced_suite=suite)
        try:
            importer.run(files)
        except sqlite3.OperationalError as error:
            importer.problems.append(
                f"The import stopped, because its temporary file failed ({error}). "
                "Set TMPDIR to a folder with room for the uncompressed input."
            )

    present, notes = importer.stored.present, importer.notes
    summary, suites = Summary(present), dict(sorted(importer.stored.added.items()))
    if as_json:
        result = {"dir": base, "spans": importer.spans, **summary.to_json(), "suites": suites}
        typer.echo(encode({**result, "notes": notes, "problems": importer.problems}))
    else:
        written, *others = summary.lines()
        lines = [f"Read: {counted(importer.spans, 'span')}", f"{written}, under {base}"]
        for line in (*lines, *(f"  {name}: {runs:,}" for name, runs in suites.items()), *others, *notes):
            say(line)
    for problem in importer.problems:
        complain(problem)

    lost = {reason for outcome, reason in summary.others if outcome == "lost"}
    in_vain = lost and not (summary.written or present)
    if importer.problems or in_vain or lost & {reasons.SINK_FAILED, outcomes.FAULT}:
        raise typer.Exit(1)


def _adds_to_the_summary(record: logging.LogRecord) -> bool:
    """A warning that ends on a reason's text says only what the summary will."""
    return not record.getMessage().endswith(tuple(reason.text for _, reason in outcomes.tally()))
