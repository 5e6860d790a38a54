"""What a span says, in the one shape that recording, client hooks and dialects all produce.

Content in a record is plain JSON, and not yet masked.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from evalshift_otel._internal.jsonio import Json, footprint
from evalshift_otel.model import reasons
from evalshift_otel.model.attributes import CHAT, SERVICE_NAME, SERVICE_VERSION
from evalshift_otel.model.prompts import equal_start, is_identical

if TYPE_CHECKING:
    from collections.abc import Mapping

    from typing_extensions import NotRequired

    from evalshift_otel._internal.outcomes import Reason
    from evalshift_otel.model.conversations import Conversation, Draw
    from evalshift_otel.model.toolsets import Toolset
    from evalshift_otel.settings.arguments import Redactor, Redactors

_RECORD_BYTES = 1500  # With its span, and its place in a run.

ABSENT: Any = object()
"""Stands for a value that was not recorded, where None is a value."""


class HistoryCall(TypedDict):
    id: str
    name: str
    arguments: dict[str, Json]


class Message(TypedDict):
    """A message as the CLI reads it. `content` is a list only when it holds more than text."""

    role: str
    content: str | list[dict[str, Json]]
    tool_calls: NotRequired[list[HistoryCall]]
    tool_call_id: NotRequired[str]
    is_error: NotRequired[bool]


class ToolRequest(NamedTuple):
    name: str
    arguments: dict[str, Json]
    call_id: str | None


class Failure(NamedTuple):
    category: str
    message: str


class Service(NamedTuple):
    name: str = ""
    version: str = ""
    language: str = ""

    @classmethod
    def of(cls, resource: Mapping[str, object]) -> Service:
        keys = SERVICE_NAME, SERVICE_VERSION, "telemetry.sdk.language"
        return cls(*(str(resource.get(key, "")) for key in keys))


class Source(IntEnum):
    """Who saw it. When two saw one model call, the higher is believed."""

    HAND = 0
    THIRD_PARTY = 1
    FRAMEWORK = 2
    HOOK = 3


class Role(Enum):
    RUN = "run"
    """The user marked it as a run: it is a capture, whatever it holds."""
    AGENT = "agent"
    """An agent of some framework."""
    FLOW = "flow"
    """A chain or workflow: part of the agent around it or, with none, an agent itself."""


class HeldHistory(NamedTuple):
    """The request uses history that the provider keeps, under response ids."""

    previous_id: str | None
    instructions: int = 0
    """How many leading messages apply to this request alone."""
    keeps_setup: bool = False
    """Whether the system prompt and the tools carry over too."""


@dataclass(slots=True, kw_only=True, eq=False)
class MayBeIncomplete:
    """A record or a run, with all the reasons found so far for which it cannot become a case."""

    flaws: frozenset[Reason] = frozenset()
    redactors: Redactors = ()
    """All that any of its content was recorded under. Each of them must mask it. Assembly sets them."""

    def mask_by(self, redactors: Redactors) -> None:
        for redactor in redactors:
            if redactor not in self.redactors:  # No set will do: a callable object need not be hashable.
                self.redactors += (redactor,)

    def mark_incomplete(self, *flaws: Reason) -> None:
        self.flaws = self.flaws.union(flaws)

    @property
    def incomplete_reason(self) -> Reason | None:
        """The one flaw that users are told of."""
        return min(self.flaws, key=reasons.RANKS.__getitem__) if self.flaws else None


@dataclass(slots=True, kw_only=True, eq=False)
class Record(MayBeIncomplete):
    """A span. One of this class itself says nothing but where it hangs. Times are epoch nanoseconds."""

    trace_id: int = 0
    span_id: int = 0
    parent_id: int = 0
    start: int = 0
    end: int = 0
    source: Source = Source.HAND
    emitter: str = ""
    service: Service = Service()  # noqa: RUF009
    origin: str = ""
    """Where it was made: in these functions of the application, or else under a span of this name."""
    conversation: Conversation | None = None
    draw: Draw | None = None
    kept: bool | None = None
    """The sampling decision, if the start of the span told enough: a lone call may continue any loop."""
    withdrawn: bool = False
    """The request turned out to be no model call of its own, so it is left out of its run."""
    redact: bool | Redactor | None = None
    failure: Failure | None = None
    size: int = 0
    """The bytes of memory that it holds, once it has been weighed."""
    within: ToolRun | None = None
    """The tool of the same run that this happened in. Assembly sets it."""

    def weigh(self) -> None:
        self.size = _RECORD_BYTES + footprint(contents_of(self))


@dataclass(slots=True, kw_only=True, eq=False)
class Agent(Record):
    role: Role = Role.AGENT
    name: str = ""
    suite: str | None = None
    code_version: str = ""
    input: Json = None
    input_hash: str | None = None
    turn_index: int | None = None
    parent_capture_id: str | None = None
    tools: Toolset | None = None
    """For its model calls whose own tools are not known."""
    tools_given: bool = False
    final_output: str | None = None
    resumable: bool = True
    """Whether a tool request that it ends on may be answered under a later span."""
    spans: int = 0
    """On the root of one of our runs: how many spans it had, itself included, so that a loss shows."""
    abandoned: bool = False
    """It was a generator, and was closed before its end."""


def is_run(record: Record) -> bool:
    return isinstance(record, Agent) and record.role is Role.RUN


@dataclass(slots=True, kw_only=True, eq=False)
class ModelCall(Record):
    model: str = ""
    deployment: str = ""
    """The name that the request used, where that is the user's own and `model` comes from the reply."""
    provider: str = ""
    server: str = ""
    """The host that was called, with any unusual port. The gate replays today's model there."""
    operation: str = CHAT
    input: Json = None
    """A list of `Message`, or None if it cannot be read. By hand: whatever was given."""
    output: Json = ""
    requested: list[ToolRequest] | None = None
    tools: Toolset | None = None
    """None means not known, which is not the same as no tools."""
    tools_inferred: bool = False
    config: dict[str, Json] = field(default_factory=dict)
    unknown_fields: tuple[str, ...] = ()
    """The names of the request's fields that we cannot class as harmless, replayed or ignored by replay."""
    forced: bool = False
    """The model had to call a tool, as for structured output, or called the one that takes its answer."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    latency_ms: int | None = None
    response_id: str | None = None
    finish_reasons: tuple[str, ...] = ()
    """In the provider's own words."""
    held: HeldHistory | None = None
    shared: int = 0
    """How many of the prompt's first messages are an earlier call's own objects, and weigh on that one."""

    def share_prompt(self, earlier: ModelCall) -> None:
        """Hold each message that both prompts have in the same place only once, and weigh the rest."""
        mine, theirs = self.input, earlier.input
        if type(mine) is not list or type(theirs) is not list:
            self.weigh()
            return
        self.shared = equal_start(mine, theirs)
        self.input, own = theirs[: self.shared], []
        # A changed system prompt or a cleared result leaves most of the messages after it as they were.
        for index, message in enumerate(mine[self.shared :], self.shared):
            if index < len(theirs) and is_identical(message, theirs[index]):
                self.input.append(theirs[index])
            else:
                self.input.append(message)
                own.append(message)
        self.size = _RECORD_BYTES + footprint(
            [own if part is self.input else part for part in contents_of(self)]
        )


@dataclass(slots=True, kw_only=True, eq=False)
class ToolRun(Record):
    name: str
    call_id: str | None = None
    arguments: dict[str, Json] | None = None
    result: Json = ABSENT
    result_unread: bool = False
    """The result is or holds a placeholder, so it is not what the model was sent."""


@dataclass(slots=True, kw_only=True, eq=False)
class Retrieval(Record):
    name: str
    query: str = ""
    documents: list[dict[str, Json]] = field(default_factory=list)


@dataclass(slots=True, kw_only=True, eq=False)
class Guardrail(Record):
    name: str
    verdict: str
    """`pass`, `fail`, `warn` or `skipped`."""
    reason: str | None = None


def contents_of(record: Record) -> list[Json]:
    found: list[Json] = [record.failure and record.failure.message]
    if isinstance(record, ModelCall):
        found += record.input, record.output, record.config
        found += [request.arguments for request in record.requested or ()]
    elif isinstance(record, ToolRun):
        found += record.arguments, record.result
    elif isinstance(record, Agent):
        found += record.input, record.final_output
    elif isinstance(record, Retrieval):
        found += record.query, *record.documents
    elif isinstance(record, Guardrail):
        found.append(record.reason)
    return found
