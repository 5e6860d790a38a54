"""What the commands print. Whatever comes from a file or a span stays text: no markup, no control codes."""

from __future__ import annotations

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import NoReturn

from rich.console import Console
from rich.style import Style
from typer import Exit

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason

MARKS = {"ok": ("✓", "green"), "note": ("·", "cyan"), "warning": ("!", "yellow"), "problem": ("✗", "red")}
_STYLE = re.compile(r"\x1b\[[\d;]*m")
# `isprintable` refuses these parts of ordinary text: joiners, spaces, and emoji newer than this Python.
_ORDINARY = re.compile(r"[\u200c\u200d\xa0\u2000-\u200a\u202f\u205f\u3000\U0001f300-\U0001faff]")


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(value: object) -> str:
    """`value` on one line, with each character spelled out that could steer the terminal or hide text."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or _ORDINARY.match(c) else ascii(c)[1:-1] for c in text)


def styled(value: object, style: str = "") -> str:
    return Style.parse(style).render(printable(value))


def write(lines: Iterable[str], *, stderr: bool = False) -> None:
    """Print `lines`, which are made of `styled` pieces. Only a terminal that wants the styles gets them."""
    out = console(stderr=stderr)
    takes_styles = out.color_system and not (out.no_color or out.legacy_windows)
    out.file.writelines(f"{line if takes_styles else _STYLE.sub('', line)}\n" for line in lines)
    out.file.flush()


def say(line: str) -> None:
    print(printable(line), flush=True)


def tell(progress: str) -> None:
    print(printable(progress), file=sys.stderr, flush=True)


def publish(lines: list[str], data: str | None) -> None:
    """Print a report's `lines`, or its JSON `data`, and add the lines to GitHub's step summary.

    A CI runner takes `##[` for a command. The fence is longer than any run of backticks in the text, so
    nothing in it can become markup.
    """
    text = "\n".join(lines).replace("##[", "## [")
    print(text if data is None else data.replace("##[", "#\\u0023["))
    fence = "```" + max(re.findall("`+", text), key=len, default="")
    with open(os.environ.get("GITHUB_STEP_SUMMARY") or os.devnull, "a", encoding="utf-8") as summary:
        summary.write(f"\n{fence}text\n{text}\n{fence}\n")


def complain(problem: str) -> None:
    write([styled(problem, "red")], stderr=True)


def fail(problem: str, status: int = 1) -> NoReturn:
    complain(problem)
    raise Exit(status)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """A share that is not nothing never reads as 0%."""
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def short_ids(text: str) -> str:
    """`text` with each capture id cut to a beginning that `show` accepts."""
    return re.sub(r"\b(cap_[0-9a-f]{8})[0-9a-f]{24}\b", r"\1", text)


def hanging(lead: str, text: object, style: str = "") -> str:
    """`text` after `lead`, wrapped so that it keeps its indent. A long path stays whole."""
    indent = " " * len(_STYLE.sub("", lead))
    room = max(20, shutil.get_terminal_size().columns - len(indent))
    lines = textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False)
    return lead + f"\n{indent}".join(styled(line, style) for line in lines)


ALREADY_IMPORTED = Reason(
    "already_imported", "Its capture is in the folder already. Delete that file to have it written again."
)
_HEADINGS = {"skipped": "Skipped", "incomplete": "Stored, but no case", "lost": "Not written"}
_SHOWN = {**_HEADINGS, "dropped": "Dropped by the cap"}  # Only `serve` drops.


class Summary:
    def __init__(self, already_imported: int = 0) -> None:
        """Of this process. `already_imported` of the captures that it stored were there before."""
        counts = outcomes.tally()
        self.written = counts.pop(("written", outcomes.STORED), 0) - already_imported
        if already_imported:
            counts["skipped", ALREADY_IMPORTED] = already_imported
        self.others = dict(sorted(counts.items()))

    def to_json(self) -> dict[str, Json]:
        result: dict[str, Json] = {"written": self.written, **{outcome: {} for outcome in _HEADINGS}}
        for (outcome, reason), runs in self.others.items():
            entry = result[outcome].setdefault(reason.name, {"runs": 0, "fix": reason.text})
            entry["runs"] += runs
        return result

    def lines(self) -> Iterator[str]:
        yield f"Written: {counted(self.written, 'run')}"
        for wanted, heading in _SHOWN.items():
            for (outcome, reason), runs in self.others.items():
                if outcome == wanted:
                    yield f"{heading}: {counted(runs, 'run')} ({reason.name}). {reason.text}"
