"""The parts of a record that people and models wrote, which masking reads before it changes any."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model.records import Agent, Guardrail, ModelCall, Record, Retrieval, ToolRun


def contents_of(record: Record) -> list[Json]:
    found: list[Json] = [record.failure and record.failure.message]
    if isinstance(record, ModelCall):
        found += record.input, record.output, record.config
        found += [request.arguments for request in record.requested or ()]
    elif isinstance(record, ToolRun):
        found += record.arguments, record.result
    elif isinstance(record, Agent):
        found += record.input, record.final_output
    elif isinstance(record, Retrieval):
        found += record.query, *record.documents
    elif isinstance(record, Guardrail):
        found.append(record.reason)
    return found
