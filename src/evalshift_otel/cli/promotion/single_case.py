"""The case that one capture would give, judged by itself."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, takewhile

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.files import FoundFile, ToolsetFile, read_capture
from evalshift_otel.cli.promotion.findings import BadFile, ErrorReason, Finding
from evalshift_otel.cli.promotion.prompts import CaseCall, CaseMessage, CasePrompt, PromptKey
from evalshift_otel.format import envelope as fmt
from evalshift_otel.format import traits
from evalshift_otel.messages.generation import REPLAYED
from evalshift_otel.model import reasons
from evalshift_otel.settings.arguments import RESERVED_SUITE

_QUESTION_CHARACTERS = 200
_MARKER = re.compile(rb"\[REDACTED(_[A-Z0-9_]+)?\]")


class CaseContent:
    """What the CLI takes from a capture's events: the prompt, the expected calls and the answer."""

    def __init__(self, events: list[fmt.Event]) -> None:
        self.events, self.prompt = events, CasePrompt(events)
        self.calls = [event for event in events if event.type == "model_call"]
        # It expects the tool calls that were requested, if every model call lists them, else those run.
        self.by_request = all(call.requested_tool_calls is not None for call in self.calls)
        rounds: list[tuple[list[CaseCall], list[fmt.ToolResultEvent]]] = [([], [])]
        for event in events:
            if event.type == "model_call":
                requests = (event.requested_tool_calls or ()) if self.by_request else ()
                asked = [CaseCall(r.get("call_id"), r["name"], r.get("arguments", {})) for r in requests]
                rounds.append((asked, []))
            elif event.type == "tool_call" and not self.by_request:
                rounds[-1][0].append(CaseCall(event.call_id, event.name, event.arguments))
            elif event.type == "tool_result":
                rounds[-1][1].append(event)
        self.rounds = [asked for asked, _ in rounds if asked]
        self.results = list(takewhile(bool, (_results_for(asked, got) for asked, got in rounds if asked)))
        """Each round's results in the order of its calls, up to the first round that lacks one."""
        texts = [event.text for event in events if event.type == "final_output"]
        texts = texts or [call.output for call in self.calls if call.output and isinstance(call.output, str)]
        self.answer = texts[-1] if texts else None

    def holds(self, message: CaseMessage) -> bool:
        """A list of messages that is recorded after the call has grown by what the case holds anyway."""
        if message.role == "assistant":
            return not message.text or any(message.text == call.output for call in self.calls)
        return message.role == "tool" and bool(self.rounds)


def _results_for(calls: list[CaseCall], results: list[fmt.ToolResultEvent]) -> list[Json]:
    """A call's result is found by id, and then by name. If one is missing, the round has none."""
    unused = dict(enumerate(results))
    places: dict[str | None, int] = {r.call_id: n for n, r in reversed(unused.items())}
    places.pop(None, None)
    found = [unused.pop(places.pop(call.id, -1), None) for call in calls]
    by_name: dict[str, list[fmt.ToolResultEvent]] = {}
    for result in reversed(unused.values()):
        by_name.setdefault(result.name, []).append(result)
    try:
        in_order = [result or by_name[call.name].pop() for call, result in zip(calls, found, strict=True)]
    except LookupError:
        return []
    return [(result.result, result.error) for result in in_order]


@dataclass(slots=True)
class PredictedCase:
    """What is kept of a capture, or of a case promoted before, for judging it beside the others."""

    file: FoundFile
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
    """What the capture adds to the history of such later turns."""
    question: str = ""
    """The beginning of the question."""
    path: traits.RunPath | None = None
    tools_offered: tuple[str, ...] = ()
    tools_expected: frozenset[str] = frozenset()
    has_results: bool = False
    lacks_turns: bool = False
    promoted_before: bool = False
    reviewed: bool = False
    refusal: Finding | None = None
    catches: list[Finding] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return [self.refusal] if self.refusal else self.catches


def predict_case(file: FoundFile, toolset_file: Callable[[str], ToolsetFile]) -> PredictedCase:
    if not file.seen:
        return PredictedCase(file, file.suite_folder, refusal=Finding(findings.MISPLACED))
    try:
        capture = read_capture(file.path)
    except BadFile as bad:
        is_stray = findings.UNREADABLE in bad.args and not os.path.basename(file.path).startswith("cap_")
        refusal = Finding(findings.NOT_A_CAPTURE) if is_stray else Finding(*bad.args)
        return PredictedCase(file, file.suite_folder, refusal=refusal)
    content = CaseContent(capture.trace.events)
    events, calls, prompt = content.events, content.calls, content.prompt
    ref = calls[0].toolset_ref if calls else None
    fault, offered = ToolsetFile() if ref is None else toolset_file(ref)
    case = PredictedCase(
        file,
        capture.suite,
        capture.capture_id,
        capture.conversation_id,
        capture.turn_index,
        capture.created_at,
        empty=not events,
        model=calls[0].model_id if calls else "",
        inputs=prompt.inputs if prompt.history is None else None,
        question=prompt.question[:_QUESTION_CHARACTERS] if prompt.inputs else "",
        path=traits.run_path(events, offered),
        tools_offered=tuple(tool["name"] for tool in offered),
        tools_expected=frozenset(call.name for round_ in content.rounds for call in round_),
    )
    if events and capture.suite == RESERVED_SUITE:
        case.refusal = Finding(findings.STOPS_SYNC, f'the suite name "{RESERVED_SUITE}" is reserved')
    elif fault and fault.reason is not findings.TOOLSET_DAMAGED:
        case.refusal = fault
    elif reason := fmt.refusal(events):
        kinds = (event.category or "" for event in events if event.type == "error")
        reason = ErrorReason(*reason) if reason.name == reasons.TOOLS_UNKNOWN.name else reason
        case.refusal = Finding(reason, next(kinds) if reason is reasons.RUN_FAILED else "")
    # Our own captures say why they give no case. Another writer's may have one of these two faults.
    elif prompt.non_text:
        case.refusal = Finding(reasons.NON_TEXT, prompt.non_text[0][:40])
    elif (capture.turn_index or 0) < 0:
        case.refusal = Finding(findings.NEGATIVE_TURN)
    if case.refusal:
        return case

    case.key = PromptKey(prompt.history or []).asking(prompt.inputs)
    case.has_results = bool(content.results)
    if capture.conversation_id is not None:
        system = [message for message in (prompt.history or [])[:1] if message.role == "system"]
        answer = [] if content.answer is None else [CaseMessage("assistant", content.answer)]
        case.exchange = [*system, CaseMessage("user", prompt.question), *answer]
    case.catches = [*_catches(content), *filter(None, [fault])]
    return case


def _catches(content: CaseContent) -> Iterator[Finding]:
    """What there is to know about a capture that does give a case."""
    events, calls, prompt = content.events, content.calls, content.prompt
    # A case may end on a tool request. It is cut off only if something comes after that.
    unreplayed = len(content.rounds) - len(content.results)
    last = next(event for event in reversed(events) if event.type in ("model_call", "tool_call"))
    ends_on_tool = last is not calls[-1] or bool(calls[-1].requested_tool_calls)
    if unreplayed > 1 or (unreplayed and content.answer and not ends_on_tool):
        yield Finding(findings.RESULT_MISSING)
    elif content.results and not unreplayed and ends_on_tool:
        yield Finding(findings.ENDS_ON_TOOL)
    if prompt.inputs in ({}, {"input": ""}):
        yield Finding(findings.EMPTY_QUESTION)
    elif "input" not in prompt.inputs:
        yield Finding(findings.OWN_VARIABLES)
    if not all(map(content.holds, prompt.dropped)):
        yield Finding(findings.PROMPT_CUT)
    if traits.own_field(calls[0], "toolset_inferred"):
        yield Finding(findings.TOOLSET_INFERRED)
    if early := traits.shortened(events):
        reason = Reason(early.reason.name, f"The case ends before the run did. {early.reason.text}")
        yield Finding(reason, f"ends at round {early.rounds}")

    arguments = ((call, *item) for call in chain(*content.rounds) for item in call.arguments.items())
    marked = {f"{call.name}.{name}" for call, name, value in arguments if _MARKER.search(encode(value))}
    settings = {name for call in calls for name in _names(call.metadata.get("generation_config"))}
    unknown = {name for call in calls for name in _names(traits.own_field(call, "unknown_fields"))}
    for reason, names in (
        (findings.MARKER_EXPECTED, marked),
        (findings.SETTINGS_IGNORED, settings.difference(REPLAYED)),
        (findings.UNKNOWN_FIELDS, unknown),
    ):
        if names:
            yield Finding(reason, ", ".join(sorted(names)))


def _names(listed: Json) -> list[str]:
    return list(map(str, listed)) if isinstance(listed, (dict, list)) else []
