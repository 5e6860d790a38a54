"""Gives each of a tree's runs its suite, conversation, parent and id, its steps, and its agent's outcome.

Of an agent's loops, some are its turns and the rest are calls on the side. A span without turns only wraps.
"""

from __future__ import annotations

import hashlib
import re
from bisect import bisect_right
from enum import IntEnum
from functools import lru_cache
from operator import itemgetter

from evalshift_otel._internal.jsonio import encode
from evalshift_otel.format.paths import capture_id, derived_suite
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.conversations import Conversation, Draw
from evalshift_otel.model.records import Agent, ModelCall, Record, ToolRun
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import UNDECIDED, Destination, Run, fits
from evalshift_otel_exporters.assembly.tree import Tree

_SIDE_CALLS = 16  # Between one turn and the next.
_REQUESTS = 256  # Earlier requests that a tool span is compared with.
_PLACEHOLDER = re.compile(r"\{\s*agent\s*\}", re.I)
MOST_AGENTS = 64
_FURTHER_AGENTS = "other"
_LONGEST_NAME = 60
_LONGEST_SUITE = 240  # In bytes. File systems stop at 255.
_WORD = re.compile(r"[A-Za-z0-9]+")
_SEPARATOR = re.compile(r"[\s/:#=]")
_VALUE = re.compile(r"[\d@%]")

# What frameworks call any agent that the application has not named.
_STOCK_NAMES = {"agent", "agent_workflow", "agentexecutor", "langgraph", "strands_agents", "runnablesequence"}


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
        turns[tree.root] = [Run(owner=tree.root, by_hand=True)]
        owned[tree.root] += turns[tree.root]
        runs += turns[tree.root]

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
    for run in () if side.by_hand or _is_apart(side) else turns:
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


class Naming:
    """Says what a tree's runs are filed under. It adds to `agents`, the names so far, up to a bound."""

    def __init__(self, tree: Tree, settings: Settings, agents: set[str]) -> None:
        self._tree, self._settings, self._agents = tree, settings, agents
        self._setting = settings.forced_suite or settings.suite or ""

    def of_agent(
        self, spans: list[Agent], anchor: Record, run: Run, parent: Destination | None
    ) -> Destination:
        """For an agent's first turn. `spans` are its own, and then those that wrap it."""
        top, given, version, conversation, names = spans[-1], None, "", None, []
        for span in spans:  # The innermost suite and version count, and the outermost conversation.
            given, version = given or span.suite, version or span.code_version
            conversation = span.conversation or conversation or self._tree.conversations.get(span)
            names.append(span.name)
        if parent and conversation in (self._tree.position[spans[0]].conversation, parent.conversation):
            conversation = None  # Emitters copy the outer run's id onto every span.

        if top.kept is not None:  # Some emitters name the conversation only after the draw.
            kept = top.kept and (conversation in (None, top.conversation) or self._drawn(conversation, top))
        else:
            kept = parent.kept if parent else self._drawn(conversation, top)

        name = given or self._agent(names, run)
        return Destination(
            anchor=anchor,
            capture_id=capture_id(anchor, self._setting),
            suite=self._suite(given, name, names[:1] if parent else [*names, top.service.name], parent),
            agent=name,
            marked=self._tree.is_marked,
            kept=kept,
            code_version=version or self._settings.code_version or top.service.version,
            conversation=conversation,
            turn_index=top.turn_index if anchor is top else None,
            parent_capture_id=parent.capture_id if parent else top.parent_capture_id,
            input=top.input,
            input_hash=top.input_hash,
        )

    def alone(self, run: Run) -> Destination:
        """For a run with no agent span, whose first call stands for one."""
        call = run.first
        span = Agent(trace_id=call.trace_id, span_id=call.span_id, service=call.service)
        span.conversation, span.draw = call.conversation, call.draw
        return self.of_agent([span], call, run, None)

    def next_turn(self, run: Run, first: Destination) -> Destination:
        place = first._replace(anchor=run.first, turn_index=None, input=None, input_hash=None)
        return place._replace(capture_id=capture_id(run.first, self._setting))

    def beside(self, run: Run, main: Destination, successor: str = "") -> Destination:
        """For a side call, or for the `successor` that a run without agent spans hands over to."""
        name = self._agent([successor], run)
        suite = self._suite(None, name, [successor], main)
        place = self.next_turn(run, main)
        return place._replace(suite=suite, agent=name, conversation=None, parent_capture_id=main.capture_id)

    def _drawn(self, conversation: Conversation | None, record: Record) -> bool:
        draw = record.draw or Draw.of_span(self._settings.sample_rate, record.trace_id, record.span_id)
        return draw.keeps(conversation)

    def _agent(self, span_names: list[str], run: Run) -> str:
        """The name of the agent that has these spans around it, innermost first, and began with `run`."""
        names = map(derived_suite, filter(None, span_names))
        name = next((name for name in names if name and name.lower() not in _STOCK_NAMES), "")
        if not name:
            call = run.first if run.rounds else ModelCall()
            tools = tuple(sorted(call.tools.names if call.tools else ()))
            name = _derived(tools, call.origin, call.service.name)
        name = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 5]}_{_tag(name)}"
        if len(self._agents) < MOST_AGENTS:
            self._agents.add(name)
        return name if name in self._agents else _FURTHER_AGENTS

    def _suite(self, given: str | None, agent: str, usual: list[str], parent: Destination | None) -> str:
        """`usual` are names to fall back on, best first. A run with a parent and no name is a side call."""
        forced = self._settings.forced_suite
        if given and not forced:
            return given
        own = given or next(filter(None, map(derived_suite, filter(None, usual))), "")
        if _PLACEHOLDER.search(self._setting):
            filled = _PLACEHOLDER.sub(lambda _: agent, self._setting).encode()[:_LONGEST_SUITE]
            return filled.decode(errors="ignore") + ("_side" if parent and not own else "")
        if parent:
            return (forced or own) if own else f"{parent.suite.removesuffix('_side')}_side"
        return self._setting or own or "default"


@lru_cache(MOST_AGENTS)
def _derived(tools: tuple[str, ...], origin: str, service: str) -> str:
    """Never from the prompt, which may hold the date or the user's name."""
    if len(tools) > 1:
        return f"{derived_suite(tools[0]) or 'tool'}_and_{len(tools) - 1}_more_{_tag(' '.join(tools))}"
    origin = "_".join(_WORD.findall(_without_values(origin)))
    return next(filter(None, map(derived_suite, (*tools, origin, service))), "default")


def _without_values(origin: str) -> str:
    """A span may be called `GET /orders/17?to=ada@example.com`. Names are not masked, and must not vary."""
    first, *parts = _SEPARATOR.split(origin.partition("?")[0])
    return " ".join(["" if "@" in first else first, *(part for part in parts if not _VALUE.search(part))])


def _tag(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:4]
