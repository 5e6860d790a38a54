"""What reading a tool span comes to in every dialect.

Arguments or a result in doubt are left out, and assembly then takes them from the model calls.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import content, converse
from evalshift_otel.model.records import Failure, ToolRun
from evalshift_otel_exporters.dialects import emitters
from evalshift_otel_exporters.dialects.fields import (
    UNUSABLE,
    failure_of,
    holds_placeholder,
    label,
    looks_cut,
    loose,
)
from evalshift_otel_exporters.dialects.span import SpanData


def tool_run(span: SpanData, *, name: str, call_id: str, arguments: Any, result: Any) -> ToolRun:
    """`arguments` and `result` are as on the span, and None if they are not there."""
    tool = ToolRun(name=name or span.name, call_id=call_id or None, failure=failure_of(span))
    with suppress(*UNUSABLE):
        given = loose(arguments)
        tool.arguments = given if isinstance(given, dict) and not holds_placeholder(given) else None
    if result is not None and not looks_cut(result, span):
        with suppress(*UNUSABLE):
            _take_result(tool, loose(result), span)
    return tool


def keywords(given: Any) -> Json:
    """Arguments that may be recorded as `args` and `kwargs`. None if some have no names."""
    value = loose(given)
    if isinstance(value, dict) and value.keys() >= {"args", "kwargs"}:
        return None if value["args"] else value["kwargs"]
    return value


def _take_result(tool: ToolRun, result: Json, span: SpanData) -> None:
    if _is_command(result) or holds_placeholder(result):
        return
    failed = False
    if message := _tool_message(result):
        tool.call_id = tool.call_id or label(message, "tool_call_id") or None
        result, failed = message["content"], message.get("status") == "error"
    is_converse = emitters.speaks_converse(span)
    if (is_converse and isinstance(result, list)) or content.are_blocks(result):
        pieces: list[Any] = (converse if is_converse else content).result_pieces(result)
        if not all(isinstance(piece, str) for piece in pieces):
            return
        result = "\n".join(pieces)
    tool.result = result
    if failed:
        tool.failure = Failure("ToolError", str(result))


def _tool_message(result: Json) -> Json:
    """LangChain's emitters record the whole ToolMessage, in any of its serialised forms."""
    fields = isinstance(result, dict) and (result.get("data") or result.get("kwargs") or result)
    is_message = isinstance(fields, dict) and fields.get("type") == "tool" and "tool_call_id" in fields
    return fields if is_message else None


def _is_command(result: Json) -> bool:
    """A LangGraph Command is an order to the graph, and not what the model is told."""
    if isinstance(result, dict):
        return "update" in result and "goto" in result
    return isinstance(result, str) and result.startswith("Command(")
