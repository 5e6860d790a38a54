"""The lines of `list`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timezone
from pathlib import PurePath

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from evalshift_otel.cli.promotion.files import moment_of
from evalshift_otel.cli.promotion.forecast import Forecast
from evalshift_otel.cli.promotion.single_case import PredictedCase
from evalshift_otel.cli.terminal import printable, short_ids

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


def captures_of(forecast: Forecast) -> list[ListedCapture]:
    listed = [_listed(case) for suite in forecast.suites for case in suite.predicted]
    return sorted(listed, key=lambda capture: capture.created_at)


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
    with suppress(OverflowError):
        if moment := moment_of(time):
            return moment.astimezone(timezone.utc).isoformat()
    return ""


_FILTERS: dict[str, Callable[[ListedCapture], Sequence[str]]] = {
    "suite": lambda capture: [capture.suite],
    "tool": lambda capture: capture.tools,
    "reason": lambda capture: capture.reasons,
}


def select(captures: list[ListedCapture], **wanted: str | None) -> tuple[list[ListedCapture], str]:
    """Those that pass every filter, in any letter case. If none does, also what to ask for instead."""
    for kind, name in wanted.items():
        if name is None:
            continue
        names_of, folded = _FILTERS[kind], name.strip().casefold()
        matching = [capture for capture in captures if folded in map(str.casefold, names_of(capture))]
        if not matching:
            known = ", ".join(sorted({name for capture in captures for name in names_of(capture)})) or "none"
            return [], f"No capture matches --{kind} {name}. The {kind}s here are: {known}."
        captures = matching
    return captures, ""


def draw(captures: list[ListedCapture], console: Console) -> None:
    """On a terminal the lines are cut to its width. A pipe gets them whole, for `grep`."""
    rows = [_HEADINGS, *map(_cells, captures)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if console.is_terminal:
        for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - console.width):
            widest = max(_MAY_BE_CUT, key=widths.__getitem__)
            widths[widest] -= widths[widest] > _NARROWEST
    for row in rows:
        styles = ("", "dim", "", _STATUS_STYLES.get(row[3], "yellow"), "", "")
        if row is _HEADINGS:
            styles = ("dim",) * 6
        line = Text(_GAP).join(map(Text, map(_fitted, row, widths), styles))
        line.rstrip()
        if console.is_terminal:
            line.truncate(console.width, overflow="ellipsis")
        console.print(line, soft_wrap=True)


def _cells(capture: ListedCapture) -> tuple[str, ...]:
    time = capture.created_at[5:16].replace("T", " ")
    question = " ".join(capture.question.split())
    cells = (short_ids(capture.capture_id), time, capture.suite, capture.status, ",".join(capture.tools))
    return tuple(printable(cell or "-") for cell in (*cells, question))


def _fitted(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else f"{set_cell_size(text, width - 1)}…"
