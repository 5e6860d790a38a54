"""Draws captures as timelines, under a heading that counts a conversation's turns."""

from __future__ import annotations

from collections import Counter
from itertools import groupby, pairwise
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from evalshift_otel.cli.promotion.prompts import CaseMessage, prompt_of
from evalshift_otel.cli.show.timeline import Interval, Row, rows_of
from evalshift_otel.cli.terminal import counted, plain, short_ids
from evalshift_otel.format import traits
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.format.traits import agent_of
from evalshift_otel.model.toolsets import NO_TOOLS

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
    "end": "yellow",
}
_TEXT_STYLES = {"agent": "dim", "system": "dim", "result": "dim", "error": "red"}


def draw(captures: list[CaptureEnvelope], console: Console, *, full: bool) -> None:
    for (suite, conversation), group in groupby(captures, lambda c: (c.suite, c.conversation_id)):
        together = list(group)
        if together[0] is not captures[0]:
            console.print()
        console.print(plain(suite, "bold") + plain(_subtitle(together)))
        several_agents = len({agent_of(capture.trace.events) for capture in together}) > 1
        shown: dict[str, list[CaseMessage]] = {}
        for capture in together:
            agent = agent_of(capture.trace.events)
            rows = list(rows_of(capture, [] if full or conversation is None else shown.setdefault(agent, [])))
            whole = _whole([row.interval for row in rows if row.interval])
            console.print()
            console.print(plain(_heading(capture, whole), "dim"))
            for row in [Row("agent", agent), *rows] if several_agents else rows:
                console.print(*_lines(row, whole, console, full), sep="\n", soft_wrap=True)


def _subtitle(captures: list[CaptureEnvelope]) -> str:
    conversation, parts = captures[0].conversation_id, []
    turns = 0 if conversation is None else count_turns(captures)
    if conversation is not None:
        parts.append(f"conversation {conversation}")
    if len(captures) > 1 and turns:
        parts.append(counted(turns, "turn"))
    if len(captures) > max(1, turns):
        parts.append(counted(len(captures), "capture"))
    return "".join(f" · {part}" for part in parts)


def _whole(intervals: list[Interval]) -> Interval | None:
    if not intervals:
        return None
    start = min(interval.start for interval in intervals)
    return Interval(start, max(interval.start - start + interval.seconds for interval in intervals))


def _heading(capture: CaptureEnvelope, whole: Interval | None) -> str:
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


def _lines(row: Row, whole: Interval | None, console: Console, full: bool) -> list[Text]:
    """Recorded text is always indented, so that none of it can pass for a row of its own."""
    room = max(12, min(console.width, _WIDEST) - _LABEL - (_BAR + _TIME + 1 if row.interval else 0))
    text = row.text.strip() if full else row.text.strip()[: 2 * _LINES * room]
    style = _TEXT_STYLES.get(row.kind, "")
    paragraphs = text.expandtabs(4).replace("\r\n", "\n").split("\n")
    body = [line for part in paragraphs if full or part for line in plain(part, style).wrap(console, room)]
    body = body or [Text()]
    if not full and (len(body) > _LINES or text != row.text.strip()):
        body[_LINES - 1 :] = [Text(f"… {len(row.text):,} characters in all; see --full", "dim")]

    label = plain(row.kind if row.label is None else row.label, _COLOURS.get(row.kind, "dim"))
    label.truncate(_LABEL - 1, overflow="ellipsis", pad=True)
    if row.interval and whole:
        body[0].truncate(room, pad=True)
        body[0] = Text.assemble(body[0], " ", _bar(row.interval, whole, _COLOURS[row.kind]))
    lines = [Text.assemble(label if line is body[0] else " " * (_LABEL - 1), " ", line) for line in body]
    for line in lines:
        line.rstrip()
    return lines


def _bar(interval: Interval, whole: Interval, colour: str) -> Text:
    scale = _BAR / whole.seconds
    left = min(_BAR - 1, round((interval.start - whole.start) * scale))
    right = max(left + 1, round((interval.start - whole.start + interval.seconds) * scale))
    bar = (" " * left + "━" * (right - left)).ljust(_BAR)
    return Text.assemble((bar, colour), (_duration(interval.seconds).rjust(_TIME), "dim"))


def _duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:.0f} min"


class _Asked(NamedTuple):
    agent: str
    question: str
    has_tools: bool
    failed: bool


def count_turns(captures: list[CaptureEnvelope]) -> int:
    """`captures` are in order. Turns are the agents' that have tools, or else the most frequent agent's."""
    if numbered := {capture.turn_index for capture in captures} - {None}:
        return len(numbered)
    runs = list(map(_asked, captures))
    [(most_frequent, _)] = Counter(run.agent for run in runs).most_common(1)
    answering = {run.agent for run in runs if run.has_tools} or {most_frequent}
    answers = [run for run in runs if run.agent in answering]
    return len(answers) - sum(_is_same_turn(*pair) for pair in pairwise(answers))


def _is_same_turn(first: _Asked, second: _Asked) -> bool:
    """The question was passed on to another agent, or tried again."""
    return second.question in first.question and (first.agent != second.agent or first.failed)


def _asked(capture: CaptureEnvelope) -> _Asked:
    events = capture.trace.events
    calls = [event for event in events if event.type == "model_call"]
    return _Asked(
        traits.agent_of(events),
        prompt_of(calls[0].input if calls else None).question,
        has_tools=any(call.toolset_ref not in (None, NO_TOOLS.ref) for call in calls),
        failed=any(event.type == "error" for event in events),
    )
