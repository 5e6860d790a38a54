"""The case that one capture would give, judged by itself."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic_core import from_json, to_json

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.files import Capture, File, capture_of, read_json
from evalshift_otel.cli.promotion.prompts import Call, CaseMessage, Key, Prompt, prompt_of
from evalshift_otel.format import envelope as fmt
from evalshift_otel.format.paths import toolset_path
from evalshift_otel.model import reasons
from evalshift_otel.model.toolsets import NO_TOOLS
from evalshift_otel.settings.checks import RESERVED_SUITE

# What the CLI sends on replay. It does not follow from what we record, and files may be another writer's.
_REPLAYED = {
    "temperature",
    "response_format",
    "response_mime_type",
    "response_schema",
    "tool_choice",
    "parallel_tool_calls",
    "tool_config",
}


class Finding(NamedTuple):
    reason: Reason
    detail: str = ""


@dataclass(slots=True)
class PredictedCase:
    """What is kept of a capture for judging it beside the others. It is far smaller than the file."""

    file: File
    suite: str
    capture_id: str | None = None
    """None for a file that cannot be read."""
    conversation_id: str | None = None
    turn_index: int | None = None
    created_at: str = ""
    empty: bool = True
    model: str = ""
    key: bytes = b""
    """Equal for cases that replay the same prompt."""
    inputs: dict[str, Json] | None = None
    """Kept only if the capture has no history of its own, so that the key depends on earlier turns."""
    exchange: list[CaseMessage] = field(default_factory=list)
    """What it adds to the history of such later turns."""
    has_results: bool = False
    unwritable: bool = False
    lacks_turns: bool = False
    promoted_before: bool = False
    refusal: Finding | None = None
    notes: list[Finding] = field(default_factory=list)


class _Round(NamedTuple):
    calls: list[Call]
    results: list[fmt.ToolResultEvent]


def draft_of(file: File, sidecar_fault: Callable[[str], Reason | None]) -> PredictedCase:
    """Raises `BadFile` if the CLI cannot read the file."""
    fields, writable = read_json(file.path)
    capture = capture_of(fields)
    events = capture.trace.events
    calls = [event for event in events if event.type == "model_call"]
    draft = PredictedCase(
        file,
        capture.suite,
        capture.capture_id,
        capture.conversation_id,
        capture.turn_index,
        capture.created_at,
        empty=not events,
        model=calls[0].model_id if calls else "",
    )
    prompt, rounds = prompt_of(calls[0].input if calls else None), _tool_rounds(events, calls)
    ref = calls[0].toolset_ref if calls else None
    fault = None if ref is None else sidecar_fault(ref)
    sidecar = Finding(fault, toolset_path(ref or "")) if fault else None
    draft.inputs = prompt.inputs if prompt.history is None else None
    if events and capture.suite == RESERVED_SUITE:
        draft.refusal = Finding(findings.STOPS_SYNC, f'the suite name "{RESERVED_SUITE}" is reserved')
    elif sidecar and fault is not findings.TOOLSET_DAMAGED:
        draft.refusal = sidecar
    else:
        draft.refusal = _refusal(capture, calls, prompt, rounds)
    if draft.refusal:
        return draft

    answer, results = _answer(events, calls), _replayed_results(rounds)
    config = calls[0].metadata.get("generation_config")
    config = config if isinstance(config, dict) else {}
    draft.key = Key(prompt.history or []).asking(prompt.inputs)
    draft.has_results = bool(results)
    draft.unwritable = not (
        writable or _is_writable([prompt, answer, [r.calls for r in rounds], results, config])
    )
    if capture.conversation_id is not None:
        draft.exchange = _exchange(prompt, answer)

    ours = calls[0].metadata.get("evalshift")
    noted = (
        (findings.RESULT_MISSING, len(results) < len(rounds)),
        (findings.EMPTY_QUESTION, prompt.inputs in ({}, {"input": ""})),
        (findings.PROMPT_CUT, prompt.cut),
        (findings.TOOLSET_INFERRED, isinstance(ours, dict) and ours.get("toolset_inferred")),
    )
    draft.notes = [Finding(reason) for reason, applies in noted if applies]
    if ignored := config.keys() - _REPLAYED:
        draft.notes.append(Finding(findings.SETTINGS_IGNORED, ", ".join(sorted(ignored))))
    if sidecar:
        draft.notes.append(sidecar)
    return draft


def _refusal(
    capture: Capture, calls: list[fmt.ModelCallEvent], prompt: Prompt, rounds: list[_Round]
) -> Finding | None:
    """Of several grounds, the one that says most: an error often explains a missing toolset."""
    error = next((event for event in capture.trace.events if event.type == "error"), None)
    if error and error.category == fmt.INCOMPLETE:
        ours = error.metadata.get("evalshift")
        name = ours.get("reason") if isinstance(ours, dict) else None
        return Finding(Reason(str(name or error.category), error.message))
    if error:
        return Finding(findings.RUN_FAILED, error.category or "")
    if not calls:
        return Finding(reasons.NO_MODEL_CALL)
    if calls[0].toolset_ref is None:
        return Finding(reasons.TOOLS_UNKNOWN)
    if any(call.toolset_ref not in (None, calls[0].toolset_ref) for call in calls):
        return Finding(reasons.TOOLS_CHANGED)
    if prompt.foreign is not None:
        return Finding(reasons.NON_TEXT, prompt.foreign[:40])
    if rounds and calls[0].toolset_ref == NO_TOOLS.ref:
        return Finding(findings.TOOLS_NOT_OFFERED)
    return Finding(findings.NEGATIVE_TURN) if (capture.turn_index or 0) < 0 else None


def _tool_rounds(events: list[fmt.Event], calls: list[fmt.ModelCallEvent]) -> list[_Round]:
    """The calls that the case expects: those requested, if every model call lists them, else those run."""
    by_request = all(call.requested_tool_calls is not None for call in calls)
    rounds = [_Round([], [])]
    for event in events:
        if event.type == "model_call":
            requests = (event.requested_tool_calls or ()) if by_request else ()
            rounds.append(
                _Round([Call(r.get("call_id"), r["name"], r.get("arguments", {})) for r in requests], [])
            )
        elif event.type == "tool_call" and not by_request:
            rounds[-1].calls.append(Call(event.call_id, event.name, event.arguments))
        elif event.type == "tool_result":
            rounds[-1].results.append(event)
    return [round_ for round_ in rounds if round_.calls]


def _replayed_results(rounds: list[_Round]) -> list[list[Json]]:
    """The results of each round, up to the first that lacks one. They are found by id, then by name."""
    replayed: list[list[Json]] = []
    for calls, results in rounds:
        places = {r.call_id: n for n, r in reversed(list(enumerate(results))) if r.call_id is not None}
        by_id = [places.pop(call.id, None) if call.id is not None else None for call in calls]
        taken = {place for place in by_id if place is not None}
        wanted = Counter(call.name for call, place in zip(calls, by_id, strict=True) if place is None)
        for place, result in enumerate(results):
            if place not in taken and wanted[result.name]:
                wanted[result.name] -= 1
                taken.add(place)
        if len(taken) < len(calls):
            break
        replayed.append([(results[place].result, results[place].error) for place in taken])
    return replayed


def _answer(events: list[fmt.Event], calls: list[fmt.ModelCallEvent]) -> str | None:
    texts = [event.text for event in events if event.type == "final_output"]
    texts = texts or [call.output for call in calls if call.output and isinstance(call.output, str)]
    return texts[-1] if texts else None


def _exchange(prompt: Prompt, answer: str | None) -> list[CaseMessage]:
    system = [message for message in (prompt.history or [])[:1] if message.role == "system"]
    question = prompt.inputs.get("input")
    asked = CaseMessage("user", question if isinstance(question, str) else json.dumps(prompt.inputs))
    return [*system, asked] if answer is None else [*system, asked, CaseMessage("assistant", answer)]


def _is_writable(content: Json) -> bool:
    """The CLI stores a case with pydantic, which refuses lone surrogates and deep nesting."""
    try:
        from_json(to_json(content))
    except ValueError:
        return False
    return True
