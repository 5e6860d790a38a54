"""The case that one capture would give, judged by itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic_core import from_json, to_json

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.catches import catches_of
from evalshift_otel.cli.promotion.expected import Expected
from evalshift_otel.cli.promotion.files import CaptureFile, FoundFile, capture_of, read_json
from evalshift_otel.cli.promotion.findings import Finding
from evalshift_otel.cli.promotion.prompts import CaseMessage, CasePrompt, PromptKey, prompt_of
from evalshift_otel.cli.promotion.toolset_files import ToolsetFile
from evalshift_otel.format import envelope as fmt
from evalshift_otel.format import traits
from evalshift_otel.format.paths import toolset_path
from evalshift_otel.model import reasons
from evalshift_otel.model.toolsets import NO_TOOLS
from evalshift_otel.settings.checks import RESERVED_SUITE

_QUESTION_CHARACTERS = 200


@dataclass(slots=True)
class PredictedCase:
    """What is kept of a capture for judging it beside the others. It is far smaller than the file."""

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
    """What it adds to the history of such later turns."""
    question: str = ""
    """Its beginning."""
    path: traits.RunPath | None = None
    tools_offered: tuple[str, ...] = ()
    tools_expected: frozenset[str] = frozenset()
    has_results: bool = False
    unwritable: bool = False
    lacks_turns: bool = False
    promoted_before: bool = False
    refusal: Finding | None = None
    catches: list[Finding] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return [self.refusal] if self.refusal else self.catches


def predict_case(file: FoundFile, toolset_file: Callable[[str], ToolsetFile]) -> PredictedCase:
    """Raises `BadFile` if the CLI cannot read the file."""
    fields, writable = read_json(file.path)
    capture = capture_of(fields)
    events = capture.trace.events
    calls = [event for event in events if event.type == "model_call"]
    prompt, expected = prompt_of(calls[0].input if calls else None), Expected.of(events, calls)
    ref = calls[0].toolset_ref if calls else None
    fault, offered = ToolsetFile() if ref is None else toolset_file(ref)
    toolset_fault = Finding(fault, toolset_path(ref or "")) if fault else None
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
        path=traits.run_path(events),
        tools_offered=offered,
        tools_expected=frozenset(call.name for call in expected.calls),
    )
    if events and capture.suite == RESERVED_SUITE:
        case.refusal = Finding(findings.STOPS_SYNC, f'the suite name "{RESERVED_SUITE}" is reserved')
    elif toolset_fault and fault is not findings.TOOLSET_DAMAGED:
        case.refusal = toolset_fault
    else:
        case.refusal = _refusal(capture, calls, prompt, expected)
    if case.refusal:
        return case

    case.key = PromptKey(prompt.history or []).asking(prompt.inputs)
    case.has_results = bool(expected.results)
    config = calls[0].metadata.get("generation_config")
    stored = [prompt.inputs, prompt.history, expected, config if isinstance(config, dict) else None]
    case.unwritable = not (writable or _is_writable(stored))
    if capture.conversation_id is not None:
        case.exchange = _exchange(prompt, expected.answer)
    case.catches = [*catches_of(events, calls, prompt, expected), *filter(None, [toolset_fault])]
    return case


def _refusal(
    capture: CaptureFile, calls: list[fmt.ModelCallEvent], prompt: CasePrompt, expected: Expected
) -> Finding | None:
    """Of several grounds, the one that says most: an error often explains a missing toolset."""
    error = next((event for event in capture.trace.events if event.type == "error"), None)
    if error and error.category == fmt.INCOMPLETE:
        name = traits.own_field(error, "reason")
        return Finding(Reason(str(name or error.category), error.message))
    if error:
        return Finding(findings.RUN_FAILED, error.category or "")
    if not calls:
        return Finding(reasons.NO_MODEL_CALL)
    if calls[0].toolset_ref is None:
        return Finding(reasons.TOOLS_UNKNOWN)
    if any(call.toolset_ref not in (None, calls[0].toolset_ref) for call in calls):
        return Finding(reasons.TOOLS_CHANGED)
    if prompt.non_text is not None:
        return Finding(reasons.NON_TEXT, prompt.non_text[:40])
    if expected.rounds and calls[0].toolset_ref == NO_TOOLS.ref:
        return Finding(findings.TOOLS_NOT_OFFERED)
    return Finding(findings.NEGATIVE_TURN) if (capture.turn_index or 0) < 0 else None


def _exchange(prompt: CasePrompt, answer: str | None) -> list[CaseMessage]:
    system = [message for message in (prompt.history or [])[:1] if message.role == "system"]
    asked = CaseMessage("user", prompt.question)
    return [*system, asked] if answer is None else [*system, asked, CaseMessage("assistant", answer)]


def _is_writable(content: Json) -> bool:
    """The CLI stores a case with pydantic, which refuses lone surrogates and deep nesting."""
    try:
        from_json(to_json(content))
    except ValueError:
        return False
    return True
