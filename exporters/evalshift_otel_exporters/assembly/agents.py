"""Gives each of a tree's runs its destination, its steps, and its agent's outcome.

Of an agent's loops, some are its turns and the rest are calls on the side. A span without turns only wraps.
"""

from __future__ import annotations

from bisect import bisect_right
from enum import IntEnum
from operator import itemgetter

from evalshift_otel._internal.jsonio import encode
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import Agent, Record, ToolRun
from evalshift_otel_exporters.assembly.naming import Naming
from evalshift_otel_exporters.assembly.run import UNDECIDED, Run, fits
from evalshift_otel_exporters.assembly.tree import Tree

_SIDE_CALLS = 16  # Between one turn and the next.
_REQUESTS = 256  # Earlier requests that a tool span is compared with.


class ToolUse(IntEnum):
    """The more a run has to do with tools, the likelier that it is the agent's own work."""

    NONE = 0
    """A forced call is only structured output."""
    OFFERED = 1
    CALLED = 2


def tool_use(run: Run) -> ToolUse:
    first = run.first
    free_choice = not first.forced or (first.tools is not None and len(first.tools.tools) > 1)
    if run.lost or (len(run.rounds) > 1 and not run.by_hand) or (first.requested and free_choice):
        return ToolUse.CALLED
    return ToolUse.OFFERED if free_choice and first.tools and first.tools.tools else ToolUse.NONE


def assign(tree: Tree, runs: list[Run], naming: Naming) -> None:
    """`runs` gains an empty one if the user marked a run that made no model call."""
    owned: dict[Agent, list[Run]] = {record: [] for record in tree.position if isinstance(record, Agent)}
    for run in runs:
        if run.owner in owned:
            owned[run.owner].append(run)
    turns = _turns_by_agent(tree, owned)
    if isinstance(tree.root, Agent) and tree.is_marked and not turns:
        runs.append(Run(owner=tree.root, by_hand=True))
        turns[tree.root] = runs[-1:]

    holders = _file_turns(tree, turns, naming)
    for agent in owned:  # Parents come first.
        if holder := holders.get(agent) or holders.get(tree.position[agent].agent):
            holders[agent] = holder
    for run in runs:
        before, holder = run.handed_over_by, holders.get(run.owner)
        if before and run.destination is not UNDECIDED:
            run.destination = run.destination._replace(parent_capture_id=before.destination.capture_id)
        elif before:
            run.destination = naming.beside(run, before.destination, before.hands_over_to or "")
        elif run.destination is UNDECIDED:
            main = holder and turns[holder][0].destination
            run.destination = naming.beside(run, main) if main else naming.alone(run)

    steps: dict[Agent, list[Record]] = {}
    for step in tree.steps:
        # With no agent span, results come from the next request: ids alone may repeat.
        if holder := holders.get(tree.position[step].owner):
            steps.setdefault(holder, []).append(step)
    for holder, own in steps.items():
        _share_out(own, owned[holder], turns[holder])


def _turns_by_agent(tree: Tree, owned: dict[Agent, list[Run]]) -> dict[Agent, list[Run]]:
    """The agents that do more than wrap, parents first."""
    turns: dict[Agent, list[Run]] = {}
    for agent, runs in owned.items():
        if main := _turns_of(agent, runs):
            turns[agent], outer = main, tree.position[agent].owner
            # A span whose own calls had no tools (a classifier, a title) only wraps an agent whose calls did.
            has_tools = outer in turns and agent.within is None and any(map(tool_use, main))
            if outer and has_tools and not any(run.by_hand or tool_use(run) for run in turns[outer]):
                del turns[outer]
    for agent, main in turns.items():
        for side_call in set(owned[agent]).difference(main):
            _mark_missing_work(main, side_call)
    return turns


def _turns_of(agent: Agent, runs: list[Run]) -> list[Run]:
    """Of the agent's `runs`, in time order, those that are no side calls and took over from none."""
    candidates = [run for run in runs if run.by_hand or not _is_apart(run)]
    if len(candidates) < 2:
        return candidates
    dialogues: list[list[Run]] = []
    is_comment = {}  # Whether the run merely comments on an earlier one.
    for run in candidates:
        earlier = [turns for turns in dialogues[-_SIDE_CALLS:] if _follows(run, turns[-1])]
        is_comment[run] = bool(earlier)
        if same_agent := [turns for turns in earlier if _is_same_agent(run, turns[-1])]:
            same_agent[-1].append(run)
        else:
            dialogues.append([run])

    def rank(turns: list[Run]) -> tuple[int, ...]:
        longest = max(len(encode(run.first.input)) for run in turns)
        gave_answer = _gave_answer(turns[-1], agent.final_output)
        return max(map(tool_use, turns)), gave_answer, not is_comment[turns[0]], longest, turns[0].first.start

    return max(dialogues, key=rank)


def _is_apart(run: Run) -> bool:
    """Whether the run is a tool's own, or took over from another under the same agent span."""
    return bool(run.first.within or (run.handed_over_by and run.handed_over_by.owner is run.owner))


def _follows(run: Run, earlier: Run) -> bool:
    """Whether the run has the earlier one's first prompt, a reply, and then a new message from the user."""
    # An application may keep a turn's tool rounds in its history, or only the question and the answer.
    before, after = prompts.dialogue(earlier.rounds[0].prompt), prompts.dialogue(run.rounds[0].prompt)
    roles = [message["role"] for message in after[len(before) :]] if earlier.rounds[0].prompt else []
    return roles[:1] == ["assistant"] and roles[-1] == "user" and after[: len(before)] == before


def _is_same_agent(run: Run, earlier: Run) -> bool:
    """A title call may send the whole history too, but without the agent's tools or instructions."""
    if tool_use(run) or tool_use(earlier):
        return bool(tool_use(run) and tool_use(earlier))
    return prompts.instructions(run.first.input) == prompts.instructions(earlier.first.input)


def _gave_answer(run: Run, answer: str | None) -> bool:
    return answer is not None and str(run.last.output).strip() == answer.strip()


def _mark_missing_work(turns: list[Run], side: Run) -> None:
    """A round that could not be joined, or a call that could not be read, may have been the real work."""
    for run in () if _is_apart(side) else turns:
        if side.lost and run.last.requested:
            run.mark_incomplete(reasons.ROUND_MISSING)
        elif side.first.input is None and (not tool_use(run) or run.last.requested):
            run.mark_incomplete(*side.first.flaws)


def _file_turns(tree: Tree, turns: dict[Agent, list[Run]], naming: Naming) -> dict[Agent | None, Agent]:
    """Returns, by agent or outermost wrapper, the agent whose capture holds what happened under it."""
    families: dict[Agent, list[list[Agent]]] = {}  # By outermost wrapper, each agent and then its wrappers.
    for agent in turns:
        spans = [agent]
        while (above := tree.position[spans[-1]].agent) and above not in turns:
            spans.append(above)
        families.setdefault(spans[-1], []).append(spans)

    def rank(spans: list[Agent]) -> tuple[bool, int, int]:
        own = turns[spans[0]]
        return any(run.handed_over_by for run in own), -max(map(tool_use, own)), spans[0].start

    holders: dict[Agent | None, Agent] = {}
    for top, family in families.items():
        if len(family) > 1:
            family.sort(key=rank)
        main = holders[top] = family[0][0]
        for spans in family:
            agent, above = spans[0], tree.position[top].agent
            if agent.name != main.name:  # Only the main agent and its namesakes stand for the wrappers.
                spans, above = [agent], main
            own, holders[agent] = turns[agent], agent
            parent = turns[above][0].destination if above else None
            first = naming.of_agent(spans, top if agent is main else agent, own[0], parent)
            for run in own:
                if run.destination is UNDECIDED:
                    run.destination = first if run is own[0] else naming.next_turn(run, first)
                for span in spans:
                    run.mask_by(span.redactors)
            _take_outcome(own[-1], spans)
    return holders


def _take_outcome(run: Run, spans: list[Agent]) -> None:
    """An agent's failure or answer is that of its last turn. The innermost span that has one is believed."""
    run.end, run.abandoned, run.failure, answer = max(run.end, spans[0].end), False, None, None
    for span in spans:
        run.abandoned, run.failure = run.abandoned or span.abandoned, run.failure or span.failure
        run.flaws |= span.flaws
        answer = span.final_output if answer is None else answer
    # Replay can reproduce only what the model said, not what the application or another call made of it.
    run.final_output = answer if not run.rounds or _gave_answer(run, answer) else None


def _share_out(steps: list[Record], runs: list[Run], turns: list[Run]) -> None:
    """A step goes to the run of the tool that it is in, or that asked for it, or else to its turn."""
    rounds = [(round_.call, run) for run in runs for round_ in run.rounds] if len(runs) > 1 else []
    asked = [(call.start, request, run) for call, run in rounds for request in call.requested or ()]
    asked.sort(key=itemgetter(0))
    starts = [turn.first.start for turn in turns[1:]]
    runs_of: dict[Record | None, Run] = {}
    for step in steps:
        known = runs_of.get(step.within)
        if asked and not known and isinstance(step, ToolRun):
            end = bisect_right(asked, step.start, key=itemgetter(0))
            named = [each for each in asked[max(0, end - _REQUESTS) : end] if each[1].name == step.name]
            by_fit = {(each.call_id == step.call_id, fits(each, step)): run for _, each, run in named}
            known = by_fit[max(by_fit)] if by_fit else None
        run = runs_of[step] = known or turns[bisect_right(starts, step.start)]
        run.others.append(step)
        run.mask_by(step.redactors)
