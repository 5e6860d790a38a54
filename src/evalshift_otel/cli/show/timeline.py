"""A capture as rows: who said or did what, and when."""

from __future__ import annotations

import json
from collections import Counter, deque
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.cli.promotion.prompts import CaseHistory, CaseMessage
from evalshift_otel.format import envelope as fmt
from evalshift_otel.format.traits import own_field, shortened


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
    events = capture.trace.events
    calls = [event for event in events if event.type == "model_call"]
    if calls:
        yield from _prompt(calls[0].input, shown)
    results = _results(events)
    call_spans = {str(span) for call in calls if (span := own_field(call, "span_id"))}
    said, rounds = None, 0
    for place, event in enumerate(events):
        if event.type == "model_call":
            rounds += 1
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
    if early := shortened(events):
        yield Row("end", f"at round {early.rounds} ({early.reason.name}). {early.reason.text}", "case ends")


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
