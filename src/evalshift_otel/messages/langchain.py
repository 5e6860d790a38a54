"""LangChain's messages, replies and results, read into records. They are duck-typed: nothing is imported."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from evalshift_otel.messages import generation, replies, transcript
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.content import blocks_in, pieces, without_commentary
from evalshift_otel.messages.transcript import Piece, Request, Result, Turn
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Agent, Failure, ModelCall, Record, Retrieval, ToolRun
from evalshift_otel.model.toolsets import Toolset
from evalshift_otel.model.values import snapshot, text_of, whole

TOOL_BLOCKS = ("tool_use", "tool_call", "invalid_tool_call", "function_call")
"""These repeat a message's `tool_calls`."""

_ROLES = {"HumanMessageChunk": "user", "AIMessageChunk": "ai", "SystemMessageChunk": "system"}
_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_REPEATED = re.compile(r"(.{3,20}?)\1+")  # Adding up a stream's chunks adds up their finish reasons too.
_DROP_NAMES = ("anthropic", "amazon_bedrock", "ollama", "google_genai", "google_vertexai")


def _role(message: Any) -> str:
    kind = str(getattr(message, "type", ""))
    return str(getattr(message, "role", None) or _ROLES.get(kind, kind))


def _role_if_message(output: Any) -> str:
    """For whatever a chain or tool returns: asking an ORM's row for its `role` could run a query."""
    is_message = any(base.__name__ == "BaseMessage" for base in type(output).__mro__)
    return _role(output) if is_message else ""


def _answer(message: Any) -> Iterator[Piece]:
    return pieces(without_commentary(blocks_in(message.content)), besides=TOOL_BLOCKS)


def _requests(message: Any) -> list[Request]:
    calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    if not calls and (legacy := getattr(message, "additional_kwargs", {}).get("function_call")):
        return [(None, legacy.get("name"), legacy.get("arguments"))]
    return [(call.get("id"), call.get("name"), call.get("args")) for call in calls]


def _turn(message: Any, provider: str) -> Turn:
    role, said = _role(message), list(pieces(message.content, besides=TOOL_BLOCKS))
    if role in ("tool", "function", "ToolMessageChunk"):
        failed = getattr(message, "status", None) == "error"
        result = Result(getattr(message, "tool_call_id", None), said, message.name, failed)
        return Turn("tool", results=[result])
    return Turn(role, said, _requests(message), speaker=None if provider in _DROP_NAMES else message.name)


def definitions(tools: Any) -> Any:
    """`tools`, with each of LangChain's tool objects replaced by its definition."""
    if not isinstance(tools, (list, tuple)) or not any(hasattr(tool, "tool_call_schema") for tool in tools):
        return tools  # As on an imported span, which is read where LangChain is not installed.
    from langchain_core.utils.function_calling import convert_to_openai_tool

    return [convert_to_openai_tool(tool) if hasattr(tool, "tool_call_schema") else tool for tool in tools]


def read_request(call: ModelCall, prompt: Any, settings: Mapping[str, Any], fallback: Toolset | None) -> None:
    """`fallback` is the toolset if `settings` has none."""
    turns = [Turn("user", [prompt])] if isinstance(prompt, str) else [_turn(m, call.provider) for m in prompt]
    if system := settings.get("system") or settings.get("instructions"):
        turns.insert(0, Turn("system", list(pieces(system))))
    call.input = transcript.prompt_of(turns)
    if tools := settings.get("tools") or settings.get("functions"):
        transcript.offer(call, list(definitions(tools)))
    else:
        call.tools = fallback
    # Some settings are the clients' objects, which can be read only once they are copied.
    known = {name: value for name, value in settings.items() if name in generation.KNOWN}
    generation.configure(call, snapshot(known))


def read_reply(call: ModelCall, result: Any) -> None:
    generated = result.generations[0][0]
    message = getattr(generated, "message", None)
    said = [generated.text] if message is None else list(_answer(message))
    transcript.reply(call, Turn("assistant", said, _requests(message)))
    if call.requested and call.tools and not call.tools.tools:  # It had tools of which we were not told.
        call.tools = None

    details = {**(generated.generation_info or {}), **getattr(message, "response_metadata", {})}
    call.response_id = text_of(details["id"]) if details.get("id") else None
    usage = getattr(message, "usage_metadata", None) or (result.llm_output or {}).get("token_usage") or {}
    call.input_tokens = whole(usage.get("input_tokens") or usage.get("prompt_tokens"))
    call.output_tokens = whole(usage.get("output_tokens") or usage.get("completion_tokens"))
    if usage.get("total_cost") == 0:  # LangChain's mark on what a cache returns.
        call.mark_incomplete(reasons.CACHED_REPLY)

    extras = getattr(message, "additional_kwargs", {})  # Some integrations repeat the details there.
    replies.check_message(call, {name: extras[name] for name in extras.keys() - details if name[:1] != "_"})
    replies.check_details(call, details)
    status = details.get("status") if details.get("object") == "response" else None
    replies.finish(call, status, *(_once(details.get(key)) for key in _STOP_KEYS))


def _is_bare_cache_hit(result: Any) -> bool:
    """Whether a cache returned mere text, of which LangChain made a message.

    A model's own reply has the provider's id or the run's. That message has none, or a random one.
    """
    message = getattr(result.generations[0][0], "message", None)
    if message is None or result.llm_output or message.response_metadata or message.usage_metadata:
        return False
    return message.id is None or (message.id.startswith("lc_") and not message.id.startswith("lc_run-"))


def _once(reason: Any) -> Any:
    repeated = _REPEATED.fullmatch(reason) if isinstance(reason, str) else None
    return repeated[1] if repeated else reason


def read_result(record: Record, result: Any) -> None:
    """Note what a model, tool, retriever or chain returned."""
    if isinstance(record, ModelCall):
        try:
            read_reply(record, result)
            if _is_bare_cache_hit(result):
                record.mark_incomplete(reasons.CACHED_REPLY)
        except MALFORMED:
            record.mark_incomplete(reasons.UNREADABLE)
    elif isinstance(record, ToolRun):
        _read_tool_result(record, result)
    elif isinstance(record, Retrieval):
        found = [(getattr(item, "page_content", item), getattr(item, "metadata", {})) for item in result]
        record.documents = snapshot([{"page_content": text, "metadata": more} for text, more in found])
    elif isinstance(record, Agent):
        record.final_output = _final_text(result)
        # A graph that ends on a tool request has paused for a human, and goes on in a later run.
        record.resumable = record.resumable or (issubclass(type(result), Mapping) and "messages" in result)


def _read_tool_result(tool: ToolRun, output: Any) -> None:
    if _role_if_message(output) == "tool" and hasattr(output, "tool_call_id"):
        tool.call_id = tool.call_id or text_of(output.tool_call_id)
        if output.status == "error":
            tool.failure = Failure("ToolError", text_of(output.content))
        else:
            tool.result = snapshot(output.content)
    else:  # LangGraph's Command is an order to the graph; the next request shows what the model was told.
        tool.result = ABSENT if type(output).__name__ == "Command" else snapshot(output)


def _final_text(outputs: Any) -> str | None:
    """A string result, or the text of this turn's last AI message."""
    if issubclass(type(outputs), str):
        return str.__str__(outputs)
    messages: Any = outputs.get("messages") if issubclass(type(outputs), Mapping) else outputs
    for message in reversed(messages if issubclass(type(messages), list) else [messages]):
        role = _role_if_message(message)
        if role == "ai":
            texts = [piece for piece in _answer(message) if isinstance(piece, str)]
            return transcript.without_thinking("".join(texts)) or None
        if role != "tool":
            break
    return None


_NESTED = ("model_kwargs", "extra_body", "additional_model_request_fields", "generation_config", "options")


def settings(serialized: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The model's own fields, overridden by the `parameters` of this call."""
    found: dict[str, Any] = {}
    for fields in (serialized.get("kwargs") or _fields_in(serialized.get("repr") or ""), parameters):
        nested = [fields[name] for name in _NESTED if isinstance(fields.get(name), dict)]
        for given in (fields, *nested):
            found.update({name: value for name, value in given.items() if value is not None})
    if hasattr(form := found.get("response_format"), "model_json_schema"):
        schema = {"name": form.__name__, "schema": form.model_json_schema()}  # type: ignore[union-attr]
        found["response_format"] = {"type": "json_schema", "json_schema": schema}
    if isinstance(bedrock := found.get("toolConfig"), dict):
        found.update(tools=bedrock.get("tools"), tool_choice=bedrock.get("toolChoice"))
    return found


@lru_cache(maxsize=32)
def _fields_in(text: str) -> dict[str, Any]:
    """A model that cannot be serialised, such as `ChatOllama`, is described only by its `repr`."""
    fields = {}
    with suppress(SyntaxError, AttributeError):
        for keyword in ast.parse(text, mode="eval").body.keywords:  # type: ignore[attr-defined]
            with suppress(ValueError):
                fields[keyword.arg] = ast.literal_eval(keyword.value)
    return fields


@lru_cache(maxsize=32)
def reports_its_tools(class_name: str) -> bool:
    """Callbacks are told of the tools that `bind_tools` passes to `bind`, and not of any that it keeps."""
    from langchain_core.language_models import BaseChatModel

    classes: list[Any] = [BaseChatModel]
    for model in classes:  # It grows as subclasses are met.
        classes += model.__subclasses__()
        if model.__name__ == class_name and model.bind_tools is not BaseChatModel.bind_tools:
            used = inspect.unwrap(model.bind_tools).__code__.co_names
            if not {"bind", "bind_tools", "RunnableBinding"}.intersection(used):
                return False
    return True
