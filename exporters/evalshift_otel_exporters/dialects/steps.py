"""The steps that are no model call, in every dialect: chains, retrievals, guardrail checks and tools."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import content, converse
from evalshift_otel.model import attributes as names
from evalshift_otel.model.records import Agent, Failure, Guardrail, Retrieval, Role, ToolRun
from evalshift_otel_exporters.dialects import emitters
from evalshift_otel_exporters.dialects.span import PartialFlow, SpanData, failure_of, first, label
from evalshift_otel_exporters.dialects.values import (
    UNUSABLE,
    holds_placeholder,
    is_placeholder,
    looks_cut,
    loose,
)

_TOOL_NAME = ("tool.name", "ai.toolCall.name", names.TOOL_NAME, "traceloop.entity.name")
_CALL_ID = ("tool.id", "tool_call.id", "ai.toolCall.id", names.TOOL_CALL_ID)
_VERDICTS = {
    **dict.fromkeys(["pass", "passed", "allow", "allowed"], "pass"),
    **dict.fromkeys(["fail", "failed", "block", "blocked", "deny", "denied"], "fail"),
    **dict.fromkeys(["warn", "warning"], "warn"),
    **dict.fromkeys(["skip", "skipped"], "skipped"),
}


def chain(span: SpanData, role: Role, *, is_whole: bool, name: str = "") -> Agent:
    """A flow that `is_whole` is known to be no mere part of an agent's turn."""
    kind = Agent if is_whole or role is Role.AGENT else PartialFlow
    return kind(role=role, name=emitters.agent_name(name or span.name), failure=failure_of(span))


def retrieval(name: str, query: str, documents: Json) -> Retrieval:
    listed = documents if isinstance(documents, list) else []
    return Retrieval(
        name=name,
        query="" if is_placeholder(query) else query,
        documents=[item if isinstance(item, dict) else {"content": item} for item in listed],
    )


def guardrail(span: SpanData, name: str, outcome: str, reason: str = "") -> Guardrail:
    """`outcome` is the span's word for its verdict, if it has one."""
    failure = failure_of(span)
    verdict = _VERDICTS.get(outcome.lower()) or ("fail" if failure else "")
    if not verdict:
        return Guardrail(name=name, verdict="pass", reason="The span ended without an error or a verdict.")
    return Guardrail(name=name, verdict=verdict, reason=reason or (failure and failure.message) or None)


def guardrail_with_output(span: SpanData, output: Json) -> Guardrail:
    """For a convention that has no attribute for a verdict, which is then looked for in the output."""
    details = output if isinstance(output, dict) else {"verdict": output}
    outcome = label(details, "verdict", "status", "result")
    if isinstance(passed := first(details, "passed", "validation_passed"), bool):
        outcome = "pass" if passed else "fail"
    elif isinstance(triggered := first(details, "tripwire_triggered", "triggered"), bool):
        outcome = "fail" if triggered else "pass"
    return guardrail(span, span.name, outcome, label(details, "reason"))


def tool_run(span: SpanData, arguments: Any, result: Any, *, name: str = "", call_id: str = "") -> ToolRun:
    """`arguments` and `result` are as on the span, and None if they are not there.

    Either is left out if it is in doubt, and assembly then takes it from the model calls. `name` and
    `call_id` are for a span that has them in no usual attribute.
    """
    name, call_id = label(span.attributes, *_TOOL_NAME) or name, label(span.attributes, *_CALL_ID) or call_id
    tool = ToolRun(name=name or span.name, call_id=call_id or None, failure=failure_of(span))
    with suppress(*UNUSABLE):
        given = loose(arguments)
        tool.arguments = given if isinstance(given, dict) and not holds_placeholder(given) else None
    if result is not None and not looks_cut(span, result):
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
    if message := _tool_message(result):
        tool.call_id = tool.call_id or label(message, "tool_call_id") or None
        result = message["content"]
    is_converse = emitters.speaks_converse(span)
    if (is_converse and isinstance(result, list)) or content.are_blocks(result):
        pieces: list[Any] = (converse if is_converse else content).result_pieces(result)
        if not all(isinstance(piece, str) for piece in pieces):
            return
        result = "\n".join(pieces)
    tool.result = result
    if message and message.get("status") == "error":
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
