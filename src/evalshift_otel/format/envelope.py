"""A capture and its events. Fields are in the order in which they are written."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate
from typing import Literal, TypeAlias

from evalshift_otel._internal import limits
from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.model import reasons
from evalshift_otel.model.prompts import equal_start
from evalshift_otel.model.toolsets import NO_TOOLS, Toolset

SCHEMA_VERSION = "2.1.0"
INCOMPLETE = "IncompleteCapture"
"""The `category` of the error event that keeps an incomplete run from becoming a case."""
REPEATS = "input_repeats"
"""In `metadata.evalshift`: the prompt repeats that many `messages` of the call at `sequence_index`."""
REPEATED_BYTES = 256 * 1024
"""How much repetition a file holds before calls leave it out."""
NOT_IN_FILE = ("toolsets", "conversation_folder", "provisional", "revision", "spool_entries", "marks")
_REST_CUT = "The rest of the run would make the file too large, and is left out. The case is not affected."
_LAST_EVENT_BYTES = 400  # Room for the event that says so.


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
    """One run. The fields in `NOT_IN_FILE` are for sinks."""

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
    later_events: list[Event] = field(default_factory=list)
    """The rest of the run, which is no part of its case. The file has this key only if there is a rest."""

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
    marks: str = field(default="", compare=False)
    """The run's path as hashes, once a sink has worked that out."""

    def to_json(self) -> bytes:
        """The capture file's content. Later events that would make the file too large are left out."""
        events, count = _without_repeats(self.trace.events + self.later_events), len(self.trace.events)
        fields = {**vars(self), "trace": {**vars(self.trace), "events": events[:count]}}
        for name in (*NOT_IN_FILE, "later_events"):
            del fields[name]
        rest = events[count:]
        data = encode({**fields, "later_events": rest} if rest else fields)
        if len(data) <= limits.BYTES_PER_RUN or not rest:
            return data
        room = limits.BYTES_PER_RUN - len(encode(fields)) - _LAST_EVENT_BYTES
        kept = bisect(list(accumulate(len(encode(event)) + 1 for event in rest)), room)
        index, time = rest[kept].sequence_index, rest[kept].timestamp
        last = ErrorEvent(sequence_index=index, timestamp=time, message=_REST_CUT, category=INCOMPLETE)
        return encode({**fields, "later_events": [*rest[:kept], last]} if room >= 0 else fields)


def refusal(events: Sequence[Event]) -> Reason | None:
    """Why a capture gives no case, or None if it gives one. The counts, retention and `check` ask here."""
    refs, requests, ran = [], [], False
    for event in events:
        if event.type == "error" and event.category == INCOMPLETE:
            ours = event.metadata.get("evalshift")
            return Reason(str((isinstance(ours, dict) and ours.get("reason")) or INCOMPLETE), event.message)
        if event.type == "error":
            return reasons.RUN_FAILED
        if event.type == "model_call":
            refs.append(event.toolset_ref)
            requests.append(event.requested_tool_calls)
        ran = ran or event.type == "tool_call"
    if not refs or refs[0] is None:
        return reasons.TOOLS_UNKNOWN if refs else reasons.NO_MODEL_CALL
    if not {refs[0], None}.issuperset(refs):
        return reasons.TOOLS_CHANGED
    expects_tools = ran if None in requests else any(requests)
    return reasons.TOOLS_NOT_OFFERED if expects_tools and refs[0] == NO_TOOLS.ref else None


def _without_repeats(events: list[Event]) -> list[Event]:
    """Each prompt of a loop repeats the one before. In a long loop's file, a call has only what it adds."""
    stored, repeated, before = list(events), 0, None
    for place, call in enumerate(events):
        if call.type != "model_call":
            continue
        if before and isinstance(before.input, list) and isinstance(call.input, list):
            own = int(before.input[:1] != call.input[:1])  # The instructions may hold a nonce.
            shared = equal_start(before.input[own:], call.input[own:])
            if repeated <= REPEATED_BYTES:
                repeated += len(encode(call.input[own : own + shared]))
            if shared and repeated > REPEATED_BYTES:
                marker = {"sequence_index": before.sequence_index, "messages": shared}
                marker |= {"after": own} if own else {}
                ours = {**call.metadata.get("evalshift", {}), REPEATS: marker}
                metadata = {**call.metadata, "evalshift": ours}
                stored[place] = replace(
                    call, input=call.input[:own] + call.input[own + shared :], metadata=metadata
                )
        before = call
    return stored
