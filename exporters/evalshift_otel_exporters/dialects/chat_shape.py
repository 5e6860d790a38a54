"""Messages in the shape of Chat Completions, which older conventions use, as `{role, parts}` messages."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages.chat import pieces
from evalshift_otel.messages.parts import Skeleton


def as_message(message: Json) -> Json:
    if "parts" in message:
        return message
    role, content = message.get("role") or "assistant", message.get("content")
    if role in ("tool", "function"):
        if content is None:
            raise Skeleton
        call_id = message.get("tool_call_id") or message.get("id")
        result = {
            "type": "tool_call_response",
            "id": call_id,
            "name": message.get("name"),
            "response": content,
        }
        return {"role": "tool", "parts": [result]}
    parts = [
        {"type": "text", "content": piece} if isinstance(piece, str) else piece
        for piece in pieces(content or message.get("refusal"))
    ]
    for call in message.get("tool_calls") or ():
        function = call.get("function") or call
        request = {"id": call.get("id"), "name": function["name"], "arguments": function.get("arguments")}
        parts.append({"type": "tool_call", **request})
    return {"role": role, "parts": parts, "finish_reason": message.get("finish_reason")}
