"""Structured output: replies that are whole as they stand, unless the application rejects them."""

from __future__ import annotations

import re

from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message, ModelCall, Source, ToolRun
from evalshift_otel_exporters.assembly import framework_wording
from evalshift_otel_exporters.assembly.run import Round, Run

_FORMAT_SETTINGS = ("response_format", "response_schema", "response_mime_type")
_PLAIN_TEXT = (None, {"type": "text"}, "text/plain")

# How instructor, pydantic-ai and LangChain ask for another attempt.
_CORRECTIONS = (
    "recall the function",
    "correct your json",
    "fix the errors",
    "fix your mistakes",
    "failed the application's validation",
)
_INVALID = re.compile(r"validation error|structured (?:output|response)|recall the function", re.I)
_COMPLAINT = re.compile(r"error|valid|wrong|incorrect|reject|fail|missing|must|should|again|retry", re.I)
_ERROR = re.compile(r'\{\s*"error"\s*:')  # As pydantic-ai sends one where the format has no flag for it.
_OUTPUT_TOOL = "final_result"  # Its names for the tools that take an agent's answer begin so.
_JSON = re.compile(r'\s*(?:```json|\{\s*"|\[\s*[{"])')


def note_answer(call: ModelCall) -> None:
    """A call to the tool that a framework insists on is as good as forced, whatever the tool choice."""
    if call.requested and not call.forced:
        answering = framework_wording.answer_tools(call)
        call.forced = any(request.name in answering for request in call.requested)


def is_structured(call: ModelCall) -> bool:
    """Whether the reply is a tool call that the model had to make, or JSON, or should have been."""
    if call.requested:
        return call.forced
    has_format = any(call.config.get(setting) not in _PLAIN_TEXT for setting in _FORMAT_SETTINGS)
    return has_format or _JSON.match(str(call.output)) is not None


def is_correction(message: Message) -> bool:
    text = str(message["content"]).lower()
    return any(words in text for words in _CORRECTIONS)


def is_rejected(round_: Round, following: ModelCall) -> bool:
    """Whether a result that `following` sends asks for a structured reply or a call to be given again."""
    call, choice = round_.call, round_.call.config.get("tool_choice")
    names_tool = isinstance(choice, dict) and ("function" in choice or "name" in choice)
    forced_again = names_tool and following.config.get("tool_choice") == choice
    return _is_invalid_call(round_) or any(
        (tool.startswith(_OUTPUT_TOOL) and _is_error(result))
        or (call.forced and _is_error(result) and _INVALID.search(str(result["content"])))
        or (forced_again and (_is_error(result) or _COMPLAINT.search(str(result["content"]))))
        for tool, result in _results(round_)
    )


def _is_invalid_call(round_: Round) -> bool:
    call, requests = round_.call, round_.call.requested or []
    return any(framework_wording.refuses_arguments(r, call, requests[n]) for n, r in round_.echoed.items())


def mark_rejected(run: Run) -> None:
    """The later attempt is no reply to the prompt as replay sends it, so it cannot stand in.

    An error from the tool that a forced loop ends on is a rejection too. Any other tool has merely failed.
    """
    answering = _answering_tools(run)
    # A framework has a span for each tool that it runs, so its other results are remarks of its own.
    ran = {record.name for record in run.others if isinstance(record, ToolRun)}
    never_run = answering - ran if run.owner and run.owner.source is Source.FRAMEWORK else set()
    for round_ in run.rounds:
        results = _results(round_) if round_.call.forced else ()
        if round_.rejected or any(t in never_run or (t in answering and _is_error(r)) for t, r in results):
            round_.call.mark_incomplete(reasons.REPLY_REJECTED)
    if _is_unusable_text(run.last):
        run.last.mark_incomplete(reasons.REPLY_REJECTED)


def _is_unusable_text(call: ModelCall) -> bool:
    """Whether the request alone shows that the framework will not take these words for an answer."""
    if call.requested != [] or call.flaws or call.failure:
        return False
    return bool(framework_wording.answer_tools(call)) or framework_wording.lacks_field(call)


def _answering_tools(run: Run) -> set[str]:
    offered = run.last.tools.names if run.last.tools else ()
    if not run.last.forced or any(name.startswith(_OUTPUT_TOOL) for name in offered):
        return set()
    return {request.name for request in run.last.requested or ()}


def _results(round_: Round) -> list[tuple[str, Message]]:
    requests = round_.call.requested or []
    return [(requests[index].name, result) for index, result in round_.echoed.items()]


def _is_error(result: Message) -> bool:
    return bool(result.get("is_error") or _ERROR.match(str(result["content"])) or is_correction(result))
