"""How many turns a user took in a conversation, whose captures may include a router's or a summariser's."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from evalshift_otel.cli.promotion.prompts import prompt_of
from evalshift_otel.format import traits
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model.toolsets import NO_TOOLS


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
