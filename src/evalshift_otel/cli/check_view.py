"""Draws the report of `check`."""

from __future__ import annotations

from itertools import islice
from pathlib import PurePath

from rich.console import Console
from rich.table import Table
from rich.text import Text

from evalshift_otel.cli.promotion.report import FindingSummary, Report
from evalshift_otel.cli.terminal import MARKS, counted, hanging, plain, short_ids

_EXAMPLES = 2
_MARKS = {"error": MARKS["problem"], "left_out": MARKS["warning"], "note": MARKS["note"]}


def draw(report: Report, console: Console) -> None:
    if not report.suites:
        console.print(plain(f"No captures in {report.folder}"), soft_wrap=True)
        console.print("To find out why, run: evalshift-otel doctor")
    else:
        console.print(plain(report.folder, "dim"), soft_wrap=True)
        if report.config:
            console.print(plain(f"with the limits in {report.config}", "dim"), soft_wrap=True)
        console.print()
        console.print(_totals(report))
    for suite in report.suites:
        if suite.findings:
            console.print()
            console.print(plain(suite.suite or "captures/", "bold"))
        for group in suite.findings:
            _draw_group(group, console)
    for remark in report.remarks:
        console.print()
        console.print(plain(remark, "yellow"))


def _totals(report: Report) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("suite", overflow="fold")
    for title in ("captures", "conversations", "promoted", "to promote", "left out"):
        table.add_column(title, justify="right", no_wrap=True)
    for s in report.suites:
        counts = (s.captures, s.conversations, s.promoted_before, s.to_promote, s.left_out)
        table.add_row(plain(s.suite or "captures/", "bold"), *(f"{number:,}" for number in counts))
    return table


def _draw_group(group: FindingSummary, console: Console) -> None:
    title = Text.assemble(_MARKS[group.level], " ", plain(group.reason, "bold"))
    console.print(title.append(f"  {counted(group.count, 'capture')}"))
    hanging(console, Text("  "), plain(group.text))
    if group.level == "note":
        lines = [detail for detail in dict.fromkeys(group.files.values()) if detail][:_EXAMPLES]
    else:
        examples = islice(group.files.items(), _EXAMPLES)
        # A file with an error is there to be found; of any other, the id will do for `show`.
        lines = [
            f"{path if group.level == 'error' else short_ids(PurePath(path).stem)}  {short_ids(detail)}"
            for path, detail in examples
        ]
        if len(group.files) > _EXAMPLES:
            lines.append(f"and {len(group.files) - _EXAMPLES:,} more")
    for line in lines:
        console.print(plain(f"  {line}".rstrip(), "dim"), soft_wrap=True)
