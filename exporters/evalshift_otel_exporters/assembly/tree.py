"""Where each record stands among the agents and tools above it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from evalshift_otel.model.attributes import SCOPE
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import Agent, ModelCall, Record, Role, ToolRun, is_run

IN_ORDER = attrgetter("start", "span_id")


class Position(NamedTuple):
    nearest: Record
    """The closest record above that says anything."""
    agent: Agent | None = None
    """The closest agent or flow above."""
    owner: Agent | None = None
    """The agent whose work this is: flows inside an agent do not count, unless a tool runs them."""
    tool: ToolRun | None = None
    """The owner's tool that this is inside."""
    conversation: Conversation | None = None


_TOP = Position(Record(redactors=(None,)))


class Tree:
    """`position` has the records that say anything, parents first. Each takes what it lacks from above."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.position: dict[Record, Position] = {}
        ids = set(map(attrgetter("span_id"), records))
        children: dict[int, list[Record]] = {}
        for record in records:
            children.setdefault(record.parent_id if record.parent_id in ids else -1, []).append(record)

        stack = [(-1, _TOP)]
        while stack:
            parent_id, position = stack.pop()
            above = position.nearest
            for record in children.pop(parent_id, ()):
                if type(record) is not Record and not record.withdrawn:
                    self.position[record] = position
                    record.within, record.origin = position.tool, record.origin or above.origin
                    record.redactors = above.redactors if record.redact is None else (record.redact,)
                if record.span_id in children:
                    stack.append((record.span_id, _inside(record, position)))

        self.root = next(iter(self.position), _TOP.nearest)
        self.is_marked = is_run(self.root)
        """Whether the user marked the tree as a run. Such a run is always a tree of its own."""
        self.calls: list[ModelCall] = []
        self.steps: list[Record] = []
        """Tools, retrievals and guardrails. Like the calls, they are in order of their start."""
        self.conversations: dict[Agent | None, Conversation] = {}
        """By agent, the first that one of its calls or steps names."""
        for record in sorted(self.position, key=IN_ORDER):
            if record.conversation and not isinstance(record, Agent):
                self.conversations.setdefault(self.position[record].owner, record.conversation)
            if isinstance(record, ModelCall):
                self.calls.append(record)
                record.conversation = self.position[record].conversation or record.conversation
            elif not isinstance(record, Agent):
                self.steps.append(record)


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
