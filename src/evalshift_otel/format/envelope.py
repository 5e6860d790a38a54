"""A capture and its events. Fields are in the order in which they are written."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise
from typing import Literal, TypeAlias

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel.format import repeats
from evalshift_otel.model.toolsets import Toolset

SCHEMA_VERSION = "2.1.0"
INCOMPLETE = "IncompleteCapture"
"""The `category` of the error event that keeps an incomplete run from becoming a case."""


@dataclass(kw_only=True)
class _Event:
    type: str
    sequence_index: int
    timestamp: datetime
    metadata: dict[str, Json] = field(default_factory=dict)


@dataclass(kw_only=True)
class ModelCallEvent(_Event):
    type: Literal["model_call"] = "model_call"
    model_id: str
    input: Json = None
    output: Json = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    latency_ms: int = 0
    toolset_ref: str | None = None
    tools_offered: list[str] | None = None
    requested_tool_calls: list[dict[str, Json]] | None = None


@dataclass(kw_only=True)
class ToolCallEvent(_Event):
    type: Literal["tool_call"] = "tool_call"
    name: str
    arguments: dict[str, Json] = field(default_factory=dict)
    call_id: str | None = None
    parent_call_id: str | None = None


@dataclass(kw_only=True)
class ToolResultEvent(_Event):
    type: Literal["tool_result"] = "tool_result"
    name: str
    call_id: str | None = None
    result: Json = None
    error: str | None = None


@dataclass(kw_only=True)
class RetrievalEvent(_Event):
    type: Literal["retrieval"] = "retrieval"
    source: str
    query: str = ""
    documents: list[dict[str, Json]] = field(default_factory=list)


@dataclass(kw_only=True)
class GuardrailEvent(_Event):
    type: Literal["guardrail"] = "guardrail"
    name: str
    verdict: str
    reason: str | None = None


@dataclass(kw_only=True)
class FinalOutputEvent(_Event):
    type: Literal["final_output"] = "final_output"
    text: str = ""


@dataclass(kw_only=True)
class ErrorEvent(_Event):
    type: Literal["error"] = "error"
    message: str
    category: str | None = None


Event: TypeAlias = (
    ModelCallEvent
    | ToolCallEvent
    | ToolResultEvent
    | RetrievalEvent
    | GuardrailEvent
    | FinalOutputEvent
    | ErrorEvent
)


@dataclass(kw_only=True)
class AgentTrace:
    run_id: str
    prompt_id: str
    example_id: str
    role: str = "source"
    events: list[Event] = field(default_factory=list)


@dataclass(kw_only=True)
class CaptureEnvelope:
    """One run. The last five fields are for sinks, and are not in the file."""

    schema_version: str = SCHEMA_VERSION
    capture_id: str
    suite: str
    input_hash: str = ""
    code_version: str = ""
    created_at: datetime
    trace: AgentTrace
    conversation_id: str | None = None
    turn_index: int | None = None
    parent_capture_id: str | None = None

    toolsets: tuple[Toolset, ...] = field(default=(), compare=False)
    """The toolsets that the events refer to. Store each before the capture."""
    conversation_folder: str | None = field(default=None, compare=False)
    """`conv_<16 hex>`, or None for a standalone run."""
    provisional: bool = field(default=False, compare=False)
    """The run is complete as it stands, but may go on or be retried. A revision then follows."""
    revision: int = field(default=0, compare=False)
    """Above 0, this takes the place of any capture with the same `suite` and `capture_id`."""
    spool_entries: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Shared by a capture's revisions. Each `ObjectStoreSink` notes here which upload must come first."""

    def to_json(self) -> bytes:
        """The capture file's content."""
        fields = dict(vars(self))
        del fields["toolsets"], fields["conversation_folder"], fields["provisional"], fields["revision"]
        del fields["spool_entries"]
        fields["trace"] = _without_repeats(self.trace)
        return encode(fields)


def _without_repeats(trace: AgentTrace) -> AgentTrace:
    calls = [(place, event) for place, event in enumerate(trace.events) if isinstance(event, ModelCallEvent)]
    counts = repeats.repeated_messages([call.input for _, call in calls])
    if not any(counts):
        return trace
    events = list(trace.events)
    for ((_, before), (place, call)), count in zip(pairwise(calls), counts[1:], strict=True):
        if count:
            marker = {"sequence_index": before.sequence_index, "messages": count}
            ours = {**call.metadata.get("evalshift", {}), repeats.MARKER: marker}
            events[place] = replace(
                call, input=call.input[count:], metadata={**call.metadata, "evalshift": ours}
            )
    return replace(trace, events=events)
