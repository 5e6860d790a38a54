"""Where each record stands among the agents and tools above it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from evalshift_otel.model.attributes import SCOPE
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.protocols import Redactors, union
from evalshift_otel.model.records import Agent, ModelCall, Record, Role, ToolRun, is_run

IN_ORDER = attrgetter("start", "span_id")


class Position(NamedTuple):
    nearest: Record | None = None
    """The closest record above that says anything."""
    agent: Agent | None = None
    """The closest agent or flow above."""
    owner: Agent | None = None
    """The agent whose work this is: flows inside an agent do not count, unless a tool runs them."""
    tool: ToolRun | None = None
    """The owner's tool that this is inside."""
    conversation: Conversation | None = None


class Tree:
    """`position` has the records that say anything, parents first. The lists are in order of their start."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.position: dict[Record, Position] = {}
        self.redactors: dict[Record, Redactors] = {}
        """For each record, those that its content was recorded under."""
        ids = set(map(attrgetter("span_id"), records))
        children: dict[int, list[Record]] = {}
        for record in records:
            children.setdefault(record.parent_id if record.parent_id in ids else -1, []).append(record)

        stack = [(-1, Position())]
        while stack:
            parent_id, position = stack.pop()
            for record in children.pop(parent_id, ()):
                if type(record) is not Record and not record.withdrawn:
                    self.position[record] = position
                    record.within = position.tool
                    record.origin = record.origin or (position.nearest.origin if position.nearest else "")
                    above = position.nearest if record.redact is None else None
                    self.redactors[record] = self.redactors[above] if above else (record.redact,)
                if record.span_id in children:
                    stack.append((record.span_id, _inside(record, position)))

        self.root = next(iter(self.position), None) or Record()
        self.is_marked = is_run(self.root)
        """Whether the user marked the tree as a run. Such a run is always a tree of its own."""
        self.calls: list[ModelCall] = []
        self.steps: list[Record] = []
        """Tools, retrievals and guardrails."""
        for record in sorted(self.position, key=IN_ORDER):
            if isinstance(record, ModelCall):
                self.calls.append(record)
            elif not isinstance(record, Agent):
                self.steps.append(record)

    def mask_by(self, record: Record, redactors: Redactors) -> None:
        self.redactors[record] = union(self.redactors[record], redactors)

    def conversation_of(self, record: Record) -> Conversation | None:
        return self.position[record].conversation or record.conversation


def _inside(record: Record, around: Position) -> Position:
    _, agent, owner, tool, conversation = around
    conversation = conversation or record.conversation
    if type(record) is Record or record.withdrawn:
        return around._replace(conversation=conversation)
    if isinstance(record, Agent):
        agent = record
        if record.role is not Role.FLOW or owner is None or tool is not None:
            owner, tool = record, None
    elif isinstance(record, ToolRun):
        tool = record
    return Position(record, agent, owner, tool, conversation)


def own_spans_missing(records: Iterable[Record]) -> bool:
    """Whether fewer of our own spans are here than their roots say that there were."""
    balance = 0
    for record in records:
        if record.emitter.startswith(SCOPE):
            balance += (record.spans if isinstance(record, Agent) else 0) - 1
    return balance > 0
