"""Draws captures as timelines."""

from __future__ import annotations

from itertools import groupby

from rich.console import Console
from rich.text import Text

from evalshift_otel.cli.promotion.prompts import CaseMessage
from evalshift_otel.cli.terminal import counted, plain, short_ids
from evalshift_otel.cli.timeline import Row, Span, rows_of
from evalshift_otel.format.envelope import CaptureEnvelope

_LABEL, _BAR, _TIME = 11, 18, 8
_WIDEST = 120
_LINES = 4
_COLOURS = {
    "user": "cyan",
    "assistant": "green",
    "round": "magenta",
    "tool": "yellow",
    "requested": "yellow",
    "error": "red",
}
_TEXT_STYLES = {"system": "dim", "result": "dim", "error": "red"}


def draw(captures: list[CaptureEnvelope], console: Console, *, full: bool) -> None:
    for (suite, conversation), group in groupby(captures, lambda c: (c.suite, c.conversation_id)):
        turns, title = list(group), plain(suite, "bold")
        if turns[0] is not captures[0]:
            console.print()
        if conversation is not None:
            title += plain(f" · conversation {conversation}")
        if len(turns) > 1:
            title += plain(f" · {counted(len(turns), 'capture' if conversation is None else 'turn')}")
        console.print(title)
        shown: list[CaseMessage] = []
        for capture in turns:
            rows = list(rows_of(capture, [] if full or conversation is None else shown))
            whole = _whole([row.span for row in rows if row.span])
            console.print()
            console.print(plain(_heading(capture, whole), "dim"))
            for row in rows:
                console.print(*_lines(row, whole, console, full), sep="\n", soft_wrap=True)


def _whole(spans: list[Span]) -> Span | None:
    if not spans:
        return None
    start = min(span.start for span in spans)
    return Span(start, max(span.start - start + span.seconds for span in spans))


def _heading(capture: CaptureEnvelope, whole: Span | None) -> str:
    calls = [event for event in capture.trace.events if event.type == "model_call"]
    tokens = sum(call.input_tokens + call.output_tokens for call in calls)
    parts = (
        short_ids(str(capture.capture_id)),
        capture.turn_index is not None and f"turn {capture.turn_index}",
        f"{capture.created_at:%Y-%m-%d %H:%M:%S %Z}",
        whole and _duration(whole.seconds),
        tokens and counted(tokens, "token"),
        capture.parent_capture_id and f"within {short_ids(str(capture.parent_capture_id))}",
    )
    return " · ".join(part for part in parts if isinstance(part, str))


def _lines(row: Row, whole: Span | None, console: Console, full: bool) -> list[Text]:
    """Recorded text is always indented, so that none of it can pass for a row of its own."""
    room = max(12, min(console.width, _WIDEST) - _LABEL - (_BAR + _TIME + 1 if row.span else 0))
    text = row.text.strip() if full else row.text.strip()[: 2 * _LINES * room]
    style = _TEXT_STYLES.get(row.kind, "")
    paragraphs = text.expandtabs(4).replace("\r\n", "\n").split("\n")
    body = [line for part in paragraphs if full or part for line in plain(part, style).wrap(console, room)]
    body = body or [Text()]
    if not full and (len(body) > _LINES or text != row.text.strip()):
        body[_LINES - 1 :] = [Text(f"… {len(row.text):,} characters in all; see --full", "dim")]

    label = plain(row.kind if row.label is None else row.label, _COLOURS.get(row.kind, "dim"))
    label.truncate(_LABEL - 1, overflow="ellipsis", pad=True)
    if row.span and whole:
        body[0].truncate(room, pad=True)
        body[0] = Text.assemble(body[0], " ", _bar(row.span, whole, _COLOURS[row.kind]))
    lines = [Text.assemble(label if line is body[0] else " " * (_LABEL - 1), " ", line) for line in body]
    for line in lines:
        line.rstrip()
    return lines


def _bar(span: Span, whole: Span, colour: str) -> Text:
    scale = _BAR / whole.seconds
    left = min(_BAR - 1, round((span.start - whole.start) * scale))
    right = max(left + 1, round((span.start - whole.start + span.seconds) * scale))
    bar = (" " * left + "━" * (right - left)).ljust(_BAR)
    return Text.assemble((bar, colour), (_duration(span.seconds).rjust(_TIME), "dim"))


def _duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:.0f} min"
