"""Structured output: replies that are whole as they stand, unless the application rejects them."""

from __future__ import annotations

import re

from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message, ModelCall
from evalshift_otel_exporters.assembly.run import Round, Run

_FORMAT_SETTINGS = ("response_format", "response_schema", "response_mime_type")
_PLAIN_TEXT = (None, {"type": "text"}, "text/plain")

# How instructor, pydantic-ai and LangChain ask for another attempt.
_CORRECTIONS = ("recall the function", "correct your json", "fix the errors", "fix your mistakes")
_COMPLAINT = re.compile(r"error|valid|wrong|incorrect|reject|fail|missing|must|should|again|retry", re.I)
_ERROR = re.compile(r'\{\s*"error"\s*:')  # As pydantic-ai sends one where the format has no flag for it.
_OUTPUT_TOOL = "final_result"  # Its names for the tools that take an agent's answer begin so.
_JSON = re.compile(r'\s*(?:```json|\{\s*"|\[\s*[{"])')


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
    """Whether a result that `following` sends asks for a structured reply to be given again."""
    call, choice = round_.call, round_.call.config.get("tool_choice")
    names_tool = isinstance(choice, dict) and ("function" in choice or "name" in choice)
    forced_again = names_tool and following.config.get("tool_choice") == choice
    called_next = {request.name for request in following.requested or ()}
    for index, result in round_.echoed.items():
        tool, text = (call.requested or [])[index].name, str(result["content"])
        is_output = tool.startswith(_OUTPUT_TOOL)
        if (call.forced or is_output) and (
            is_correction(result)
            or ((result.get("is_error") or _ERROR.match(text)) and (is_output or tool in called_next))
            or (forced_again and _COMPLAINT.search(text))
        ):
            return True
    return False


def end_before_rejected(run: Run) -> None:
    """The later attempt is no reply to the prompt as replay sends it, so it cannot stand in."""
    number = next((n for n, round_ in enumerate(run.rounds) if round_.rejected), None)
    if number == 0:
        run.mark_incomplete(reasons.REPLY_REJECTED)
    elif number:
        cut = run.rounds[number].call.start
        run.rounds, run.others = run.rounds[:number], [record for record in run.others if record.start < cut]
        run.shortened = reasons.REPLY_REJECTED
