"""The first call's prompt, which is the only one that replay reads."""

from __future__ import annotations

from collections import deque
from itertools import count
from operator import itemgetter

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.content import pieces
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message
from evalshift_otel_exporters.assembly.run import Run

_INSTRUCTING = ("system", "developer")
_ROLES = ("system", "user", "assistant", "tool")
_ID_LENGTH = 40  # OpenAI takes none longer, and Anthropic none that repeats.
_SERVER_ID = "srvtoolu_"  # Anthropic would be told that its own server had run the tool.


def flaw(run: Run) -> Reason | None:
    """What replay would leave out of a run that was observed."""
    prompt = run.first.input
    roles = [role for role in map(itemgetter("role"), prompt) if role != "system"]
    if not all(map(_ROLES.__contains__, roles)):
        return reasons.UNREADABLE
    if "user" not in roles or (roles[-1] != "user" and not _follows_a_bare_hand_off(run)):
        return reasons.NO_QUESTION
    return None if is_text(prompt) else reasons.NON_TEXT


def is_messages(prompt: Json) -> bool:
    return type(prompt) is list and set(map(type, prompt)) == {dict}


def is_text(messages: list[Message]) -> bool:
    return set(map(type, map(itemgetter("content"), messages))) <= {str}


def _follows_a_bare_hand_off(run: Run) -> bool:
    """Replay drops the hand-off, which takes nothing from this agent if it only named it."""
    before = run.handed_over_by
    if before is None:
        return False
    asked = [message["tool_calls"] for message in run.first.input if message.get("tool_calls")]
    values = [value for calls in asked[-1:] for call in calls for value in call["arguments"].values()]
    return all(value in (None, "", before.hands_over_to) for value in values)


def with_late_instructions_kept(prompt: Json) -> Json:
    """Replay drops a system message that is not at the start, so each is quoted in a user message."""
    if not is_messages(prompt):
        return prompt
    roles = [message.get("role") for message in prompt]
    start = next((n for n, role in enumerate(roles) if role not in _INSTRUCTING), len(roles))
    if not any(map(roles[start:].__contains__, _INSTRUCTING)) or "user" not in roles:
        return prompt

    late = [n for n in range(start, len(roles)) if roles[n] in _INSTRUCTING]
    question = len(roles) - 1 - roles[::-1].index("user")
    kept = list(prompt)
    try:
        for n in late:
            quoted = f"<system>\n{_text(prompt[n])}\n</system>"
            if n < question:
                kept[n] = {"role": "user", "content": quoted}
            else:  # Replay takes the last user message for the question, and drops what follows it.
                kept[question] = {"role": "user", "content": f"{_text(kept[question])}\n\n{quoted}"}
                kept[n] = None
    except MALFORMED:  # It holds more than text, and the CLI refuses it as it is.
        return prompt
    return [message for message in kept if message is not None]


def with_portable_ids(prompt: list[Message]) -> list[Message]:
    """Replay sends the history's call ids as they are. If some provider would not take them, number them."""
    ids = [call["id"] for message in prompt for call in message.get("tool_calls", ())]
    if len(set(ids)) == len(ids) and not any(len(id) > _ID_LENGTH or id.startswith(_SERVER_ID) for id in ids):
        return prompt
    numbers, renamed = count(1), []
    waiting: dict[str, deque[str]] = {}
    for original in prompt:
        message = original.copy()
        if "tool_calls" in message:
            waiting.clear()
            message["tool_calls"] = [call.copy() for call in message["tool_calls"]]
            for call in message["tool_calls"]:
                waiting.setdefault(call["id"], deque()).append(number := f"call_{next(numbers)}")
                call["id"] = number
        elif answered := waiting.get(message.get("tool_call_id", "")):
            message["tool_call_id"] = answered.popleft()
        renamed.append(message)
    return renamed


def _text(message: Json) -> str:
    content: Json = pieces(message.get("content"))
    return "\n".join(content)
