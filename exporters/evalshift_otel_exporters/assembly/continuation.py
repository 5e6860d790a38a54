"""Finds the run whose tool requests a call answers. They are joined on evidence, and never on a guess."""

from __future__ import annotations

import re
from itertools import takewhile

from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message, ModelCall
from evalshift_otel_exporters.assembly import echoes, matching
from evalshift_otel_exporters.assembly.echoes import Echo
from evalshift_otel_exporters.assembly.open_runs import OpenRuns, Surroundings
from evalshift_otel_exporters.assembly.run import Run

_HAND_OFF = re.compile(r"(?:transfer|hand_?off|hand_?over)_(?:back_)?to_(.+)")


def find(
    runs: OpenRuns, call: ModelCall, messages: list[Message], turn: bytes, around: Surroundings
) -> Run | None:
    """`messages` is the call's dialogue, and `turn` its `turn_key`. The run's last round gets its results."""
    found = (
        _by_response_id(runs, call, messages)
        or _by_call_id(runs, call, messages, around)
        or _by_prompt(runs, call, messages, turn, around)
        or _by_agent(runs, call, messages, around)
    )
    if not found:
        return None

    def likeness(run: Run) -> tuple[bool, ...]:
        echo = found[run]
        return (
            *(runs.is_in_tree(run, around), echo.exact, echo.alone, echo.same_ids),
            *(run.owner is around.owner, run.last.trace_id == call.trace_id),
            *(_setup(run.last) == _setup(call), not run.lost),
        )

    best = list(found)
    if len(best) > 1:
        ranks = {run: likeness(run) for run in best}
        highest = max(ranks.values())
        best = [run for run in best if ranks[run] == highest]
        story = _story(best[0])
        if any(_story(run) != story for run in best[1:]):
            for run in best:  # All of them: the last one left would otherwise look like a sure match.
                run.mark_incomplete(reasons.AMBIGUOUS)
    best[0].rounds[-1].echoed = found[best[0]].results
    return best[0]


def _by_response_id(runs: OpenRuns, call: ModelCall, messages: list[Message]) -> dict[Run, Echo]:
    named = runs.under(call.held.previous_id) if call.held else []
    return {run: echoes.at_end(run.last, messages) or Echo({}) for run in named}


def _by_call_id(
    runs: OpenRuns, call: ModelCall, messages: list[Message], around: Surroundings
) -> dict[Run, Echo]:
    """A distinctive id settles it, whatever became of the prompt."""
    last_results = takewhile(lambda message: message["role"] == "tool", reversed(messages))
    named = {run: None for result in last_results for run in runs.under(result["tool_call_id"])}
    return {
        run: echo
        for run in named
        if run.last.start <= call.start
        and (runs.is_in_tree(run, around) or not runs.is_in_other_conversation(run, around))
        and (echo := echoes.after_prompt(run.last, messages) or echoes.at_end(run.last, messages))
        and echo.proven
    }


def _by_prompt(
    runs: OpenRuns, call: ModelCall, messages: list[Message], turn: bytes, around: Surroundings
) -> dict[Run, Echo]:
    """Many users ask the same and get the same arguments, so any difference needs more to go on."""
    return {
        run: echo
        for run in runs.near(turn, call, around)
        if (echo := echoes.after_prompt(run.last, messages))
        and (
            echo.proven
            or runs.is_related(run, call, around)
            or (echo.exact and (keeps_instructions(call, run.last) or hand_off_target(run.last)))
        )
    }


def _by_agent(
    runs: OpenRuns, call: ModelCall, messages: list[Message], around: Surroundings
) -> dict[Run, Echo]:
    """An agent may trim its history between rounds."""
    own = runs.near(around.owner, call, around)
    return {run: echo for run in own if (echo := echoes.at_end(run.last, messages))}


def hand_off_target(call: ModelCall) -> str | None:
    """The name of the agent that the reply asks to hand over to."""
    matches = (_HAND_OFF.fullmatch(request.name) for request in call.requested or ())
    return next((match[1] for match in matches if match), None)


def keeps_instructions(call: ModelCall, earlier: ModelCall) -> bool:
    """More may be added, as further messages or further lines."""
    if call.input[: len(earlier.input)] == earlier.input:
        return True
    before, after = ("".join(f"{m['content']}\n" for m in matching.instructions(c)) for c in (earlier, call))
    return after.startswith(before) if before else not after


def _setup(call: ModelCall) -> object:
    return call.model, matching.instructions(call), call.tools and call.tools.ref


def _story(run: Run) -> object:
    """All that the run would put into a case. Runs with the same story can stand in for one another."""
    calls = [round_.call for round_ in run.rounds]
    told = [(_setup(c), c.config, c.output, [request[:2] for request in c.requested or ()]) for c in calls]
    return run.destination.suite, run.first.input, told
