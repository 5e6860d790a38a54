"""Upgrades of older captures, one schema version at a time, and the errors that reading can raise."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json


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


Capture = dict[str, Json]


class _Step(NamedTuple):
    to_version: str
    apply: Callable[[Capture], Capture]
    description: str


_steps: dict[tuple[int, ...], _Step] = {}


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
    _steps[source] = _Step(to_version, apply, description)


def upgrade(capture: Capture, target: str) -> Capture:
    goal = parse_version(target)
    while (version := parse_version(capture["schema_version"])) < goal:
        step = _steps.get(version)
        if step is None or parse_version(step.to_version) > goal:
            raise NoMigrationPathError(f"no migration leads from {capture['schema_version']} to {target}")
        capture = {**step.apply(capture), "schema_version": step.to_version}
    return capture


def _with_nulls(fields: Capture, *names: str) -> Capture:
    return {**fields, **{name: fields.get(name) for name in names}}


def _add_to_model_calls(*names: str) -> Callable[[Capture], Capture]:
    def apply(capture: Capture) -> Capture:
        events = [
            _with_nulls(event, *names) if event.get("type") == "model_call" else event
            for event in capture["trace"]["events"]
        ]
        return {**capture, "trace": {**capture["trace"], "events": events}}

    return apply


register_migration(
    "1.0.0",
    "1.1.0",
    lambda capture: _with_nulls(capture, "conversation_id", "turn_index", "parent_capture_id"),
    description="conversations",
)
register_migration(
    "1.1.0", "2.0.0", _add_to_model_calls("toolset_ref", "tools_offered"), description="toolsets"
)
register_migration(
    "2.0.0", "2.1.0", _add_to_model_calls("requested_tool_calls"), description="requested tool calls"
)
