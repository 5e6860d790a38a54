"""Finds capture files, and reads them and their toolsets as strictly as the CLI does."""

from __future__ import annotations

import codecs
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    AliasChoices,
    AwareDatetime,
    BaseModel,
    Field,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import from_json

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.findings import BadFile, Finding
from evalshift_otel.format import envelope as fmt
from evalshift_otel.format.paths import toolset_path
from evalshift_otel.model.conversations import FOLDER
from evalshift_otel.model.toolsets import Toolset

_Name = Annotated[str, Field(min_length=1)]
_Count = Annotated[int, Field(ge=0)]
_IN_ORDER = AfterValidator(lambda events: sorted(events, key=lambda event: event.sequence_index))
Events = Annotated[list[Annotated[fmt.Event, Field(discriminator="type")]], _IN_ORDER]


class _Request(BaseModel, extra="forbid"):
    name: _Name
    arguments: dict[str, Json] = {}
    call_id: str | None = None


class _EventRules(BaseModel):
    """What the CLI asks of an event's fields beyond their types. Each kind of event has some of them."""

    timestamp: AwareDatetime
    sequence_index: _Count
    input_tokens: _Count = 0
    output_tokens: _Count = 0
    latency_ms: _Count = 0
    cost_usd: Annotated[float, Field(ge=0)] = 0
    name: _Name | None = Field(None, validation_alias=AliasChoices("name", "model_id", "source", "message"))
    verdict: Literal["pass", "fail", "warn", "skipped"] = "pass"
    requested_tool_calls: list[_Request] | None = None


_event_rules = TypeAdapter(dict[str, list[_EventRules]])  # The key is there to name a fault's place.


class _Trace(BaseModel, extra="forbid"):  # That holds for the events too.
    run_id: _Name
    prompt_id: _Name
    example_id: _Name
    role: Literal["source", "target"]
    events: Events = []


class CaptureFile(BaseModel):
    capture_id: _Name
    suite: _Name
    input_hash: str = ""
    code_version: str = ""
    created_at: str = ""
    trace: _Trace
    conversation_id: str | None = None
    turn_index: int | None = None
    parent_capture_id: str | None = None


class FoundFile(NamedTuple):
    path: str
    suite_folder: str
    flat: bool = True
    seen: bool = True
    """Whether the CLI looks where it is."""


def find(base: str) -> Iterator[FoundFile]:
    """The files that the CLI will read, in its order, and any capture that it will overlook."""
    root = os.path.join(base, "captures")
    for folder, below, names in os.walk(root, followlinks=True):
        parts = folder[len(root) :].split(os.sep)[1:]
        seen = len(parts) == 1 or (len(parts) == 2 and FOLDER.fullmatch(parts[1]) is not None)
        below[:] = sorted(below) if len(parts) < 3 else []  # Bounded, since links may form a loop.
        for name in sorted(names):
            if name.endswith(".json") and (seen or name.startswith("cap_")):
                yield FoundFile(os.path.join(folder, name), parts[0] if parts else "", len(parts) < 2, seen)


def _content(path: str) -> Json:
    """Unlike `jsonio.parse`, this refuses a byte order mark and keeps `NaN` a number, as the CLI does."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
        with suppress(ValueError):
            return from_json(data)
        if data.startswith(codecs.BOM_UTF8):
            raise BadFile(findings.UNREADABLE, "it has a byte order mark: save it as plain UTF-8")
        with suppress(RecursionError):
            json.loads(data.decode(), parse_int=str)
    except json.JSONDecodeError as error:
        raise BadFile(findings.UNREADABLE, f"not JSON at line {error.lineno}: {error.msg}") from None
    except UnicodeDecodeError:
        raise BadFile(findings.STOPS_SYNC, "it is not UTF-8") from None
    except FileNotFoundError:
        raise BadFile(findings.UNREADABLE, "it is gone, or a broken link") from None
    except OSError as error:
        raise BadFile(findings.STOPS_SYNC, str(error.strerror)) from None
    # The file is JSON, but pydantic, with which the CLI stores a case, cannot carry it.
    raise BadFile(findings.STOPS_SYNC, "it holds a lone surrogate, too long a number or too deep a nesting")


def read_capture(path: str) -> CaptureFile:
    """The capture, with its events in order. Raises `BadFile`."""
    fields = _content(path)
    version = fields.get("schema_version") if isinstance(fields, dict) else None
    try:
        major = int(version.partition(".")[0] if isinstance(version, str) else "")
    except ValueError:
        raise BadFile(findings.UNREADABLE, "it has no valid schema_version") from None
    if major != 2:
        raise BadFile(findings.OTHER_SCHEMA, f"schema {version:.20}")
    try:
        capture = CaptureFile.model_validate(fields)
        _event_rules.validate_python({"trace.events": fields["trace"].get("events", ())})
    except ValidationError as error:
        raise BadFile(findings.UNREADABLE, first_fault(error)) from None
    called: set[str | None] = {None}
    for event in capture.trace.events:
        if event.type == "tool_call":
            called.add(event.call_id)
        elif event.type == "tool_result" and event.call_id not in called:
            raise BadFile(findings.UNREADABLE, f"event {event.sequence_index}: no earlier call has its id")
    if len({event.sequence_index for event in capture.trace.events}) < len(capture.trace.events):
        raise BadFile(findings.UNREADABLE, "a sequence_index is used twice")
    return capture


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    message = "unknown key" if fault["type"] == "unexpected_keyword_argument" else fault["msg"]
    return f"{'.'.join(map(str, fault['loc'])):.80}: {message:.80}"


class ToolsetFile(NamedTuple):
    fault: Finding | None = None
    tools: tuple[dict[str, Json], ...] = ()
    """The tools' definitions."""


def read_toolset(base: str, ref: str) -> ToolsetFile:
    name = toolset_path(ref)
    if not os.path.isfile(path := os.path.join(base, name)):
        return ToolsetFile(Finding(findings.TOOLSET_MISSING, name))
    stops, damaged = Finding(findings.STOPS_SYNC, name), Finding(findings.TOOLSET_DAMAGED, name)
    try:
        content = _content(path)
        toolset = Toolset.of(content["tools"] if isinstance(content, dict) else content)
    except (BadFile, KeyError, TypeError) as error:
        return ToolsetFile(stops if findings.STOPS_SYNC in error.args else damaged)
    if toolset.ref != ref:
        return ToolsetFile(damaged)
    # Sync lists the properties of every tool, and takes them for an object.
    schemas = [schema for tool in toolset.tools if isinstance(schema := tool.get("input_schema"), dict)]
    sound = all(isinstance(schema.get("properties") or {}, dict) for schema in schemas)
    return ToolsetFile(None if sound else stops, toolset.tools)
