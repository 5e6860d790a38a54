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


def is_structured(call: ModelCall) -> bool:
    """Whether the reply is a tool call that the model had to make, or text in a format that it was given."""
    if call.requested:
        return call.forced
    return any(call.config.get(setting) not in _PLAIN_TEXT for setting in _FORMAT_SETTINGS)


def is_correction(message: Message) -> bool:
    text = str(message["content"]).lower()
    return any(words in text for words in _CORRECTIONS)


def is_rejected(round_: Round, following: ModelCall) -> bool:
    """Whether the results that `following` sends for a forced call ask for it to be made again."""
    call, results = round_.call, round_.echoed.values()
    choice = call.config.get("tool_choice")
    names_tool = isinstance(choice, dict) and ("function" in choice or "name" in choice)
    asks_again = names_tool and following.config.get("tool_choice") == choice
    return call.forced and any(
        is_correction(result)
        or (asks_again and (result.get("is_error") or _COMPLAINT.search(str(result["content"]))))
        for result in results
    )


def end_before_rejected(run: Run) -> None:
    """The later attempt is no reply to the prompt as replay sends it, so it cannot stand in."""
    number = next((n for n, round_ in enumerate(run.rounds) if round_.rejected), None)
    if number == 0:
        run.mark_incomplete(reasons.REPLY_REJECTED)
    elif number:
        cut = run.rounds[number].call.start
        run.rounds, run.others = run.rounds[:number], [record for record in run.others if record.start < cut]
        run.shortened = reasons.REPLY_REJECTED
