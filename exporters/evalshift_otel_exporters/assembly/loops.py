"""Joins model calls into tool loops, within one tree of spans or across many."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import islice

from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, Message, ModelCall
from evalshift_otel_exporters.assembly import (
    call_ids,
    continuation,
    echoes,
    matching,
    rejected_text,
    structured,
)
from evalshift_otel_exporters.assembly.open_runs import OpenRuns, Surroundings
from evalshift_otel_exporters.assembly.run import Round, Run

_LOOK_BACK = 16
_FAILED, _STRUCTURED = "failed", "structured"


def has_failed(call: ModelCall) -> bool:
    return call.failure is not None or reasons.CUT_SHORT in call.flaws


def add(runs: OpenRuns, call: ModelCall, around: Surroundings) -> list[Run]:
    """Put `call` into its run. Returns that run, after any earlier ones that the call has ended."""
    structured.note_answer(call)
    messages = matching.dialogue(call)
    may_go_on = call.requested or has_failed(call) or structured.is_structured(call)
    turn = matching.turn_key(messages) if may_go_on or runs else b""
    ended: list[Run] = []
    if run := _retried(runs, call, messages, turn, around):
        failed = run.rounds.pop().call
        if run.rounds and failed.input != call.input and (echo := echoes.after_prompt(run.last, messages)):
            run.rounds[-1].echoed = echo.results
    elif not matching.carries_results(messages):
        ended = _corrected(runs, call, messages, around) or _interrupted(runs, call, messages, around)
        ended += rejected_text.mark_in_tree(around.tree_runs, call)
        run = _asked_again(call, around) or Run(owner=around.owner)
    elif run := continuation.find(runs, call, messages, turn, around):
        run.rounds[-1].rejected = structured.is_rejected(run.rounds[-1], call)
        if successor := _successor(run, call, around.owner):
            ended, run = [run], successor
    else:
        unseen = reasons.HISTORY_LOST if reasons.HISTORY_LOST in call.flaws else reasons.FIRST_ROUND_MISSING
        run = _asked_again(call, around) or Run(owner=around.owner, lost=unseen)

    if run.rounds:
        call.share_prompt(run.last)
    elif call.shared or (call.held and call.held.previous_id):  # The run may outlast what it shares with.
        call.shared = 0
        call.weigh()
    run.rounds.append(Round(call))
    for changed in (*ended, run):
        runs.close(changed)
    if may_go_on:
        runs.open(run, around, _keys(call, turn, around.owner))
    return [*ended, run]


def _keys(call: ModelCall, turn: bytes, owner: Agent | None) -> Iterator[Hashable]:
    """What a call that goes on from this one is looked up by."""
    if has_failed(call):
        yield _FAILED, turn
    elif structured.is_structured(call):
        yield _STRUCTURED, turn
    if call.requested:
        yield from (turn, call.response_id, owner)
        yield from (call_id for name, _, call_id in call.requested if call_ids.is_distinctive(call_id, name))


def _retried(
    runs: OpenRuns, call: ModelCall, messages: list[Message], turn: bytes, around: Surroundings
) -> Run | None:
    """The run whose last call failed with this prompt, perhaps in another provider's format."""
    failed = [
        r for r in runs.near((_FAILED, turn), call, around) if matching.is_same(r.last.input, call.input)
    ]
    run = max(
        failed, key=lambda r: (r.last.trace_id == call.trace_id, r.last.input == call.input), default=None
    )
    if run is None or run.last.input == call.input:
        return run
    # With the ids gone, it may as well be the next round of another user who asked the same.
    is_related = runs.is_related(run, call, around)
    for other in runs.near(turn, call, around):
        if not (echo := echoes.after_prompt(other.last, messages)):
            continue
        fits_better = runs.is_related(other, call, around) or other.last.model == call.model != run.last.model
        if echo.proven or (fits_better and not is_related):
            return None
    return run


def _asked_again(call: ModelCall, around: Surroundings) -> Run | None:
    """The run whose last prompt the agent sends again, having rejected the reply, without that round."""
    for run in islice(reversed(around.tree_runs), _LOOK_BACK) if around.owner else ():
        last = run.last
        if run.owner is around.owner and not run.by_hand and last.input == call.input:
            same_request = (last.model, last.tools, last.config) == (call.model, call.tools, call.config)
            if len(run.rounds) > 1 or (
                structured.is_structured(last) and same_request and last.end <= call.start
            ):
                run.rounds.pop()
                return run
    return None


def _corrected(runs: OpenRuns, call: ModelCall, messages: list[Message], around: Surroundings) -> list[Run]:
    """The runs whose structured reply is rejected by the user message that `messages` ends on."""
    if not (runs and messages and structured.is_correction(messages[-1])):
        return []
    for end in range(len(messages) - 1, max(len(messages) - _LOOK_BACK, 0), -1):
        if messages[end - 1]["role"] == "user":
            found = runs.near((_STRUCTURED, matching.turn_key(messages[:end])), call, around)
            found = [
                run for run in found if matching.is_same(matching.dialogue(run.last)[:end], messages[:end])
            ]
            found = [run for run in found if continuation.keeps_instructions(call, run.last)]
            # Of equal prompts with nothing to tell them apart, any may be the one.
            for run in (found := [run for run in found if runs.is_related(run, call, around)] or found):
                run.rounds[-1].rejected = True
            if found or not structured.is_correction(messages[end - 1]):
                return found
    return []


def _interrupted(runs: OpenRuns, call: ModelCall, messages: list[Message], around: Surroundings) -> list[Run]:
    """The run whose results come back only now, with the user's next message."""
    end = len(messages)
    while end and messages[end - 1]["role"] == "user":
        end -= 1
    if not (runs and end and messages[end - 1]["role"] == "tool"):
        return []
    earlier = messages[:end]
    run = continuation.find(runs, call, earlier, matching.turn_key(earlier), around)
    if run is None:
        return []
    run.interrupted, run.rounds[-1].rejected = True, structured.is_rejected(run.rounds[-1], call)
    return [run]


def _successor(run: Run, call: ModelCall, owner: Agent | None) -> Run | None:
    """The run of the agent that takes over with `call`, if this is a hand-off."""
    name = None
    if owner and run.owner and owner.name != run.owner.name and owner.trace_id == run.owner.trace_id:
        name = owner.name
    elif matching.instructions(call) != matching.instructions(run.last):
        name = continuation.hand_off_target(run.last)
    if name is None:
        return None
    run.hands_over_to = name
    successor = Run(owner=owner, handed_over_by=run, lost=run.lost)
    # Replay drops all that follows the question. Dropping the hand-off itself takes nothing from the model.
    if len(run.rounds) > 1 or len(run.last.requested or ()) > 1 or reasons.NO_QUESTION in run.flaws:
        successor.mark_incomplete(reasons.NO_QUESTION)
    return successor
