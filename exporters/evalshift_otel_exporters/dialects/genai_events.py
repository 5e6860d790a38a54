"""The older GenAI conventions, with an event or log record for each message."""

from __future__ import annotations

from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import any_format, converse
from evalshift_otel.messages.transcript import Result, Turn
from evalshift_otel.model import reasons
from evalshift_otel_exporters.dialects import emitters
from evalshift_otel_exporters.dialects.fields import first, is_placeholder, structure
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE = "gen_ai.choice"


def read_messages(span: SpanData) -> tuple[list[Turn], list[Turn]]:
    """The prompt and the reply."""
    prompt, replies = [], []
    is_converse = emitters.speaks_converse(span)
    for event in span.events:
        if role := _ROLES.get(event.name):
            prompt.append(_turn({"role": role, **_body(event)}, is_converse))
        elif event.name == _CHOICE and not (body := _body(event)).get("index"):
            given = body.get("message", body)
            fields = given if isinstance(given, dict) else {"content": given}
            turn = _turn({"tool_calls": body.get("tool_calls"), **fields}, is_converse)
            replies.append(turn._replace(finish_reason=body.get("finish_reason")))
    return [turn for turn in prompt if turn.said or turn.role != "system"], replies


def read_tool(span: SpanData) -> tuple[Any, Any]:
    """A tool span's arguments and result, as Strands records them."""
    found = {event.name: event.attributes for event in span.events}
    return found.get("gen_ai.tool.message", {}).get("content"), found.get(_CHOICE, {}).get("message")


def _body(event: SpanEvent) -> Json:
    body = first(event.attributes, "body", "gen_ai.event.content")
    return event.attributes if body is None else structure(body)


def _turn(fields: Json, is_converse: bool) -> Turn:
    content = fields.get("content")
    if is_placeholder(content):
        raise Refused(reasons.NO_CONTENT)
    if isinstance(content, dict) and "parts" in content:  # Google's emitters log Gemini's own contents.
        return any_format.turn({**content, "role": "system"} if fields.get("role") == "system" else content)
    if is_converse and isinstance(content, str) and content.startswith("["):
        content = structure(content)
    if is_converse and isinstance(content, list):
        turn = converse.turn({**fields, "content": content})
        is_bare_result = turn.role == "tool" and not turn.results
        return Turn("tool", results=[Result(None, list(turn.said))]) if is_bare_result else turn
    return any_format.turn(fields)
