"""A run as assembly builds it: one capture to be."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import (
    Agent,
    Failure,
    MayBeIncomplete,
    Message,
    ModelCall,
    Record,
    ToolRequest,
    ToolRun,
)
from evalshift_otel.model.toolsets import Toolset


class Destination(NamedTuple):
    """What a capture is filed under."""

    anchor: Record
    """The span that the capture's id comes from."""
    capture_id: str = ""
    suite: str = ""
    agent: str = ""
    """The name of the agent, given or derived. It is the same in every process."""
    marked: bool = False
    """Whether it comes from a run that the user marked."""
    kept: bool = True
    code_version: str = ""
    conversation: Conversation | None = None
    turn_index: int | None = None
    parent_capture_id: str | None = None
    input: Json = None
    input_hash: str | None = None


UNDECIDED = Destination(Record())


@dataclass(slots=True, eq=False)
class Round:
    """A model call, and the tools that it asked for."""

    call: ModelCall
    prompt: list[Message] | None = None
    """The call's input as messages, or None if the record does not show them."""
    echoed: dict[int, Message] = field(default_factory=dict)
    """By the request's position, its result as the next call sent it to the model."""

    # The conclusion fills in these two.
    asked: list[ToolRequest] = field(default_factory=list)
    tools: list[ToolRun] = field(default_factory=list)


@dataclass(slots=True, eq=False, kw_only=True)
class Run(MayBeIncomplete):
    rounds: list[Round] = field(default_factory=list)
    others: list[Record] = field(default_factory=list)
    """Retrievals, guardrails, and tools that are in no round."""
    unasked: list[ToolRun] = field(default_factory=list)
    """Tools that the application ran of its own accord, and that the CLI would expect of the model."""
    by_hand: bool = False
    owner: Agent | None = None
    destination: Destination = UNDECIDED
    end: int = 0

    handed_over_by: Run | None = None
    hands_over_to: str | None = None
    """The name of the agent that took over from this one."""

    final_output: str | None = None
    abandoned: bool = False
    failure: Failure | None = None
    lost: Reason | None = None
    """Why it is not written."""

    provisional: bool = False
    """It is a copy of a run that is complete as it stands, and may yet go on."""
    unfinished: bool = False
    """The provisional copy waits for a tool's result, so it is only an early copy."""
    withdrawn: bool = False
    """The run with this id turned out to give no case. This replaces its capture, if there is one."""

    @property
    def first(self) -> ModelCall:
        return self.rounds[0].call

    @property
    def last(self) -> ModelCall:
        return self.rounds[-1].call

    def toolsets(self) -> tuple[Toolset, ...]:
        return tuple({r.call.tools.ref: r.call.tools for r in self.rounds if r.call.tools}.values())
