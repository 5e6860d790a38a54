"""`evalshift-otel list`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import timezone
from pathlib import PurePath
from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.cli import terminal
from evalshift_otel.cli.check import NO_CAPTURES, ConfigOption, FolderArgument, report_on
from evalshift_otel.cli.promotion.single_case import PredictedCase
from evalshift_otel.cli.terminal import printable, short_ids, styled
from evalshift_otel.format.reading import moment_of

_HEADINGS = ("capture", "time (UTC)", "suite", "status", "tools", "question")
_GAP = "  "
_MAY_BE_CUT = tuple(map(_HEADINGS.index, ("suite", "tools", "question")))
_NARROWEST = 8
_STYLES = {"status": "dim", "new": "", "promoted": "dim"}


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
    report, predicted = report_on(folder, config)
    captures = sorted(map(_listed, predicted), key=lambda capture: capture["created_at"])
    if not captures:
        terminal.tell(NO_CAPTURES.format(**report))
    for kind, wanted in ("suite", suite), ("tool", tool), ("reason", reason):
        captures = _having(captures, kind, wanted) if captures and wanted is not None else captures
    if captures or as_json:
        terminal.write([json.dumps(captures, indent=2)] if as_json else _lines(captures))


def _listed(case: PredictedCase) -> Json:
    """The status is `new`, `promoted`, or why there is no case. The reasons are all that `check` reports."""
    created_at = ""
    with suppress(OverflowError):
        if moment := moment_of(case.created_at):
            created_at = moment.astimezone(timezone.utc).isoformat()
    return {
        "capture_id": case.capture_id or PurePath(case.file.path).stem,
        "file": case.file.path,
        "suite": case.suite,
        "created_at": created_at,
        "conversation_id": case.conversation_id,
        "agent": case.path.agent if case.path else None,
        "tools": case.path.tools if case.path else (),
        "status": case.refusal.reason.name if case.refusal else "promoted" if case.promoted_before else "new",
        "reasons": [finding.reason.name for finding in case.findings],
        "question": case.question,
    }


def _having(captures: list[Json], kind: str, wanted: str) -> list[Json]:
    """The captures with that suite, tool or reason, in any letter case. If none has it, a hint is printed."""
    names = [[capture["suite"]] if kind == "suite" else capture[f"{kind}s"] for capture in captures]
    folded = wanted.strip().casefold()
    matching = [c for c, has in zip(captures, names, strict=True) if folded in map(str.casefold, has)]
    if not matching:
        known = ", ".join(sorted(set().union(*names))) or "none"
        terminal.tell(f"No capture matches --{kind} {wanted}. The {kind}s here are: {known}.")
    return matching


def _lines(captures: list[Json]) -> Iterator[str]:
    """On a terminal the lines are cut to its width. A pipe gets them whole, for `grep`."""
    rows = [_HEADINGS, *map(_cells, captures)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if (console := terminal.console()).is_terminal:
        for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - console.width):
            widest = max(_MAY_BE_CUT, key=widths.__getitem__)
            widths[widest] -= widths[widest] > _NARROWEST
    for row in rows:
        line = _GAP.join(map(_fitted, row, widths)).rstrip()
        yield styled(line, _STYLES.get(row[_HEADINGS.index("status")], "yellow"))


def _cells(capture: Json) -> tuple[str, ...]:
    time = capture["created_at"][5:16].replace("T", " ")
    tools, question = ",".join(capture["tools"]), " ".join(capture["question"].split())
    cells = short_ids(capture["capture_id"]), time, capture["suite"], capture["status"], tools, question
    return tuple(printable(cell or "-") for cell in cells)


def _fitted(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else f"{set_cell_size(text, width - 1)}…"
