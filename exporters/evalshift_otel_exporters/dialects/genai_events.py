"""The older GenAI conventions, with an event or log record for each message."""

from __future__ import annotations

from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import converse
from evalshift_otel.model import reasons
from evalshift_otel.model.gemini_schema import snake_keys
from evalshift_otel_exporters.dialects import chat_shape, emitters
from evalshift_otel_exporters.dialects.fields import first, is_placeholder, structure
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE = "gen_ai.choice"


def read_messages(span: SpanData) -> tuple[list[Json], list[Json]]:
    """The prompt and the reply, as `{role, parts}` messages."""
    prompt, replies = [], []
    is_converse = emitters.speaks_converse(span)
    for event in span.events:
        if role := _ROLES.get(event.name):
            prompt.append(_message({"role": role, **_body(event)}, is_converse))
        elif event.name == _CHOICE and not (body := _body(event)).get("index"):
            given = body.get("message", body)
            fields = given if isinstance(given, dict) else {"content": given}
            message = _message({"tool_calls": body.get("tool_calls"), **fields}, is_converse)
            replies.append({**message, "finish_reason": body.get("finish_reason")})
    return [message for message in prompt if message["parts"] or message["role"] != "system"], replies


def read_tool(span: SpanData) -> tuple[Any, Any]:
    """A tool span's arguments and result, as Strands records them."""
    found = {event.name: event.attributes for event in span.events}
    return found.get("gen_ai.tool.message", {}).get("content"), found.get(_CHOICE, {}).get("message")


def _body(event: SpanEvent) -> Json:
    body = first(event.attributes, "body", "gen_ai.event.content")
    return event.attributes if body is None else structure(body)


def _message(fields: Json, is_converse: bool) -> Json:
    content = fields.get("content")
    if is_placeholder(content):
        raise Refused(reasons.NO_CONTENT)
    if isinstance(content, dict) and "parts" in content:  # Google's emitters log Gemini's own contents.
        role = "system" if fields.get("role") == "system" else content.get("role") or "user"
        return {"role": role, "parts": [_from_gemini(snake_keys(part)) for part in content["parts"]]}
    if is_converse and isinstance(content, str) and content.startswith("["):
        content = structure(content)
    if is_converse and isinstance(content, list):
        return {"role": fields.get("role"), "parts": converse.as_parts(content)}
    return chat_shape.as_message(fields)


def _from_gemini(part: Json) -> Json:
    if "text" in part:
        return {"type": "reasoning" if part.get("thought") else "text", "content": part["text"]}
    if call := part.get("function_call"):
        return {**call, "type": "tool_call", "arguments": call.get("args")}
    if result := part.get("function_response"):
        return {**result, "type": "tool_call_response"}
    return {"type": min(part.keys() - {"thought_signature"}, default="reasoning")}
