"""Writing to a terminal. Whatever comes from a file or a span stays text: no markup, no control codes."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(value: object) -> str:
    """`value` on one line, with each control or invisible character spelled out."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plain(value: object, style: str = "") -> Text:
    return Text(printable(value), style=style)
