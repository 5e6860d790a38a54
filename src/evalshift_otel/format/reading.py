"""Reads captures of any schema version, which are upgraded one version at a time."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from typing import Any, TypeVar, get_args

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel.format import envelope as fmt
from evalshift_otel.model.conversations import FOLDER, Conversation


class MigrationError(Exception):
    """A capture cannot be read at the schema version asked for."""


class UnreadableCaptureError(MigrationError):
    """It is not UTF-8, not JSON, or not shaped like a capture."""


class MissingSchemaVersionError(MigrationError):
    """It has no `schema_version`, and no `default_version` was given."""


class InvalidSchemaVersionError(MigrationError):
    """A version is not of the form MAJOR.MINOR.PATCH."""


class UnsupportedSchemaVersionError(MigrationError):
    """It has a newer major version."""


class NoMigrationPathError(MigrationError):
    """No chain of registered steps leads from its version to the target."""


class UnknownEventTypeError(MigrationError):
    """It holds an event of a type that this version does not know."""


T = TypeVar("T")
Capture = dict[str, Json]

_EVENT_TYPES: dict[str, type[fmt.Event]] = {kind.type: kind for kind in get_args(fmt.Event)}
_steps: dict[tuple[int, ...], tuple[str, Callable[[Capture], Capture]]] = {}
"""By version, the next version and the function that upgrades to it."""


def parse_version(version: object) -> tuple[int, ...]:
    if not (isinstance(version, str) and re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){2}", version)):
        raise InvalidSchemaVersionError(f"schema version {version!r:.40} is not MAJOR.MINOR.PATCH")
    return tuple(map(int, version.split(".")))


def register_migration(
    from_version: str, to_version: str, apply: Callable[[Capture], Capture], *, description: str = ""
) -> None:
    """Add the step that upgrades captures of `from_version`. `apply` returns a new dict."""
    source = parse_version(from_version)
    if parse_version(to_version) <= source:
        raise ValueError(f"a migration must go forward, not from {from_version} to {to_version}")
    if source in _steps:
        raise ValueError(f"there is already a migration from {from_version}")
    _steps[source] = to_version, apply


def _add_to_model_calls(names: list[str], capture: Capture) -> Capture:
    for event in capture["trace"]["events"]:
        if event.get("type") == "model_call":
            event.update({name: event.get(name) for name in names})
    return capture


_CONVERSATION = ("conversation_id", "turn_index", "parent_capture_id")
register_migration("1.0.0", "1.1.0", lambda old: old | {name: old.get(name) for name in _CONVERSATION})
register_migration("1.1.0", "2.0.0", partial(_add_to_model_calls, ["toolset_ref", "tools_offered"]))
register_migration("2.0.0", "2.1.0", partial(_add_to_model_calls, ["requested_tool_calls"]))


def load_capture(
    raw: str | bytes, *, target: str | None = None, default_version: str | None = None
) -> Capture:
    """Parse a capture file's content, and upgrade it to `target` (by default, the current schema).

    `default_version` is assumed when the file names none. Every error is a `MigrationError`.
    Prompts are whole, and those of a long loop share their message objects.
    """
    try:
        capture: Capture = parse(raw.removeprefix("\ufeff") if isinstance(raw, str) else raw)
    except ValueError as error:
        raise UnreadableCaptureError(f"the capture is not UTF-8 JSON: {error}") from None
    if not isinstance(capture, dict):
        raise UnreadableCaptureError("the capture is not a JSON object")
    if capture.get("schema_version") is None:
        if default_version is None:
            raise MissingSchemaVersionError("the capture has no schema_version; pass default_version=")
        capture["schema_version"] = default_version
    version, target = capture["schema_version"], target or fmt.SCHEMA_VERSION
    found, wanted = parse_version(version), parse_version(target)
    if found[0] > wanted[0]:
        raise UnsupportedSchemaVersionError(f"upgrade evalshift-otel to read schema {version} as {target}")
    trace = capture.get("trace")
    events = trace.get("events") if isinstance(trace, dict) else None
    later = capture.get("later_events", [])
    if not (isinstance(events, list) and isinstance(later, list) and {*map(type, events + later)} <= {dict}):
        raise UnreadableCaptureError("the capture has no trace with a list of events")
    _restore_prompts(events + later)
    if found > wanted:
        warn_once(f"Reading a capture of schema {version} as {target}; unknown fields are dropped.")
        for part in events, later:
            part[:] = [_known(kind, e) if (kind := _EVENT_TYPES.get(str(e.get("type")))) else e for e in part]
        return {**_known(fmt.CaptureEnvelope, capture), "trace": _known(fmt.AgentTrace, capture["trace"])}
    while found < wanted:
        if found not in _steps or parse_version(_steps[found][0]) > wanted:
            raise NoMigrationPathError(f"no migration leads from {version} to {target}")
        version, apply = _steps[found]
        capture, found = {**apply(capture), "schema_version": version}, parse_version(version)
    return capture


def load_envelope(
    raw: str | bytes, *, target: str | None = None, default_version: str | None = None
) -> fmt.CaptureEnvelope:
    """As `load_capture`, but typed: `.suite`, `.trace.events[0].type`."""
    capture = load_capture(raw, target=target, default_version=default_version)
    trace = _build(fmt.AgentTrace, capture["trace"], events=list(map(_event, capture["trace"]["events"])))
    folder = capture.get("conversation_id")
    # An id that was masked away has its folder's name in its place.
    if folder is not None and not FOLDER.fullmatch(str(folder)):
        folder = Conversation.named(str(folder)).folder
    capture["later_events"] = list(map(_event, capture.get("later_events", ())))
    return _build(fmt.CaptureEnvelope, capture, trace=trace, conversation_folder=folder)


def _restore_prompts(events: list[Capture]) -> None:
    """Give each model call its whole prompt, in place. The prompts share their messages."""
    prompts: dict[int, Json] = {}
    for event in events:
        match event:
            case {"type": "model_call", "metadata": {"evalshift": dict(ours)}} if fmt.REPEATS in ours:
                event["input"] = _whole(ours.pop(fmt.REPEATS), event.get("input"), prompts)
        if event.get("type") == "model_call" and isinstance(index := event.get("sequence_index"), int):
            prompts[index] = event.get("input")


def _whole(marker: Json, added: Json, prompts: dict[int, Json]) -> list[Json]:
    match marker:
        case {"sequence_index": int(index), "messages": int(count)} if type(count) is int:
            before, own = prompts.get(index), int(marker.get("after") == 1)
            if isinstance(before, list) and isinstance(added, list) and 0 < count <= len(before) - own:
                return added[:own] + before[own : own + count] + added[own:]
    raise UnreadableCaptureError(f"a model call's {fmt.REPEATS} names no part of an earlier call's prompt")


def _event(event: Capture) -> fmt.Event:
    if kind := _EVENT_TYPES.get(str(event.get("type"))):
        return _build(kind, event)
    raise UnknownEventTypeError(f"unknown event type {event.get('type')!r:.40}")


def _known(kind: Any, fields: Capture) -> Capture:
    names = kind.__dataclass_fields__
    return {name: value for name, value in fields.items() if name in names and name not in fmt.NOT_IN_FILE}


def _build(kind: type[T], fields: Capture, **converted: Any) -> T:
    fields = _known(kind, fields)
    for name in fields.keys() & {"created_at", "timestamp"}:
        if not (moment := isinstance(fields[name], str) and moment_of(fields[name])):
            raise UnreadableCaptureError(f"{fields[name]!r:.40} is not an ISO 8601 timestamp")
        fields[name] = moment
    try:
        return kind(**fields | converted)
    except TypeError as error:
        raise UnreadableCaptureError(f"the capture lacks a field: {error}") from None


def moment_of(time: str) -> datetime | None:
    """From ISO 8601, if it is that. Without a zone it is UTC."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(time.strip().replace("Z", "+00:00"))  # Python 3.10 does not read "Z".
        return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
    return None
