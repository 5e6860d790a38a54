"""The names and attributes of our spans. No content is among them."""

from __future__ import annotations

from typing import Any

from evalshift_otel.messages.generation import RECORDED
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import Agent, ModelCall, Record, Retrieval, Role, ToolRun
from evalshift_otel_exporters import runtime


def _operation(record: Record) -> tuple[str, str]:
    """The span's operation, and what it acts on."""
    if isinstance(record, ModelCall):
        return record.operation, record.deployment or record.model
    if isinstance(record, ToolRun):
        return names.EXECUTE_TOOL, record.name
    if isinstance(record, Retrieval):
        return names.RETRIEVAL, record.name
    assert isinstance(record, Agent)
    return names.INVOKE_WORKFLOW if record.role is Role.FLOW else names.INVOKE_AGENT, record.name


_SUBJECTS = {
    names.EXECUTE_TOOL: names.TOOL_NAME,
    names.RETRIEVAL: names.DATA_SOURCE,
    names.INVOKE_WORKFLOW: names.WORKFLOW_NAME,
    names.INVOKE_AGENT: names.AGENT_NAME,
}


def name_and_attributes(record: Record) -> tuple[str, dict[str, Any]]:
    """All that is known of the span so far."""
    kind, subject = _operation(record)
    found: dict[str, Any] = {names.OPERATION: kind, _SUBJECTS.get(kind, names.REQUEST_MODEL): subject}
    if isinstance(record, ModelCall):
        found[names.PROVIDER] = record.provider
        found[names.RESPONSE_MODEL] = record.deployment and record.model
        found[names.RESPONSE_ID] = record.response_id
        found[names.INPUT_TOKENS] = record.input_tokens
        found[names.OUTPUT_TOKENS] = record.output_tokens
    elif isinstance(record, ToolRun):
        found[names.TOOL_CALL_ID] = record.call_id
    elif isinstance(record, Agent):
        found[names.SUITE] = record.suite
    if record.failure:
        found[names.ERROR_TYPE] = record.failure.category
    found = {key: value for key, value in found.items() if value}
    if isinstance(record, ModelCall) and record.config:
        for key in RECORDED[:3]:
            if type(value := record.config.get(key)) in (int, float):
                found[f"gen_ai.request.{key}"] = value
    found.update(runtime.current().masked_attributes(record))
    return f"{kind} {subject}" if subject else kind, found
