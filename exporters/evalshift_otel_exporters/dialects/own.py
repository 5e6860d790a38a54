"""Our own spans, once they have left the process: with content on, each carries its masked record."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.messages import chat
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import as_text
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import FOLDER, Conversation
from evalshift_otel.model.records import (
    ABSENT,
    Agent,
    Failure,
    HeldHistory,
    ModelCall,
    Record,
    Retrieval,
    Role,
    Source,
    ToolRequest,
    ToolRun,
)
from evalshift_otel.model.toolsets import read_toolset
from evalshift_otel.model.values import amount, snapshot, whole
from evalshift_otel.settings.arguments import check_suite
from evalshift_otel_exporters.dialects.span import SpanData

_KINDS: dict[str, type[Any]] = {
    names.INVOKE_AGENT: Agent,
    names.INVOKE_WORKFLOW: Agent,
    names.CHAT: ModelCall,
    names.GENERATE_CONTENT: ModelCall,
    names.EXECUTE_TOOL: ToolRun,
    names.RETRIEVAL: Retrieval,
}


def _object(value: Json) -> dict[str, Json]:
    return {**value}


def _conversation(fields: Json) -> Conversation:
    name, folder, draw = fields
    if folder is not None and not FOLDER.fullmatch(folder):
        raise ValueError
    return Conversation(str(name), folder, amount(draw))


# Each field that travels, with what reads it back. The sender is not trusted to keep to the types.
_FIELDS: dict[str, Callable[[Json], Any]] = {
    **dict.fromkeys(["name", "model", "provider", "code_version", "input_hash", "parent_capture_id"], str),
    **dict.fromkeys(["final_output", "response_id", "call_id", "query", "origin"], str),
    **dict.fromkeys(["server", "deployment"], str),
    **dict.fromkeys(["kept", "resumable", "abandoned", "forced", "tools_inferred", "result_unread"], bool),
    **dict.fromkeys(["turn_index", "spans", "input_tokens", "output_tokens", "latency_ms"], whole),
    **dict.fromkeys(["input", "output", "result"], lambda value: value),
    **dict.fromkeys(["config", "arguments"], _object),
    "cost_usd": amount,
    "unknown_fields": lambda fields: tuple(map(str, fields)),
    "suite": check_suite,
    "source": Source,
    "role": Role,
    "flaws": lambda flaws: frozenset(reasons.BY_NAME[name] for name in flaws),
    "conversation": _conversation,
    "failure": lambda pair: Failure(*map(str, pair)),
    "tools": read_toolset,
    "documents": lambda documents: [_object(document) for document in documents],
    "held": lambda held: HeldHistory(held[0] and str(held[0]), whole(held[1]), bool(held[2])),
    "requested": lambda calls: [
        ToolRequest(str(name) or "unknown", _object(arguments), call_id and str(call_id))
        for name, arguments, call_id in calls
    ],
}
_LEFT_OUT = ("kept", "source", "role", "name", "spans")


def write(record: Record) -> Json:
    """The value of the `evalshift.record` attribute, from a masked record."""
    if record.kept is False:  # Only enough to tell that the run was left out on purpose.
        return snapshot({name: getattr(record, name) for name in _LEFT_OUT if hasattr(record, name)})
    fields = {name: getattr(record, name, ABSENT) for name in _FIELDS}
    fields["flaws"] = sorted(flaw.name for flaw in record.flaws)
    fields["tools"] = ABSENT if fields["tools"] in (None, ABSENT) else fields["tools"].tools
    return snapshot({name: value for name, value in fields.items() if value is not ABSENT})


def read(span: SpanData) -> Record | None:
    kind = _KINDS.get(str(span.attributes.get(names.OPERATION)))
    if span.scope != names.SCOPE or kind is None:
        return None
    text = span.attributes.get(names.RECORD)
    try:
        record: Record = kind(**_fields(snapshot(parse(text))))  # type: ignore[arg-type]
        if isinstance(record, ModelCall) and record.source is not Source.HAND:
            record.output = as_text(record.output or "")
            record.input = None if record.input is None else chat.read_messages(record.input)
    except MALFORMED:
        record = kind() if kind is ModelCall else kind(name="")
        record.source = Source.THIRD_PARTY
        record.mark_incomplete(reasons.NO_CONTENT if text is None else reasons.TRUNCATED)
    record.emitter = f"{names.SCOPE}.{record.source.name}"
    return record


def lost_its_record(record: Record) -> bool:
    """Whether this is one of our spans, and its record is cut or absent."""
    return record.emitter == f"{names.SCOPE}.{Source.THIRD_PARTY.name}"


def _fields(given: dict[str, Json]) -> dict[str, Any]:
    if given.get("gap"):  # Trace files written with 0.1.0 name one flaw.
        given = {**given, "flaws": [given["gap"]]}
    return {
        name: None if value is None else _FIELDS[name](value)
        for name, value in given.items()
        if name in _FIELDS and (value is not None or name in ("output", "result"))
    }
