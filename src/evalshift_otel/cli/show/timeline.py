"""Draws captures as timelines: who said or did what, and when."""

from __future__ import annotations

import json
import statistics
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import chain, groupby, pairwise, starmap
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.cli import terminal
from evalshift_otel.cli.promotion.prompts import CaseHistory, CaseMessage, CasePrompt
from evalshift_otel.cli.terminal import counted, printable, short_ids, styled
from evalshift_otel.format import envelope as fmt
from evalshift_otel.format.traits import agent_of, own_field, shortened
from evalshift_otel.model.toolsets import NO_TOOLS

_LABEL, _BAR, _TIME = 11, 18, 8
_WIDEST = 120
_LINES = 4
_COLOURS = {
    **dict.fromkeys(["user", "input"], "cyan"),
    **dict.fromkeys(["assistant", "answer"], "green"),
    "round": "magenta",
    **dict.fromkeys(["tool", "requested", "case"], "yellow"),
    **dict.fromkeys(["error", "failed", "incomplete", "not"], "red"),
}
"""By the first word of a row's label."""


class Row(NamedTuple):
    label: str
    """It is empty for a result, which stands below its call."""
    text: str
    times: tuple[float, ...] = ()
    """The start and the end in seconds, if the step was timed."""


def lines_of(captures: list[fmt.CaptureEnvelope], *, full: bool) -> Iterator[str]:
    console = terminal.console()
    captures.sort(key=lambda c: (c.turn_index is None, c.turn_index, c.created_at))
    captures.sort(key=lambda c: (str(c.suite), str(c.conversation_id)))
    for (suite, conversation), group in groupby(captures, lambda c: (c.suite, c.conversation_id)):
        together = list(group)
        yield "\n" * (together[0] is not captures[0]) + styled(suite, "bold") + styled(_subtitle(together))
        agents = [agent_of(capture.trace.events) for capture in together]
        shown: dict[str, list[CaseMessage]] = {agent: [] for agent in agents}
        for capture, agent in zip(together, agents, strict=True):
            rows = [Row("agent", agent)] if len(shown) > 1 else []
            rows += _rows(capture, [] if full or conversation is None else shown[agent])
            times = sorted(time for row in rows for time in row.times)
            yield "\n" + styled(_heading(capture, times), "dim")
            for row in rows:
                yield from _lines(row, times, console, full)


def _rows(capture: fmt.CaptureEnvelope, shown: list[CaseMessage]) -> Iterator[Row]:
    """`shown` is the dialogue so far: history that repeats it is left out, and this turn is added to it."""
    events, in_case = capture.trace.events + capture.later_events, len(capture.trace.events)
    calls = _calls(events)
    call_spans = {str(span) for call in calls if (span := own_field(call, "span_id"))}
    # Each step has a list of rows, which a later event may amend. Ids may be missing, or repeat.
    steps = [_prompt(calls[0].input, shown) if calls else []]
    requested: dict[str, deque[list[Row]]] = defaultdict(deque)
    running: dict[object, deque[tuple[fmt.Event, list[Row]]]] = defaultdict(deque)
    said, rounds = None, 0
    for place, event in enumerate(events):
        steps.append(rows := [])
        if event.type == "model_call":
            rounds += 1
            if place >= in_case and events[place - 1].type in ("model_call", "final_output"):
                rows += _prompt(event.input, [])  # No tool's result led to this call.
            usage = f" · {event.input_tokens:,} in, {event.output_tokens:,} out"
            usage = usage if event.input_tokens or event.output_tokens else ""
            rows.append(Row(f"round {rounds}", event.model_id + usage, _times(event)))
            if event.output:
                rows.append(Row("assistant", said := _text(event.output)))
            requested.clear()
            for request in event.requested_tool_calls or ():
                steps.append([Row("requested", _signature(request.get("name"), request.get("arguments")))])
                requested[str(request.get("name"))].append(steps[-1])
        elif event.type == "tool_call":
            rows.append(Row("tool", _signature(event.name, event.arguments)))
            running[event.name, event.call_id].append((event, rows))
            if requested[event.name]:  # A request is shown only if it was not run.
                requested[event.name].popleft().clear()
        elif event.type == "tool_result" and running[event.name, event.call_id]:
            call, rows = running[event.name, event.call_id].popleft()
            times = call.timestamp.timestamp(), event.timestamp.timestamp()
            # A tool known only from the next request borrows its model call's span. Nobody timed it.
            if str(own_field(call, "span_id")) not in call_spans and times[0] < times[1]:
                rows[0] = rows[0]._replace(times=times)
            rows.append(Row("failed", event.error) if event.error else Row("", f"→ {_text(event.result)}"))
        elif event.type == "retrieval":
            rows.append(Row("retrieval", f"{event.source}: {event.query}"))
            rows += (Row("", f"→ {_text(document)}") for document in event.documents)
        elif event.type == "guardrail":
            rows.append(Row("guardrail", " · ".join(filter(None, (event.name, event.verdict, event.reason)))))
        elif event.type == "final_output" and event.text and event.text != said:
            rows.append(Row("answer", event.text))
        elif event.type == "error" and event.category == fmt.INCOMPLETE:
            rows.append(Row("incomplete", event.message))
        elif event.type == "error":
            rows.append(Row("error", ": ".join(filter(None, (event.category, event.message)))))
        if place + 1 == in_case and (end := shortened(capture.trace.events)):
            steps.append([Row("case ends", f"at round {end.rounds} ({end.reason.name}). {end.reason.text}")])
    return chain.from_iterable(steps)


def _calls(events: list[fmt.Event]) -> list[fmt.ModelCallEvent]:
    return [event for event in events if event.type == "model_call"]


def _prompt(value: Json, shown: list[CaseMessage]) -> list[Row]:
    history = CaseHistory.of(value)
    if history is None:
        return [Row("input", _text(value))] if value else []
    messages, new, rows = history.messages, 0, []
    if shown and len(messages) > len(shown) and messages[: len(shown)] == shown:
        # What lies between the last question and this one is the turn just shown.
        later = (place for place in range(len(shown), len(messages)) if messages[place].role == "user")
        new = next(later, len(shown))
    shown[:] = messages
    for role, text, calls, _ in messages[new:]:
        if text or not calls:
            rows.append(Row("", f"→ {text}") if role == "tool" else Row(role, text))
        rows += (Row("tool", _signature(call.name, call.arguments)) for call in calls)
    return rows + [Row("not text", kind) for kind in dict.fromkeys(history.non_text)]


def _times(call: fmt.ModelCallEvent) -> tuple[float, ...]:
    if not 0 < call.latency_ms < 2**53:
        return ()
    seconds, end = call.latency_ms / 1000, own_field(call, "end_ts")
    # A call recorded after the fact has its timestamp at its end.
    start = end - seconds if isinstance(end, float) else call.timestamp.timestamp()
    return start, start + seconds


def _signature(name: Json, arguments: Json) -> str:
    listed = arguments.items() if isinstance(arguments, dict) else ()
    return f"{name}({', '.join(f'{key}={json.dumps(value, ensure_ascii=False)}' for key, value in listed)})"


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _subtitle(captures: list[fmt.CaptureEnvelope]) -> str:
    conversation = captures[0].conversation_id
    turns = 0 if conversation is None else _count_turns(captures)
    parts = (
        conversation is not None and f"conversation {conversation}",
        len(captures) > 1 and turns and counted(turns, "turn"),
        len(captures) > max(1, turns) and counted(len(captures), "capture"),
    )
    return "".join(f" · {part}" for part in parts if part)


def _count_turns(captures: list[fmt.CaptureEnvelope]) -> int:
    """`captures` are in order. Turns are the agents' that have tools, or else the most frequent agent's."""
    if numbered := {capture.turn_index for capture in captures} - {None}:
        return len(numbered)
    runs = [capture.trace.events for capture in captures]
    with_tools = [run for run in runs if {c.toolset_ref for c in _calls(run)} - {None, NO_TOOLS.ref}]
    answering = set(map(agent_of, with_tools)) or {statistics.mode(map(agent_of, runs))}
    answers = [run for run in runs if agent_of(run) in answering]
    return len(answers) - sum(starmap(_is_same_turn, pairwise(answers)))


def _is_same_turn(first: list[fmt.Event], second: list[fmt.Event]) -> bool:
    """The question was passed on to another agent, or tried again."""
    goes_on = agent_of(first) != agent_of(second) or any(event.type == "error" for event in first)
    return goes_on and CasePrompt(second).question in CasePrompt(first).question


def _heading(capture: fmt.CaptureEnvelope, times: list[float]) -> str:
    calls = _calls(capture.trace.events + capture.later_events)
    tokens = sum(call.input_tokens + call.output_tokens for call in calls)
    parts = (
        capture.capture_id,
        capture.turn_index is not None and f"turn {capture.turn_index}",
        f"{capture.created_at:%Y-%m-%d %H:%M:%S %Z}",
        times and _duration(times[-1] - times[0]),
        tokens and counted(tokens, "token"),
        capture.parent_capture_id and f"within {capture.parent_capture_id}",
    )
    return short_ids(" · ".join(str(part) for part in parts if part))


def _lines(row: Row, times: list[float], console: Console, full: bool) -> Iterator[str]:
    """Recorded text is always indented, so that none of it can pass for a row of its own."""
    room = max(12, min(console.width, _WIDEST) - _LABEL - (_BAR + _TIME + 1 if row.times else 0))
    text = row.text.strip() if full else row.text.strip()[: 2 * _LINES * room]
    paragraphs = text.expandtabs(4).replace("\r\n", "\n").split("\n")
    body: list[str] = []
    for part in [printable(part) for part in paragraphs if full or part] or [""]:
        fits = cell_len(part) <= room  # Most do, and wrapping takes most of this command's time.
        body += [part] if fits else [line.plain.rstrip() for line in Text(part).wrap(console, room)]
    if not full and (len(body) > _LINES or text != row.text.strip()):
        body[_LINES - 1 :] = [f"… {len(row.text):,} characters in all; see --full"]
    colour = _COLOURS.get(row.label.partition(" ")[0], "dim")
    first, *rest = (styled(line, "dim" if colour == "dim" else "") for line in body)
    if row.times:
        first = f"{set_cell_size(body[0], room)} {_bar(row.times, times, colour)}"
    yield f"{styled(set_cell_size(printable(row.label), _LABEL - 1), colour)} {first}"
    yield from (" " * _LABEL + line for line in rest)


def _bar(own: tuple[float, ...], times: list[float], colour: str) -> str:
    """`own` are a step's times, and `times` are all of its capture's, in order."""
    left, right = (round((time - times[0]) * _BAR / ((times[-1] - times[0]) or 1)) for time in own)
    bar = " " * min(left, _BAR - 1) + "━" * max(1, right - left)
    return styled(bar.ljust(_BAR), colour) + styled(_duration(own[1] - own[0]).rjust(_TIME), "dim")


def _duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.00095 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:.0f} min"
