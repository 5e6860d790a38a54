"""Gives each of a tree's runs its suite, conversation, parent and id, its steps, and its agent's outcome.

Of an agent's loops, some are its turns and the rest are calls on the side. A span without turns only wraps.
"""

from __future__ import annotations

from bisect import bisect_right
from enum import IntEnum
from operator import attrgetter, itemgetter

from evalshift_otel._internal.jsonio import encode
from evalshift_otel.format.paths import capture_id
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.conversations import Conversation, Draw
from evalshift_otel.model.records import Agent, Record, ToolRequest, ToolRun
from evalshift_otel_exporters.assembly import observers, results
from evalshift_otel_exporters.assembly.naming import Naming
from evalshift_otel_exporters.assembly.run import UNDECIDED, Destination, Run
from evalshift_otel_exporters.assembly.tree import IN_ORDER, Tree

_SIDE_CALLS = 16  # Between one turn and the next.
_REQUESTS = 64  # Earlier requests for the same tool that a tool span is compared with.


class ToolUse(IntEnum):
    """The more a run has to do with tools, the likelier that it is the agent's own work."""

    NONE = 0
    """A forced call is only structured output."""
    OFFERED = 1
    CALLED = 2


def tool_use(run: Run) -> ToolUse:
    if not run.rounds:
        return ToolUse.NONE
    first = run.first
    free_choice = not first.forced or (first.tools is not None and len(first.tools.tools) > 1)
    if run.lost or (len(run.rounds) > 1 and not run.by_hand) or (first.requested and free_choice):
        return ToolUse.CALLED
    return ToolUse.OFFERED if free_choice and first.tools and first.tools.tools else ToolUse.NONE


class Agents:
    """The agents of one tree. `runs` gains an empty one if the user marked a run that made no model call."""

    def __init__(self, tree: Tree, runs: list[Run], naming: Naming) -> None:
        self._tree, self._runs, self._naming, self._settings = tree, runs, naming, naming.settings
        self._owned: dict[Agent, list[Run]] = {}
        for run in runs:
            if run.owner is not None and run.owner in tree.position:
                self._owned.setdefault(run.owner, []).append(run)
                if tree.is_marked and not run.destination.marked:  # What the user says beats our guess.
                    run.destination = UNDECIDED
        self._turns = self._find_turns()
        self._conversations: dict[Agent | None, Conversation] = {}
        """By agent, the first that one of its steps names."""
        for record in sorted([*tree.calls, *tree.steps], key=IN_ORDER):
            if record.conversation:
                self._conversations.setdefault(tree.position[record].owner, record.conversation)

        self._spans: dict[Agent, list[Agent]] = {}
        """By agent, the agent and then the spans around it that only wrap."""
        self._main_agents: dict[Agent, Agent] = {}
        """By the outermost wrapper, the agent inside it that is the run."""
        for agent in self._turns:
            spans = self._spans[agent] = [agent]
            while (above := tree.position[spans[-1]].agent) and above not in self._turns:
                spans.append(above)
            rival = self._main_agents.setdefault(spans[-1], agent)
            if rival is not agent and self._rank(agent) > self._rank(rival):
                self._main_agents[spans[-1]] = agent
        self._decided: dict[Agent, Destination] = {}

    def _find_turns(self) -> dict[Agent, list[Run]]:
        tree, turns = self._tree, {}
        for agent, own in self._owned.items():
            if main := _turns_of(agent, own):
                turns[agent] = main
        for agent, main in list(turns.items()):
            # A span whose own calls had no tools (a classifier, a title) only wraps an agent whose calls did.
            outer, tool = tree.position[agent].owner, tree.position[agent].tool
            has_tools = outer in turns and tool is None and any(map(tool_use, main))
            if outer and has_tools and not any(run.by_hand or tool_use(run) for run in turns[outer]):
                del turns[outer]
        if isinstance(tree.root, Agent) and tree.is_marked and not turns:
            turns[tree.root] = [run := Run(owner=tree.root, by_hand=True)]
            self._runs.append(run)
            self._owned.setdefault(tree.root, []).append(run)
        return turns

    def assign(self) -> None:
        for record in self._tree.position:  # Parents first, so that nothing recurses far.
            if isinstance(record, Agent) and (turns := self._turns.get(record)):
                first, spans = self._of_agent(record), self._spans_of(record)
                for run in turns:
                    if run.destination is UNDECIDED:
                        run.destination = first if run is turns[0] else self._next_turn(run, first)
                    for span in spans:
                        run.mask_by(self._tree.redactors[span])
                _take_outcome(turns[-1], spans)
                for side_call in set(self._owned[record]).difference(turns):
                    _mark_missing_work(turns, side_call)
        for run in self._runs:
            if run.destination is UNDECIDED:
                run.destination = self._of_other(run)
            elif before := run.handed_over_by:
                run.destination = run.destination._replace(parent_capture_id=before.destination.capture_id)
        steps: dict[Agent, list[Record]] = {}
        for step in observers.distinct_steps(self._tree):
            # With no agent span, results come from the next request: ids alone may repeat.
            if holder := self._holder(self._tree.position[step].owner):
                steps.setdefault(holder, []).append(step)
        for holder, own in steps.items():
            self._share_out(own, self._owned[holder], self._turns[holder])

    def _share_out(self, steps: list[Record], runs: list[Run], turns: list[Run]) -> None:
        """A step goes to the run of the tool that it is in, or that asked for it, or else to its turn."""
        asked: dict[str, list[tuple[int, ToolRequest, Run]]] = {}
        for run in runs if len(runs) > 1 else ():
            for round_ in run.rounds:
                for request in round_.call.requested or ():
                    asked.setdefault(request.name, []).append((round_.call.start, request, run))
        for requests in asked.values():
            requests.sort(key=itemgetter(0))
        starts = list(map(attrgetter("first.start"), turns[1:]))
        runs_of: dict[Record | None, Run] = {}
        for step in steps:
            known = runs_of.get(step.within) or (asked and _requesting_run(step, asked))
            run = runs_of[step] = known or turns[bisect_right(starts, step.start)]
            run.others.append(step)
            run.mask_by(self._tree.redactors[step])

    def _rank(self, agent: Agent) -> tuple[bool, int, int]:
        turns = self._turns[agent]
        return not any(run.handed_over_by for run in turns), max(map(tool_use, turns)), -agent.start

    def _spans_of(self, agent: Agent) -> list[Agent]:
        """The agent, and the wrappers that it stands for if it has the name of their main agent."""
        spans = self._spans[agent]
        return spans if agent.name == self._main_agents[spans[-1]].name else [agent]

    def _holder(self, agent: Agent | None) -> Agent | None:
        """The agent whose capture holds what happened directly under `agent`."""
        while agent is not None and agent not in self._turns:
            if agent in self._main_agents:
                return self._main_agents[agent]
            agent = self._tree.position[agent].agent
        return agent

    def _of_agent(self, agent: Agent) -> Destination:
        if agent not in self._decided:
            spans, main = self._spans_of(agent), self._main_agents[self._spans[agent][-1]]
            above = self._holder(self._tree.position[spans[-1]].agent) if agent.name == main.name else main
            parent = self._of_agent(above) if above and above is not agent else None
            self._decided[agent] = self._decide(spans, spans[-1] if agent is main else agent, parent)
        return self._decided[agent]

    def _decide(self, spans: list[Agent], anchor: Agent, parent: Destination | None) -> Destination:
        agent, top = spans[0], spans[-1]
        given, version, conversation, names = None, "", None, []
        for span in spans:  # The innermost suite and version count, and the outermost conversation.
            given, version = given or span.suite, version or span.code_version
            conversation = span.conversation or conversation or self._conversations.get(span)
            names.append(span.name)
        copied = (self._tree.position[agent].conversation, parent and parent.conversation)
        if parent and conversation in copied:
            conversation = None  # Emitters copy the outer run's id onto every span.

        if top.kept is not None:  # Some emitters name the conversation only after the draw.
            kept = top.kept and (conversation in (None, top.conversation) or self._drawn(conversation, top))
        else:
            kept = parent.kept if parent else self._drawn(conversation, top)

        first_turn = self._turns[agent][0]
        name = self._naming.agent(given, names, first_turn.first if first_turn.rounds else None)
        return Destination(
            anchor=anchor,
            capture_id=self._id(anchor),
            suite=self._naming.sub_suite(given, name, agent.name, parent.suite)
            if parent
            else self._naming.suite(given, name, [*names, top.service.name]),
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

    def _of_other(self, run: Run) -> Destination:
        """For a run that is no agent's turn: one that took over, a side call, or one with no agent span."""
        if before := run.handed_over_by:
            return self._beside(run, before.destination, before.hands_over_to or "")
        if holder := self._holder(run.owner):
            return self._beside(run, self._of_agent(holder))
        call = run.first
        conversation, name = self._tree.conversation_of(call), self._naming.agent(None, [], call)
        return Destination(
            anchor=call,
            capture_id=self._id(call),
            suite=self._naming.suite(None, name, [call.service.name]),
            agent=name,
            kept=self._drawn(conversation, call),
            code_version=self._settings.code_version or call.service.version,
            conversation=conversation,
        )

    def _next_turn(self, run: Run, first: Destination) -> Destination:
        return first._replace(
            anchor=run.first, capture_id=self._id(run.first), turn_index=None, input=None, input_hash=None
        )

    def _beside(self, run: Run, main: Destination, successor: str = "") -> Destination:
        """For a side call, or for the `successor` that a run without agent spans hands over to."""
        name = self._naming.agent(None, [successor], run.first)
        return self._next_turn(run, main)._replace(
            suite=self._naming.sub_suite(None, name, successor, main.suite),
            agent=name,
            conversation=None,
            parent_capture_id=main.capture_id,
        )

    def _id(self, anchor: Record) -> str:
        return capture_id(anchor, self._settings.forced_suite or self._settings.suite)

    def _drawn(self, conversation: Conversation | None, record: Record) -> bool:
        draw = record.draw or Draw.of_span(self._settings.sample_rate, record.trace_id, record.span_id)
        return draw.keeps(conversation)


def _gave_answer(run: Run, answer: str | None) -> bool:
    return answer is not None and str(run.last.output).strip() == answer.strip()


def _turns_of(agent: Agent, runs: list[Run]) -> list[Run]:
    """Of the agent's `runs`, in time order, those that are no side calls and took over from none."""
    candidates = [
        run
        for run in runs
        if (run.by_hand or run.first.within is None)
        and not (run.handed_over_by and run.handed_over_by.owner is agent)
    ]
    if len(candidates) > 1:
        return max(
            reversed(_dialogues(candidates)), key=lambda each: _dialogue_rank(each, agent.final_output)
        )[0]
    return candidates


def _dialogues(runs: list[Run]) -> list[tuple[list[Run], bool]]:
    """Runs that follow one another as turns, and whether the first merely comments on an earlier run."""
    dialogues: list[tuple[list[Run], bool]] = []
    for run in runs:
        earlier = [
            turns
            for turns, _ in dialogues[-_SIDE_CALLS:]
            if not (run.by_hand or turns[-1].by_hand) and _follows(run, turns[-1])
        ]
        same_agent = [turns for turns in earlier if _is_same_agent(run, turns[-1])]
        if same_agent:
            same_agent[-1].append(run)
        else:
            dialogues.append(([run], bool(earlier)))
    return dialogues


def _follows(run: Run, earlier: Run) -> bool:
    """Whether the run has the earlier one's first prompt, a reply, and then a new message from the user."""
    # An application may keep a turn's tool rounds in its history, or only the question and the answer.
    before, after = prompts.dialogue(earlier.first.input), prompts.dialogue(run.first.input)
    roles = [message["role"] for message in after[len(before) :]]
    return roles[:1] == ["assistant"] and roles[-1] == "user" and after[: len(before)] == before


def _is_same_agent(run: Run, earlier: Run) -> bool:
    """A title call may send the whole history too, but without the agent's tools or instructions."""
    if tool_use(run) or tool_use(earlier):
        return bool(tool_use(run) and tool_use(earlier))
    return prompts.instructions(run.first.input) == prompts.instructions(earlier.first.input)


def _dialogue_rank(dialogue: tuple[list[Run], bool], answer: str | None) -> tuple[int, ...]:
    turns, comments = dialogue
    longest = max(len(encode(run.first.input)) for run in turns)
    return max(map(tool_use, turns)), _gave_answer(turns[-1], answer), not comments, longest


def _take_outcome(run: Run, spans: list[Agent]) -> None:
    """An agent's failure or answer is that of its last turn. The innermost span that has one is believed."""
    run.end, run.abandoned, run.failure, answer = max(run.end, spans[0].end), False, None, None
    for span in spans:
        run.abandoned, run.failure = run.abandoned or span.abandoned, run.failure or span.failure
        run.flaws |= span.flaws
        answer = span.final_output if answer is None else answer
    # Replay can reproduce only what the model said, not what the application or another call made of it.
    run.final_output = answer if not run.rounds or _gave_answer(run, answer) else None


def _mark_missing_work(turns: list[Run], side: Run) -> None:
    """A round that could not be joined, or a call that could not be read, may have been the real work."""
    took_over = side.handed_over_by and side.handed_over_by.owner is side.owner
    for run in () if side.by_hand or side.first.within or took_over else turns:
        if side.lost and run.rounds and run.last.requested:
            run.mark_incomplete(reasons.ROUND_MISSING)
        elif side.first.input is None and (not tool_use(run) or run.last.requested):
            run.mark_incomplete(*side.first.flaws)


def _requesting_run(record: Record, asked: dict[str, list[tuple[int, ToolRequest, Run]]]) -> Run | None:
    if not isinstance(record, ToolRun):
        return None
    requests = asked.get(record.name, [])
    end = bisect_right(requests, record.start, key=itemgetter(0))
    earlier = requests[max(0, end - _REQUESTS) : end]
    best = max(
        reversed(earlier),
        key=lambda entry: (entry[1].call_id == record.call_id, results.fits(entry[1], record)),
        default=None,
    )
    return best[2] if best else None
