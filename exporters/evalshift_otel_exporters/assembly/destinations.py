"""Gives each run its suite, conversation, parent and id, from the agents above it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from evalshift_otel.format.paths import capture_id
from evalshift_otel.model.conversations import Conversation, Draw
from evalshift_otel.model.records import Agent, Record, Role
from evalshift_otel_exporters.assembly.main_loop import tool_use
from evalshift_otel_exporters.assembly.naming import Naming
from evalshift_otel_exporters.assembly.run import Destination, Run
from evalshift_otel_exporters.assembly.tree import Tree

T = TypeVar("T")


def _first(values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)


class Destinations:
    """For one tree. `turns` has the main runs of each agent that made model calls itself."""

    def __init__(self, tree: Tree, turns: dict[Agent, list[Run]], naming: Naming) -> None:
        self._tree, self._turns, self._naming, self._settings = tree, turns, naming, naming.settings
        self._conversations: dict[Agent | None, Conversation] = {}
        """By agent, the first that one of its steps names."""
        for record in tree.records:
            if record.conversation and not isinstance(record, Agent):
                self._conversations.setdefault(tree.position[record].owner, record.conversation)

        self._with_wrappers = {agent: self._and_wrappers(agent) for agent in turns}
        wrapped: dict[Agent, list[Agent]] = {}
        for agent, spans in self._with_wrappers.items():
            wrapped.setdefault(spans[-1], []).append(agent)
        self._main_agents = {
            wrapper: agents[0] if len(agents) == 1 else max(agents, key=self._rank)
            for wrapper, agents in wrapped.items()
        }
        """By the outermost wrapper, the agent inside it that is the run."""
        self._decided: dict[Agent, Destination] = {}
        for record in tree.position:  # Parents first, so that nothing recurses far.
            if isinstance(record, Agent) and record in turns:
                self.of_agent(record)

    def _and_wrappers(self, agent: Agent) -> list[Agent]:
        """The agent, and then the spans around it that only wrap."""
        spans = [agent]
        while spans[-1].role is not Role.RUN:
            above = self._tree.position[spans[-1]].agent
            if above is None or above in self._turns:
                break
            spans.append(above)
        return spans

    def _rank(self, agent: Agent) -> tuple[bool, int, int]:
        turns = self._turns[agent]
        return not any(run.handed_over_by for run in turns), max(map(tool_use, turns)), -agent.start

    def _main_agent(self, agent: Agent) -> Agent:
        return self._main_agents[self._with_wrappers[agent][-1]]

    def _is_main(self, agent: Agent) -> bool:
        """Whether it is the main agent inside its wrappers, or that agent run again."""
        return agent.name == self._main_agent(agent).name

    def spans_of(self, agent: Agent) -> list[Agent]:
        """The agent, and then the wrappers that it stands for."""
        return self._with_wrappers[agent] if self._is_main(agent) else [agent]

    def holder(self, agent: Agent | None) -> Agent | None:
        """The agent whose capture holds what happened directly under `agent`."""
        while agent is not None and agent not in self._turns:
            if agent in self._main_agents:
                return self._main_agents[agent]
            agent = self._tree.position[agent].agent
        return agent

    def of_agent(self, agent: Agent) -> Destination:
        if agent not in self._decided:
            spans, main = self.spans_of(agent), self._main_agent(agent)
            above = self.holder(self._tree.position[spans[-1]].agent) if self._is_main(agent) else main
            parent = self.of_agent(above) if above and above is not agent else None
            self._decided[agent] = self._decide(spans, spans[-1] if agent is main else agent, parent)
        return self._decided[agent]

    def _decide(self, spans: list[Agent], anchor: Agent, parent: Destination | None) -> Destination:
        agent, top = spans[0], spans[-1]
        named = [*(span.conversation for span in reversed(spans)), *map(self._conversations.get, spans)]
        conversation = _first(named)
        copied = (self._tree.position[agent].conversation, parent and parent.conversation)
        if parent and top.role is not Role.RUN and conversation in copied:
            conversation = None  # Emitters copy the outer run's id onto every span.

        if top.kept is not None:  # Some emitters name the conversation only after the draw.
            kept = top.kept and (conversation in (None, top.conversation) or self._drawn(conversation, top))
        else:
            kept = parent.kept if parent else self._drawn(conversation, top)

        given, names = _first(span.suite for span in spans), [span.name for span in spans]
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
            code_version=self._code_version(_first(span.code_version or None for span in spans), top),
            conversation=conversation,
            turn_index=top.turn_index if anchor is top else None,
            parent_capture_id=parent.capture_id if parent else top.parent_capture_id,
            input=top.input,
            input_hash=top.input_hash,
        )

    def of_loop(self, run: Run) -> Destination:
        """For a run with no agent span."""
        call = run.first
        conversation, name = self._tree.conversation_of(call), self._naming.agent(None, [], call)
        return Destination(
            anchor=call,
            capture_id=self._id(call),
            suite=self._naming.suite(None, name, [call.service.name]),
            agent=name,
            kept=self._drawn(conversation, call),
            code_version=self._code_version(None, call),
            conversation=conversation,
        )

    def next_turn(self, run: Run, first: Destination) -> Destination:
        return first._replace(
            anchor=run.first, capture_id=self._id(run.first), turn_index=None, input=None, input_hash=None
        )

    def beside(self, run: Run, main: Destination, successor: str = "") -> Destination:
        """For a side call, or for the `successor` that a run without agent spans hands over to."""
        name = self._naming.agent(None, [successor], run.first)
        return self.next_turn(run, main)._replace(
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

    def _code_version(self, given: str | None, record: Record) -> str:
        return given or self._settings.code_version or record.service.version
