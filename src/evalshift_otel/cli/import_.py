"""`evalshift-otel import`: captures from OTLP/JSON files."""

from __future__ import annotations

import logging
import os
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.jsonio import encode
from evalshift_otel.cli.terminal import console, counted, plain
from evalshift_otel.model import reasons
from evalshift_otel.settings import environment
from evalshift_otel.settings.checks import check_suite

if TYPE_CHECKING:
    from rich.progress import Progress

    from evalshift_otel_exporters.intake.importer import Importer


def command(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="OTLP/JSON traces and logs, plain or gzipped; - for stdin."),
    ],
    suite: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this suite, whatever the spans name.")
    ] = None,
    folder: Annotated[
        str | None,
        typer.Option("--dir", metavar="DIR", help="Base folder. By default EVALSHIFT_DIR, or .evalshift."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Turn files of spans into captures. A second import adds nothing, and nothing is deleted."""
    from evalshift_otel.cli.summary import Summary
    from evalshift_otel.runtime import Runtime
    from evalshift_otel.settings.configuration import Configuration
    from evalshift_otel_exporters.intake.importer import Importer

    try:
        suite = None if suite is None else check_suite(suite.strip())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--suite") from None
    base = os.path.abspath(os.path.expanduser(folder)) if folder else environment.base_folder()
    importer = Importer(base, lambda sink: Runtime(Configuration(sink=sink, forced_suite=suite)).pipeline)
    outcomes.log.addFilter(_adds_to_the_report)
    _run(importer, files)

    report, notes = Summary.now(importer.folder.present), importer.notes()
    suites = dict(sorted(importer.folder.added.items()))
    if as_json:
        result = {"dir": base, "spans": importer.spans, **report.to_json(), "suites": suites}
        typer.echo(encode({**result, "notes": notes, "problems": importer.problems}))
    else:
        written, *others = report.lines()
        lines = [f"Read: {counted(importer.spans, 'span')}", f"{written}, under {base}"]
        for line in (*lines, *(f"  {name}: {runs:,}" for name, runs in suites.items()), *others, *notes):
            console().print(plain(line), soft_wrap=True)
    for problem in importer.problems:
        console(stderr=True).print(plain(problem, "red"), soft_wrap=True)

    lost = {reason for outcome, reason in report.others if outcome == "lost"}
    in_vain = lost and not (report.written or importer.folder.present)
    if importer.problems or in_vain or lost & {reasons.SINK_FAILED, outcomes.FAULT}:
        raise typer.Exit(1)


def _adds_to_the_report(record: logging.LogRecord) -> bool:
    """A warning that ends on a reason's text says only what the report will."""
    return not record.getMessage().endswith(tuple(reason.text for _, reason in outcomes.tally()))


def _run(importer: Importer, files: list[str]) -> None:
    import sqlite3

    from rich.progress import Progress

    display = console(stderr=True)
    progress = Progress(console=display, transient=True, disable=not display.is_terminal)
    try:
        with closing(importer.disk), progress:
            _read(importer, files, progress)
            task = progress.add_task("Writing", total=importer.spans)
            importer.write(lambda spans: progress.advance(task, spans))
    except sqlite3.OperationalError as error:
        importer.problems.append(
            f"The import stopped, because its temporary file failed ({error}). "
            "Set TMPDIR to a folder with room for the uncompressed input."
        )


def _read(importer: Importer, files: list[str], progress: Progress) -> None:
    task = progress.add_task("Reading")
    for number, name in enumerate(files, 1):
        try:
            with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as file:
                size = os.fstat(file.fileno()).st_size if file.seekable() else None
                progress.remove_task(task)
                task = progress.add_task(f"Reading {number} of {len(files)}", total=size)
                for _ in importer.read("<stdin>" if name == "-" else name, file):
                    if size:
                        progress.update(task, completed=file.tell())
        except OSError as error:
            importer.problems.append(f"{name} cannot be read: {error.strerror}.")
