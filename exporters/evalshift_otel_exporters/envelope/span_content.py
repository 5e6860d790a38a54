"""What our own spans show of their content, masked: the conversation id and, if asked for, all of it."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.format.hashes import input_hash
from evalshift_otel.messages import chat, parts
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import Transcript, as_text
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import ABSENT, Agent, ModelCall, Record, Retrieval, ToolRun
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.dialects import own
from evalshift_otel_exporters.envelope.masker import Masker

R = TypeVar("R", bound=Record)


def conversation_attributes(record: Record, settings: Settings) -> dict[str, str]:
    """The conversation id as a span may carry it."""
    if record.conversation is None:
        return {}
    try:
        shown: str | None = Masker(record.redact, settings).conversation_id(record.conversation)
    except Refused:
        shown = record.conversation.folder
    return {names.CONVERSATION_ID: shown} if shown else {}


def content_attributes(record: Record, settings: Settings) -> dict[str, str]:
    """The standard attributes, for the host's backend, and the whole record, for our own intake."""
    if record.kept is False:  # Says no more than that, so that it does not count as lost.
        return {names.RECORD: encode(own.write(record)).decode()}
    try:
        record = _masked(record, Masker(record.redact, settings))
    except Refused:
        return {}
    found = {names.RECORD: own.write(record)}
    if isinstance(record, ToolRun):
        found[names.TOOL_ARGUMENTS] = record.arguments
        if record.result is not ABSENT:
            found[names.TOOL_RESULT] = record.result
    elif isinstance(record, ModelCall):
        found[names.INPUT_MESSAGES] = _input_messages(record.input)
        found[names.OUTPUT_MESSAGES] = [_output_message(record)]
        if record.tools:
            found[names.TOOL_DEFINITIONS] = [_definition(tool) for tool in record.tools.tools]
    return {key: encode(value).decode() for key, value in found.items()}


def _masked(original: R, mask: Masker) -> R:
    record = replace(original)
    if record.conversation:
        record.conversation = record.conversation._replace(id=mask.conversation_id(record.conversation))
    if record.failure:
        record.failure = record.failure._replace(message=mask.same_kind(record.failure.message))
    if isinstance(record, Agent):
        if record.input is not None:
            record.input_hash = input_hash(record.input, original.conversation, record.turn_index)
        record.input, record.final_output = None, mask.same_kind(record.final_output)
    elif isinstance(record, ModelCall):
        record.input, record.output = mask.value(record.input), mask.value(record.output)
        record.requested = record.requested and [
            request._replace(arguments=mask.same_kind(request.arguments)) for request in record.requested
        ]
    elif isinstance(record, ToolRun):
        record.arguments = mask.same_kind(record.arguments)
        record.result = ABSENT if record.result is ABSENT else mask.value(record.result)
    elif isinstance(record, Retrieval):
        record.query, record.documents = mask.same_kind(record.query), mask.same_kind(record.documents)
    return record


def _input_messages(given: Json) -> list[Json]:
    try:
        return [parts.write_message(message) for message in chat.read_messages(given)]
    except MALFORMED:  # Recorded by hand, and not as messages.
        return [{"role": "user", "parts": [{"type": "text", "content": as_text(given)}]}]


def _output_message(call: ModelCall) -> Json:
    transcript = Transcript()
    transcript.say("assistant", [] if call.output is None else [as_text(call.output)])
    for request in call.requested or ():
        transcript.request(request.call_id, request.name, request.arguments)
    finish = "error" if call.failure or call.flaws else "tool_call" if call.requested else "stop"
    return {**parts.write_message(transcript.messages[0]), "finish_reason": finish}


def _definition(tool: Json) -> Json:
    fields = {key: value for key, value in tool.items() if key != "input_schema"}
    return {"type": "function", **fields, "parameters": tool["input_schema"]}
