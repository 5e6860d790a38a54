"""What our own spans show of their content, masked: two names and, if asked for, all of it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import any_format, chat
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import as_text, reply_message
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Agent, ModelCall, Record, Retrieval, ToolRun, contents_of
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.masking.masker import Masker
from evalshift_otel_exporters.masking.renamer import Renamer

_attributes: Recent[tuple[object, ...], tuple[dict[str, str], bytes, object]] = Recent(1024, 2**20)
"""Each span with a conversation or tools asks. An entry has the answer, the masking key if that was needed,
and the objects by whose ids it is looked up, so that those ids are not reused."""


def masked_attributes(record: Record, settings: Settings) -> dict[str, str]:
    """The conversation id and the toolset's ref, as any span may carry them."""
    tools = record.tools if isinstance(record, ModelCall) else None
    place = record.conversation, tools and tools.ref, id(record.redact), id(settings)
    if remembered := _attributes.get(place):
        found, key, _ = remembered  # A folder's key may have changed since.
        if not key or settings.mask_key or key == Renamer(settings).stand_ins.key():
            return found
    mask, found = Masker((record.redact,), settings), {}
    with suppress(Refused):
        if record.conversation:
            found[names.CONVERSATION_ID] = mask.conversation(record.conversation).id
        if tools:
            found[names.TOOLSET_REF] = mask.toolset(tools).ref
        _attributes.put(place, (found, mask.stand_ins.used_key, (record.redact, settings)), len(str(place)))
    return found


def content_attributes(record: Record, settings: Settings, renamer: Renamer) -> dict[str, str]:
    """The standard attributes, for the host's backend, and the whole record, for our own intake.

    `renamer` is that of the span's run, so that what its earlier spans gave away is masked in this one too.
    """
    from evalshift_otel_exporters.dialects import own  # No sooner, as every dialect loads with it.

    if record.kept is False:  # Says no more than that, so that it does not count as lost.
        return {names.RECORD: encode(own.write(record)).decode()}
    try:
        record = _masked(record, Masker((record.redact,), settings, renamer))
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


def _masked(original: Record, mask: Masker) -> Record:
    record = replace(original)
    tools = record.tools if isinstance(record, (Agent, ModelCall)) else None
    mask.read(contents_of(record), [tools] if tools else [])
    if isinstance(record, (Agent, ModelCall)):
        record.tools = tools and mask.toolset(tools)
    record.conversation = record.conversation and mask.conversation(record.conversation)
    if record.failure:
        record.failure = record.failure._replace(message=mask.same_kind(record.failure.message))
    if isinstance(record, Agent):
        if record.input_hash or record.input is not None:
            record.input_hash = mask.input_hash(
                record.input_hash, record.input, original.conversation, record.turn_index
            )
        record.input, record.final_output = None, mask.same_kind(record.final_output)
    elif isinstance(record, ModelCall):
        record.input, record.output = mask.value(record.input), mask.value(record.output)
        record.config = mask.definition(record.config)
        record.requested = record.requested and [
            request._replace(arguments=mask.same_kind(request.arguments)) for request in record.requested
        ]
    elif isinstance(record, ToolRun):
        record.arguments = mask.same_kind(record.arguments)
        record.result = ABSENT if record.result is ABSENT else mask.value(record.result)
    elif isinstance(record, Retrieval):
        record.query = mask.same_kind(record.query)
        record.documents = [mask.same_kind(document) for document in record.documents]
    if not mask.agrees_with_earlier_spans(contents_of(original), contents_of(record)):
        record.mark_incomplete(reasons.ARGUMENT_MASKED)
    return record


def _input_messages(given: Json) -> list[Json]:
    try:
        return [any_format.with_parts(message) for message in chat.read_messages(given)]
    except MALFORMED:  # Recorded by hand, and not as messages.
        return [{"role": "user", "parts": [{"type": "text", "content": as_text(given)}]}]


def _output_message(call: ModelCall) -> Json:
    finish = "error" if call.failure or call.flaws else "tool_call" if call.requested else "stop"
    return {**any_format.with_parts(reply_message(call)), "finish_reason": finish}


def _definition(tool: Json) -> Json:
    fields = {key: value for key, value in tool.items() if key != "input_schema"}
    return {"type": "function", **fields, "parameters": tool["input_schema"]}
