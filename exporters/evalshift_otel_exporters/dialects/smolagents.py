"""What smolagents sends. OpenInference records the arguments of its models, before they are converted."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages.transcript import Turn

SCOPE = "openinference.instrumentation.smolagents"

_ROLES = {"tool-call": "assistant", "tool-response": "user"}
_FINISH_REASON = re.compile(r"(?:finish_reason=|'stopReason': )'(\w+)'")


def turns(given: Iterable[Turn]) -> Iterator[Turn]:
    """Tool calls and their results go as plain text, and neighbours of one role as one message."""
    for role, group in groupby(given, key=lambda turn: _ROLES.get(turn.role) or turn.role):
        yield Turn(role, [piece for turn in group for piece in turn.said])


def settings(arguments: Json) -> Json:
    """Those that a model adds to its own."""
    return {
        "stop": arguments.get("stop_sequences"),
        "response_format": arguments.get("response_format"),
        "tool_choice": "required" if arguments.get("tools_to_call_from") else None,
    }


def finish_reason(message: Json) -> str | None:
    """It is only in the provider's reply, as Python prints that."""
    found = _FINISH_REASON.search(str(message.get("raw")))
    return found[1] if found else None
