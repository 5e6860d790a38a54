"""LangChain's messages, replies and results, read into records. They are duck-typed: nothing is imported."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation
from evalshift_otel.messages.transcript import Piece, Transcript, block, offer, reply
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Failure, ModelCall, ToolRun
from evalshift_otel.model.toolsets import NO_TOOLS, Toolset
from evalshift_otel.model.values import Copier, text_of, whole

_ROLES = {"HumanMessageChunk": "user", "AIMessageChunk": "ai", "SystemMessageChunk": "system"}
_NOT_SAID = (
    "thinking",
    "redacted_thinking",
    "reasoning",
    "reasoning_content",
    "tool_use",
    "tool_call",
    "function_call",
)
_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_STOPPED = ("length", "max_tokens", "content_filter", "safety", "incomplete", "malformed_function_call")


def _role(message: Any) -> str:
    kind = str(getattr(message, "type", ""))
    return str(getattr(message, "role", None) or _ROLES.get(kind, kind))


def _said(content: Any) -> Iterator[Piece]:
    for part in [content] if isinstance(content, str) else content:
        if isinstance(part, str):
            yield str.__str__(part)
        elif part.get("type") in ("text", "refusal"):
            yield text_of(part.get(part["type"], ""))
        elif part.get("type") not in _NOT_SAID:
            yield block(part.get("type"))


def _requests(message: Any) -> list[tuple[Json, Json, Json]]:
    calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    return [(call.get("id"), call.get("name"), call.get("args")) for call in calls]


def definitions(tools: Any) -> Any:
    """`tools`, with each of LangChain's tool objects replaced by its definition."""
    if not isinstance(tools, (list, tuple)):
        return tools
    from langchain_core.utils.function_calling import convert_to_openai_tool

    return [convert_to_openai_tool(tool) if hasattr(tool, "tool_call_schema") else tool for tool in tools]


def read_request(
    call: ModelCall, prompt: Any, parameters: Mapping[str, Any], fallback: Toolset | None
) -> None:
    transcript = Transcript()
    if isinstance(prompt, str):
        transcript.say("user", [prompt])
    for message in () if isinstance(prompt, str) else prompt:
        if _role(message) in ("tool", "function", "ToolMessageChunk"):
            failed = getattr(message, "status", None) == "error"
            call_id = getattr(message, "tool_call_id", None)
            transcript.answer(call_id, _said(message.content), name=message.name, failed=failed)
        else:
            transcript.say(_role(message), _said(message.content))
            for request in _requests(message):
                transcript.request(*request)
    call.input = transcript.messages
    call.size = sum(len(message["content"]) for message in transcript.messages)
    if tools := parameters.get("tools") or parameters.get("functions"):
        offer(call, list(definitions(tools)))
    else:
        call.tools = fallback or NO_TOOLS
    generation.configure(call, Copier().copy(generation.pick(parameters)))


def read_reply(call: ModelCall, result: Any) -> None:
    generated = result.generations[0][0]
    message = getattr(generated, "message", None)
    reply(call, [generated.text] if message is None else _said(message.content), _requests(message))
    if call.requested and call.tools is NO_TOOLS:  # This model does not report the tools bound to it.
        call.tools = None

    details = {**(generated.generation_info or {}), **getattr(message, "response_metadata", {})}
    if any(str(details.get(key)).lower() in _STOPPED for key in _STOP_KEYS):
        call.mark_incomplete(reasons.REPLY_STOPPED)
    call.response_id = text_of(details["id"]) if details.get("id") else None
    usage = getattr(message, "usage_metadata", None) or (result.llm_output or {}).get("token_usage") or {}
    call.input_tokens = whole(usage.get("input_tokens") or usage.get("prompt_tokens"))
    call.output_tokens = whole(usage.get("output_tokens") or usage.get("completion_tokens"))


def read_tool_result(tool: ToolRun, output: Any, copier: Copier) -> None:
    if _role(output) == "tool" and hasattr(output, "tool_call_id"):
        tool.call_id = tool.call_id or text_of(output.tool_call_id)
        if output.status == "error":
            tool.failure = Failure("ToolError", text_of(output.content))
        else:
            tool.result = copier.copy(output.content)
    else:  # LangGraph's Command is an order to the graph; the next request shows what the model was told.
        tool.result = ABSENT if type(output).__name__ == "Command" else copier.copy(output)


def final_text(outputs: Any) -> str | None:
    """A string result, or the text of this turn's last AI message."""
    if isinstance(outputs, str):
        return str.__str__(outputs)
    messages: Any = outputs.get("messages") if isinstance(outputs, Mapping) else outputs
    for message in reversed(messages if isinstance(messages, list) else [messages]):
        if _role(message) == "ai":
            return "".join(piece for piece in _said(message.content) if isinstance(piece, str)) or None
        if _role(message) != "tool":
            break
    return None
