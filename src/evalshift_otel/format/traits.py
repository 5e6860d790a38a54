"""What kind of run a capture holds, told from its events: for retention, `check` and `list` alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.format.envelope import Event

UNNAMED = "unnamed"
"""How the name begins that stands in for an agent's, in files that hold none."""


class RunPath(NamedTuple):
    """The way that a run took. Runs on one path test much the same."""

    agent: str
    tools: tuple[str, ...]
    """The names of those that it called, sorted."""
    tool_failed: bool


def own_field(event: Event, key: str) -> Json:
    """A field of `metadata.evalshift`, which other writers' files may lack."""
    fields = event.metadata.get("evalshift")
    return fields.get(key) if isinstance(fields, dict) else None


def agent_of(events: Sequence[Event]) -> str:
    """The agent's name. Where the file has none, the tools offered tell most agents apart."""
    if events and (name := own_field(events[0], "agent")):
        return str(name)
    offered = next((event.tools_offered for event in events if event.type == "model_call"), None)
    if not offered:
        return UNNAMED
    return f"{UNNAMED} ({min(offered)}{f' +{len(offered) - 1}' if len(offered) > 1 else ''})"


def run_path(events: Sequence[Event]) -> RunPath:
    tools: set[str] = set()
    failed = False
    for event in events:
        if event.type == "model_call":
            tools.update(request["name"] for request in event.requested_tool_calls or ())
        elif event.type == "tool_call":
            tools.add(event.name)
        elif event.type == "tool_result" and event.error:
            failed = True
    return RunPath(agent_of(events), tuple(sorted(tools)), failed)


def gives_case(events: Sequence[Event]) -> bool:
    """Whether the run is one that the CLI promotes: it has no error, and a model call with one toolset."""
    refs = [event.toolset_ref for event in events if event.type == "model_call"]
    has_toolset = bool(refs and refs[0]) and set(refs) <= {refs[0], None}
    return has_toolset and not any(event.type == "error" for event in events)


class Shortened(NamedTuple):
    rounds: int
    """How many the case has."""
    reason: Reason


def shortened(events: Sequence[Event]) -> Shortened | None:
    """Where and why the case ends, if that is before the run did."""
    marks = (own_field(event, "shortened") for event in events if event.type == "final_output")
    mark = next((mark for mark in marks if isinstance(mark, dict)), None)
    if mark is None:
        return None
    rounds, goes_on = 0, True
    for event in events:
        if event.type == "model_call" and goes_on:
            rounds, goes_on = rounds + 1, False
        elif event.type == "tool_result":  # Replay goes on for as long as it has results.
            goes_on = True
    return Shortened(rounds, Reason(str(mark.get("reason")), str(mark.get("text", ""))))


def is_imported(events: Sequence[Event]) -> bool:
    return bool(events and own_field(events[0], "imported"))
