"""Gives each run its suite, conversation, parent and id, from the agents above it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from evalshift_otel.format.paths import capture_id, derived_suite
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import Agent, Record, Role
from evalshift_otel.model.sampling import Draw
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.main_loop import weight
from evalshift_otel_exporters.assembly.run import Destination, Run
from evalshift_otel_exporters.assembly.tree import Tree

T = TypeVar("T")


def _first(values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)


class Destinations:
    """For one tree. `turns` has the main runs of each agent that made model calls itself."""

    def __init__(self, tree: Tree, turns: dict[Agent, list[Run]], settings: Settings) -> None:
        self._tree, self._turns, self._settings = tree, turns, settings
        self._named: dict[Agent | None, Conversation] = {}
        for record in tree.records:
            if record.conversation and not isinstance(record, Agent):
                self._named.setdefault(tree.position[record].owner, record.conversation)

        self.lines = {agent: self._line(agent) for agent in turns}
        """Each agent, and then the spans around it that only wrap."""
        teams: dict[Agent, list[Agent]] = {}
        for agent, line in self.lines.items():
            teams.setdefault(line[-1], []).append(agent)
        self.leads = {
            top: team[0] if len(team) == 1 else max(team, key=self._claim) for top, team in teams.items()
        }
        """By the outermost wrapper, the agent inside it that is the run."""
        self._places: dict[Agent, Destination] = {}
        for record in tree.position:  # Parents first, so that nothing recurses far.
            if isinstance(record, Agent) and record in turns:
                self.of_agent(record)

    def _line(self, agent: Agent) -> list[Agent]:
        line = [agent]
        while line[-1].role is not Role.RUN:
            above = self._tree.position[line[-1]].agent
            if above is None or above in self._turns:
                break
            line.append(above)
        return line

    def _claim(self, agent: Agent) -> tuple[bool, int, int]:
        turns = self._turns[agent]
        return not any(run.handed_over_by for run in turns), max(map(weight, turns), default=0), -agent.start

    def is_main(self, agent: Agent) -> bool:
        """Whether the agent stands for its wrappers: it is their lead, or the same agent run again."""
        return agent.name == self.leads[self.lines[agent][-1]].name

    def home(self, agent: Agent | None) -> Agent | None:
        """The agent whose capture holds what happened directly under `agent`."""
        while agent is not None and agent not in self._turns:
            if agent in self.leads:
                return self.leads[agent]
            agent = self._tree.position[agent].agent
        return agent

    def of_agent(self, agent: Agent) -> Destination:
        if agent not in self._places:
            line = self.lines[agent]
            lead = self.leads[line[-1]]
            if self.is_main(agent):
                above = self.home(self._tree.position[line[-1]].agent)
                parent = self.of_agent(above) if above and above is not agent else None
            else:
                line, parent = [agent], self.of_agent(lead)
            self._places[agent] = self._place(line, line[-1] if agent is lead else agent, parent)
        return self._places[agent]

    def _place(self, line: list[Agent], anchor: Agent, parent: Destination | None) -> Destination:
        agent, top = line[0], line[-1]
        conversation = _first([*(a.conversation for a in reversed(line)), *map(self._named.get, line)])
        if parent and top.role is not Role.RUN and conversation == self._tree.position[agent].conversation:
            conversation = None  # Emitters copy the outer run's id onto every span.
        if parent and conversation == parent.conversation and top.role is not Role.RUN:
            conversation = None

        if top.kept is not None:  # Some emitters name the conversation only after the draw.
            kept = top.kept and (conversation in (None, top.conversation) or self._drawn(conversation, top))
        else:
            kept = parent.kept if parent else self._drawn(conversation, top)
        given = _first(a.suite for a in line)
        names = [a.name for a in line]
        return Destination(
            anchor=anchor,
            capture_id=self._id(anchor),
            suite=self._sub_suite(given, agent.name, parent)
            if parent
            else self._top_suite(given, names, top),
            kept=kept,
            redact=_first(a.redact for a in line),
            code_version=self._code_version(_first(a.code_version or None for a in line), top),
            conversation=conversation,
            turn_index=top.turn_index if anchor is top else None,
            parent_capture_id=parent.capture_id if parent else top.parent_capture_id,
            input=top.input,
            input_hash=top.input_hash,
        )

    def of_loop(self, run: Run) -> Destination:
        """For a run with no agent span."""
        call = run.first
        conversation = self._tree.conversation_of(call)
        return Destination(
            anchor=call,
            capture_id=self._id(call),
            suite=self._top_suite(None, [], call),
            kept=self._drawn(conversation, call),
            redact=call.redact,
            code_version=self._code_version(None, call),
            conversation=conversation,
        )

    def next_turn(self, run: Run, first: Destination) -> Destination:
        return first._replace(
            anchor=run.first, capture_id=self._id(run.first), turn_index=None, input=None, input_hash=None
        )

    def beside(self, run: Run, main: Destination, name: str = "") -> Destination:
        """For a side call, or for the agent `name` that a run without agent spans hands over to."""
        return self.next_turn(run, main)._replace(
            suite=self._sub_suite(None, name, main), conversation=None, parent_capture_id=main.capture_id
        )

    def _id(self, anchor: Record) -> str:
        return capture_id(anchor, self._settings.forced_suite or self._settings.suite)

    def _drawn(self, conversation: Conversation | None, record: Record) -> bool:
        draw = record.draw or Draw.of_span(self._settings.sample_rate, record.trace_id, record.span_id)
        return draw.keeps(conversation)

    def _top_suite(self, given: str | None, names: list[str], record: Record) -> str:
        derived = (derived_suite(name) or None for name in (*names, record.service.name))
        return self._settings.forced_suite or given or self._settings.suite or _first(derived) or "default"

    def _sub_suite(self, given: str | None, name: str, parent: Destination) -> str:
        own = given or derived_suite(name)
        return (self._settings.forced_suite or own) if own else f"{parent.suite.removesuffix('_side')}_side"

    def _code_version(self, given: str | None, record: Record) -> str:
        return given or self._settings.code_version or record.service.version
