"""The tool calls and the answer that a case expects, and the results that replay has for it."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.cli.promotion.prompts import CaseCall
from evalshift_otel.format import envelope as fmt


class _Round(NamedTuple):
    calls: list[CaseCall]
    results: list[fmt.ToolResultEvent]


class Expected(NamedTuple):
    rounds: list[list[CaseCall]]
    results: list[list[Json]]
    """For each round, up to the first that lacks one."""
    answer: str | None

    @classmethod
    def of(cls, events: list[fmt.Event], calls: list[fmt.ModelCallEvent]) -> Expected:
        rounds = _tool_rounds(events, calls)
        return cls([round_.calls for round_ in rounds], _replayed_results(rounds), _answer(events, calls))

    @property
    def calls(self) -> list[CaseCall]:
        return [call for calls in self.rounds for call in calls]


def _tool_rounds(events: list[fmt.Event], calls: list[fmt.ModelCallEvent]) -> list[_Round]:
    """The calls that the case expects: those requested, if every model call lists them, else those run."""
    by_request = all(call.requested_tool_calls is not None for call in calls)
    rounds = [_Round([], [])]
    for event in events:
        if event.type == "model_call":
            requests = (event.requested_tool_calls or ()) if by_request else ()
            rounds.append(
                _Round([CaseCall(r.get("call_id"), r["name"], r.get("arguments", {})) for r in requests], [])
            )
        elif event.type == "tool_call" and not by_request:
            rounds[-1].calls.append(CaseCall(event.call_id, event.name, event.arguments))
        elif event.type == "tool_result":
            rounds[-1].results.append(event)
    return [round_ for round_ in rounds if round_.calls]


def _replayed_results(rounds: list[_Round]) -> list[list[Json]]:
    """A call's result is found by id, and then by name."""
    replayed: list[list[Json]] = []
    for calls, results in rounds:
        places = {r.call_id: n for n, r in reversed(list(enumerate(results))) if r.call_id is not None}
        by_id = [places.pop(call.id, None) if call.id is not None else None for call in calls]
        taken = {place for place in by_id if place is not None}
        wanted = Counter(call.name for call, place in zip(calls, by_id, strict=True) if place is None)
        for place, result in enumerate(results):
            if place not in taken and wanted[result.name]:
                wanted[result.name] -= 1
                taken.add(place)
        if len(taken) < len(calls):
            break
        replayed.append([(results[place].result, results[place].error) for place in taken])
    return replayed


def _answer(events: list[fmt.Event], calls: list[fmt.ModelCallEvent]) -> str | None:
    texts = [event.text for event in events if event.type == "final_output"]
    texts = texts or [call.output for call in calls if call.output and isinstance(call.output, str)]
    return texts[-1] if texts else None
