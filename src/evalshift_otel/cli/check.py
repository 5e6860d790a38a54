"""`evalshift-otel check`."""

from __future__ import annotations

import json
import math
from itertools import groupby, islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from evalshift_otel.cli import folders, terminal
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.terminal import MARKS, counted, hanging, plain, short_ids

if TYPE_CHECKING:
    from evalshift_otel.cli.promotion.forecast import CheckResult, Coverage, FindingSummary
    from evalshift_otel.cli.promotion.single_case import PredictedCase

_EXAMPLES = 2
_MOST_PATHS = 20
_BAR = 24
_MARKS = {"error": MARKS["problem"], "left_out": MARKS["warning"], "note": MARKS["note"]}
_MISLEADS = ("?", "yellow")
_LISTS_NAMES = {
    r.name for r in (findings.MARKER_EXPECTED, findings.SETTINGS_IGNORED, findings.UNKNOWN_FIELDS)
}
FolderArgument = Annotated[
    Path | None,
    typer.Argument(
        metavar="[DIR]",
        exists=True,
        file_okay=False,
        help="The folder that holds captures/, or one suite's. By default, where captures go.",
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
    result, _ = forecast_for(folder, config)
    if as_json:
        print(json.dumps(result, default=vars, indent=2))
    else:
        _draw(result, terminal.console())
    raise typer.Exit(0 if result.ok else 1)


def forecast_for(folder: Path | None, config: Path | None) -> tuple[CheckResult, list[PredictedCase]]:
    from evalshift_otel.cli import sample
    from evalshift_otel.cli.promotion.forecast import forecast
    from evalshift_otel.settings.configuration import settings

    base = folders.base(folder)
    if not folder and settings().store:
        try:
            with sample.opened() as fetched:
                result, predicted = forecast(str(fetched), config or folders.config_for(base), None)
        except OSError as error:
            terminal.complain(str(error))
            raise typer.Exit(2) from None
        result.folder = sample.place()
        for case in predicted:  # The download is gone, so each capture is named as the bucket has it.
            case.file = case.file._replace(path=Path(case.file.path).relative_to(fetched).as_posix())
        return result, predicted
    if folder and folders.captures_in(base) and not (base / "captures").is_dir():
        raise typer.BadParameter("Sync reads captures only in captures/<suite>/. Move these there.")
    suite = folder and folders.suite_folder(folder)
    return forecast(str(base), config or folders.config_for(base), suite.name if suite else None)


def _draw(result: CheckResult, console: Console) -> None:
    if not result.suites:
        say_no_captures(result.folder, console)
    else:
        console.print(plain(result.folder, "dim"), soft_wrap=True)
        if result.config:
            console.print(plain(f"with the limits in {result.config}", "dim"), soft_wrap=True)
        console.print()
        console.print(_totals(result))
    for suite in result.suites:
        console.print()
        console.print(plain(suite.suite or "captures/", "bold"))
        _draw_coverage(suite.coverage, console)
        for summary in suite.findings:
            _draw_finding(summary, console)
    for remark in result.remarks:
        console.print()
        console.print(plain(remark, "yellow"))


def say_no_captures(folder: str, console: Console) -> None:
    console.print(plain(f"No captures in {folder}"), soft_wrap=True)
    console.print("To find out why, run: evalshift-otel doctor")


def _totals(result: CheckResult) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("suite", overflow="fold")
    for title in ("captures", "conversations", "promoted", "to promote", "left out"):
        table.add_column(title, justify="right", no_wrap=True)
    for s in result.suites:
        counts = (s.captures, s.conversations, s.promoted_before, s.to_promote, s.left_out)
        table.add_row(plain(s.suite or "captures/", "bold"), *(f"{number:,}" for number in counts))
    return table


def _draw_coverage(coverage: Coverage, console: Console) -> None:
    from evalshift_otel.cli.sample import NO_COUNTS

    most, traffic = max((path.cases for path in coverage.paths), default=0), coverage.traffic
    digits, cases = len(f"{most:,}"), sum(coverage.agents.values())
    hanging(console, Text("  "), plain(traffic or NO_COUNTS, "" if traffic else "dim"))
    for agent, of_agent in groupby(coverage.paths, lambda path: path.agent):
        title = plain(f"  agent {agent}") + plain(f"  {counted(coverage.agents[agent], 'case')}", "dim")
        console.print(title)
        if traffic:
            console.print(plain(f"{'suite traffic':>{digits + _BAR + 19}}", "dim"))
        paths = list(of_agent)
        for path in paths[:_MOST_PATHS]:
            bar = ("━" * math.ceil(_BAR * path.cases / most)).ljust(_BAR)
            lead = Text.assemble(f"    {path.cases:>{digits},} ", (bar, "green"), " ")
            if traffic:
                lead.append(f"{terminal.percent(path.cases / cases):>5} {traffic.share(path.runs or 0):>7}  ")
            hanging(console, lead, plain(path.label))
        if rest := paths[_MOST_PATHS:]:
            console.print(plain(f"    and {counted(len(rest), 'rarer path')}; see --json", "dim"))
    for warning in coverage.warnings:
        console.print(Text.assemble(_MISLEADS, " ", plain(warning.reason, "bold")))
        hanging(console, Text("  "), plain(warning.text))
        hanging(console, Text("  "), plain(warning.detail, "yellow"))


def _draw_finding(summary: FindingSummary, console: Console) -> None:
    mark = _MISLEADS if summary.misleads else _MARKS[summary.level]
    title = Text.assemble(mark, " ", plain(summary.reason, "bold"))
    console.print(title.append(f"  {counted(summary.count, 'capture')}"))
    hanging(console, Text("  "), plain(summary.text))
    details = set(summary.files.values())
    if summary.reason in _LISTS_NAMES:
        names = {name for detail in details for name in detail.split(", ")}
        hanging(console, Text("  "), plain(", ".join(sorted(names)), "dim"))
    elif summary.level != "note" or any(details):
        for line in _examples(summary):
            console.print(plain(f"  {line}".rstrip(), "dim"), soft_wrap=True)


def _examples(summary: FindingSummary) -> list[str]:
    """A file with an error is there to be found; of any other, the id will do for `show`."""
    lines = [
        f"{path if summary.level == 'error' else short_ids(PurePath(path).stem)}  {short_ids(detail)}"
        for path, detail in islice(summary.files.items(), _EXAMPLES)
    ]
    if (more := len(summary.files) - _EXAMPLES) > 0:
        lines.append(f"and {more:,} more: evalshift-otel list --reason {summary.reason}")
    return lines
