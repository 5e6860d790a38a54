"""What there is to know about a capture that does give a case."""

from __future__ import annotations

import re
from collections.abc import Iterator

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.expected import Expected
from evalshift_otel.cli.promotion.findings import Finding
from evalshift_otel.cli.promotion.prompts import CaseMessage, CasePrompt
from evalshift_otel.format import envelope as fmt
from evalshift_otel.format import traits
from evalshift_otel.messages.generation import REPLAYED

_MARKER = re.compile(rb"\[REDACTED(_[A-Z0-9_]+)?\]")


def catches_of(
    events: list[fmt.Event], calls: list[fmt.ModelCallEvent], prompt: CasePrompt, expected: Expected
) -> Iterator[Finding]:
    # A case may end on a tool request. It is cut off only if something comes after that.
    unreplayed = len(expected.rounds) - len(expected.results)
    if unreplayed > 1 or (unreplayed and expected.answer):
        yield Finding(findings.RESULT_MISSING)
    if prompt.inputs in ({}, {"input": ""}):
        yield Finding(findings.EMPTY_QUESTION)
    elif "input" not in prompt.inputs:
        yield Finding(findings.OWN_VARIABLES)
    if not all(_is_of_the_run(message, calls, expected) for message in prompt.dropped):
        yield Finding(findings.PROMPT_CUT)
    if traits.own_field(calls[0], "toolset_inferred"):
        yield Finding(findings.TOOLSET_INFERRED)
    if early := traits.shortened(events):
        reason = Reason(early.reason.name, f"The case ends before the run did. {early.reason.text}")
        yield Finding(reason, f"ends at round {early.rounds}")

    marked = {
        f"{call.name}.{name}"
        for call in expected.calls
        for name, value in call.arguments.items()
        if _MARKER.search(encode(value))
    }
    settings = {name for call in calls for name in _names(call.metadata.get("generation_config"))}
    unknown = {name for call in calls for name in _names(traits.own_field(call, "unknown_fields"))}
    for reason, names in (
        (findings.MARKER_EXPECTED, marked),
        (findings.SETTINGS_IGNORED, settings.difference(REPLAYED)),
        (findings.UNKNOWN_FIELDS, unknown),
    ):
        if names:
            yield Finding(reason, ", ".join(sorted(names)))


def _is_of_the_run(message: CaseMessage, calls: list[fmt.ModelCallEvent], expected: Expected) -> bool:
    """A list of messages that is recorded after the call has grown by what the case holds anyway."""
    if message.role == "assistant":
        return not message.text or any(message.text == call.output for call in calls)
    return message.role == "tool" and bool(expected.rounds)


def _names(listed: Json) -> list[str]:
    return list(map(str, listed)) if isinstance(listed, (dict, list)) else []
