"""`evalshift-otel list`."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import timezone
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments

from evalshift_otel.cli import terminal
from evalshift_otel.cli.check import ConfigOption, FolderArgument, forecast_for, say_no_captures
from evalshift_otel.cli.terminal import printable, short_ids

if TYPE_CHECKING:
    from evalshift_otel.cli.promotion.single_case import PredictedCase

_HEADINGS = ("capture", "time (UTC)", "suite", "status", "tools", "question")
_GAP = "  "
_MAY_BE_CUT = tuple(map(_HEADINGS.index, ("suite", "tools", "question")))
_NARROWEST = 8
_STATUS_STYLES = {"new": "green", "promoted": "dim"}


@dataclass
class ListedCapture:
    capture_id: str
    file: str
    suite: str
    created_at: str
    conversation_id: str | None
    agent: str | None
    tools: tuple[str, ...]
    status: str
    """`new`, `promoted`, or the reason why it gives no case."""
    reasons: list[str]
    """Every name under which `check` reports it."""
    question: str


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
    result, predicted = forecast_for(folder, config)
    everything = sorted(map(_listed, predicted), key=lambda capture: capture.created_at)
    captures, complaint = _select(everything, suite=suite, tool=tool, reason=reason)
    if as_json:
        print(json.dumps(captures, default=vars, indent=2))
    elif captures:
        _draw(captures, terminal.console())
    if not everything:
        say_no_captures(result.folder, terminal.console(stderr=True))
    elif complaint:
        terminal.console(stderr=True).print(terminal.plain(complaint))


def _listed(case: PredictedCase) -> ListedCapture:
    return ListedCapture(
        capture_id=case.capture_id or PurePath(case.file.path).stem,
        file=case.file.path,
        suite=case.suite,
        created_at=_in_utc(case.created_at),
        conversation_id=case.conversation_id,
        agent=case.path.agent if case.path else None,
        tools=case.path.tools if case.path else (),
        status=case.refusal.reason.name if case.refusal else "promoted" if case.promoted_before else "new",
        reasons=[finding.reason.name for finding in case.findings],
        question=case.question,
    )


def _in_utc(time: str) -> str:
    from evalshift_otel.cli.promotion.files import moment_of

    with suppress(OverflowError):
        if moment := moment_of(time):
            return moment.astimezone(timezone.utc).isoformat()
    return ""


def _select(captures: list[ListedCapture], **wanted: str | None) -> tuple[list[ListedCapture], str]:
    """The captures that pass every filter, in any letter case. If none does, also a hint."""
    for kind, name in wanted.items():
        if name is None:
            continue
        names = [{"suite": [c.suite], "tool": c.tools, "reason": c.reasons}[kind] for c in captures]
        folded = name.strip().casefold()
        matching = [c for c, has in zip(captures, names, strict=True) if folded in map(str.casefold, has)]
        if not matching:
            known = ", ".join(sorted(set().union(*names))) or "none"
            return [], f"No capture matches --{kind} {name}. The {kind}s here are: {known}."
        captures = matching
    return captures, ""


def _draw(captures: list[ListedCapture], console: Console) -> None:
    """On a terminal the lines are cut to its width. A pipe gets them whole, for `grep`."""
    rows = [_HEADINGS, *map(_cells, captures)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if console.is_terminal:
        for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - console.width):
            widest = max(_MAY_BE_CUT, key=widths.__getitem__)
            widths[widest] -= widths[widest] > _NARROWEST
    segments: list[Segment] = []
    for row in rows:  # To print each row by itself, as `Text`, takes several times as long.
        status = _STATUS_STYLES.get(row[3], "yellow")
        styles = ("dim",) * 6 if row is _HEADINGS else ("none", "dim", "none", status, "none", "none")
        cells = [_fitted(cell, width) + _GAP for cell, width in zip(row, widths, strict=True)]
        cells[-1] = cells[-1].rstrip() + "\n"
        segments += map(Segment, cells, map(console.get_style, styles))
    console.print(Segments(segments), crop=console.is_terminal)


def _cells(capture: ListedCapture) -> tuple[str, ...]:
    time = capture.created_at[5:16].replace("T", " ")
    question = " ".join(capture.question.split())
    cells = (short_ids(capture.capture_id), time, capture.suite, capture.status, ",".join(capture.tools))
    return tuple(printable(cell or "-") for cell in (*cells, question))


def _fitted(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else f"{set_cell_size(text, width - 1)}…"
