"""Draws captures as timelines: who said or did what, and when."""

from __future__ import annotations

import json
from collections import Counter, deque
from collections.abc import Iterator
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.cli.promotion.prompts import CaseHistory, CaseMessage, prompt_of
from evalshift_otel.cli.terminal import counted, plain, short_ids
from evalshift_otel.format import envelope as fmt
from evalshift_otel.format import traits
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.format.traits import agent_of, own_field, shortened
from evalshift_otel.model.toolsets import NO_TOOLS


class Interval(NamedTuple):
    start: float
    seconds: float


class Row(NamedTuple):
    kind: str
    text: str
    label: str | None = None
    """Where it is not the kind."""
    interval: Interval | None = None


def rows_of(capture: fmt.CaptureEnvelope, shown: list[CaseMessage]) -> Iterator[Row]:
    """`shown` is the dialogue so far: history that repeats it is left out, and this turn is added to it."""
    events, in_case = capture.trace.events + capture.later_events, len(capture.trace.events)
    calls = [event for event in events if event.type == "model_call"]
    if calls:
        yield from _prompt(calls[0].input, shown)
    results = _results(events)
    call_spans = {str(span) for call in calls if (span := own_field(call, "span_id"))}
    said, rounds = None, 0
    for place, event in enumerate(events):
        if event.type == "model_call":
            rounds += 1
            if place >= in_case and events[place - 1].type in ("model_call", "final_output"):
                yield from _prompt(event.input, [])  # No tool's result led to this call.
            yield Row("round", _summary(event), f"round {rounds}", _interval(event))
            if event.output:
                yield Row("assistant", said := _text(event.output))
            yield from _not_run(event, events, place)
        elif event.type == "tool_call":
            # A tool known only from the next request borrows its model call's span. Nobody timed it.
            timed = str(own_field(event, "span_id")) not in call_spans
            yield from _tool(event, results.get(place), timed)
        elif event.type == "retrieval":
            yield Row("retrieval", f"{event.source}: {event.query}")
            yield from (Row("result", f"→ {_text(document)}", "") for document in event.documents)
        elif event.type == "guardrail":
            yield Row("guardrail", " · ".join(filter(None, (event.name, event.verdict, event.reason))))
        elif event.type == "final_output" and event.text and event.text != said:
            yield Row("assistant", event.text, "answer")
        elif event.type == "error" and event.category == fmt.INCOMPLETE:
            yield Row("error", event.message, "incomplete")
        elif event.type == "error":
            yield Row("error", ": ".join(filter(None, (event.category, event.message))))
        if place + 1 == in_case and (end := shortened(capture.trace.events)):
            yield Row("end", f"at round {end.rounds} ({end.reason.name}). {end.reason.text}", "case ends")


def _prompt(value: Json, shown: list[CaseMessage]) -> Iterator[Row]:
    history = CaseHistory.of(value)
    if history is None:
        if value:
            yield Row("user", _text(value), "input")
        return
    messages = history.messages
    new = 0
    if shown and len(messages) > len(shown) and messages[: len(shown)] == shown:
        # What lies between the last question and this one is the turn just shown.
        later = (place for place in range(len(shown), len(messages)) if messages[place].role == "user")
        new = next(later, len(shown))
    shown[:] = messages
    for message in messages[new:]:
        if message.role == "tool":
            yield Row("result", f"→ {message.text}", "")
        elif message.text or not message.calls:
            yield Row(message.role, message.text)
        yield from (Row("tool", _signature(call.name, call.arguments)) for call in message.calls)
    if history.non_text:
        yield Row("error", ", ".join(dict.fromkeys(history.non_text)), "not text")


def _results(events: list[fmt.Event]) -> dict[int, fmt.ToolResultEvent]:
    """Each result, by the place of its call. Ids may be missing, or repeat."""
    waiting: dict[tuple[str, str | None], deque[int]] = {}
    results = {}
    for place, event in enumerate(events):
        if event.type == "tool_call":
            waiting.setdefault((event.name, event.call_id), deque()).append(place)
        elif event.type == "tool_result" and (places := waiting.get((event.name, event.call_id))):
            results[places.popleft()] = event
    return results


def _not_run(call: fmt.ModelCallEvent, events: list[fmt.Event], place: int) -> Iterator[Row]:
    """The requests of the call at `place` that no tool call of its round answers."""
    later = (events[index] for index in range(place + 1, len(events)))
    in_round = takewhile(lambda event: event.type != "model_call", later)
    run = Counter(event.name for event in in_round if event.type == "tool_call")
    for request in call.requested_tool_calls or ():
        run[name := str(request.get("name"))] -= 1
        if run[name] < 0:
            yield Row("requested", _signature(name, request.get("arguments")))


def _tool(call: fmt.ToolCallEvent, result: fmt.ToolResultEvent | None, timed: bool) -> Iterator[Row]:
    start = call.timestamp.timestamp()
    seconds = result.timestamp.timestamp() - start if result else 0
    interval = Interval(start, seconds) if timed and seconds > 0 else None
    yield Row("tool", _signature(call.name, call.arguments), interval=interval)
    if result and result.error:
        yield Row("error", f"✗ {result.error}", "")
    elif result:
        yield Row("result", f"→ {_text(result.result)}", "")


def _summary(call: fmt.ModelCallEvent) -> str:
    if not (call.input_tokens or call.output_tokens):
        return call.model_id
    return f"{call.model_id} · {call.input_tokens:,} in, {call.output_tokens:,} out"


def _interval(call: fmt.ModelCallEvent) -> Interval | None:
    if not 0 < call.latency_ms < 2**53:
        return None
    seconds, end = call.latency_ms / 1000, own_field(call, "end_ts")
    # A call recorded after the fact has its timestamp at its end.
    return Interval(end - seconds if isinstance(end, float) else call.timestamp.timestamp(), seconds)


def _signature(name: str, arguments: Json) -> str:
    listed = arguments.items() if isinstance(arguments, dict) else ()
    return f"{name}({', '.join(f'{key}={_json(value)}' for key, value in listed)})"


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _text(value: Json) -> str:
    return value if isinstance(value, str) else _json(value)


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
            console.print(Text("\n") + plain(_heading(capture, whole), "dim"))
            rows = [Row("agent", agent), *rows] if several_agents else rows
            if lines := [line for row in rows for line in _lines(row, whole, console, full)]:
                spans = (span for line in lines for span in (*line.render(console), Segment.line()))
                console.print(Segments(spans), crop=False)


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
    calls = [event for event in capture.trace.events + capture.later_events if event.type == "model_call"]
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
