"""The first call's prompt, which is the only one that replay reads."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.content import pieces
from evalshift_otel.model import reasons
from evalshift_otel_exporters.assembly.run import Run

_INSTRUCTING = ("system", "developer")
_ROLES = ("system", "user", "assistant", "tool")


def flaw(run: Run) -> Reason | None:
    """What replay would leave out of a run that was observed."""
    prompt = run.first.input
    roles = [message["role"] for message in prompt if message["role"] != "system"]
    if any(role not in _ROLES for role in roles):
        return reasons.UNREADABLE
    # Dropping a hand-off takes nothing from the agent that took over.
    if "user" not in roles or (roles[-1] != "user" and not run.handed_over_by):
        return reasons.NO_QUESTION
    echoed = [message for round_ in run.rounds for message in round_.echoed.values()]
    return reasons.NON_TEXT if any(type(m["content"]) is not str for m in (*prompt, *echoed)) else None


def with_late_instructions_kept(prompt: Json) -> Json:
    """Replay drops a system message that is not at the start, so each is quoted in a user message."""
    if not (isinstance(prompt, list) and all(isinstance(message, dict) for message in prompt)):
        return prompt
    roles = [message.get("role") for message in prompt]
    start = next((n for n, role in enumerate(roles) if role not in _INSTRUCTING), len(roles))
    late = [n for n in range(start, len(roles)) if roles[n] in _INSTRUCTING]
    if not late or "user" not in roles:
        return prompt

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


def _text(message: Json) -> str:
    content: Json = pieces(message.get("content"))
    return "\n".join(content)
