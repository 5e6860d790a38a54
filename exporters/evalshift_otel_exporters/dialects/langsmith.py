"""LangSmith's OpenTelemetry mode. A run's inputs and outputs are JSON, a model call's in its own format."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import chat
from evalshift_otel.messages.content import blocks_in
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import ModelCall, Record, Role
from evalshift_otel_exporters.dialects import bodies, calls, steps
from evalshift_otel_exporters.dialects.span import SpanData, label, prefixed
from evalshift_otel_exporters.dialects.values import loose, structure

_INPUTS, _OUTPUTS, _METADATA = "gen_ai.prompt", "gen_ai.completion", "langsmith.metadata."
_THREAD = tuple(f"{_METADATA}{name}_id" for name in ("session", "thread", "conversation"))


def read(span: SpanData) -> Record | None:
    # Other emitters' spans may be given a kind, for LangSmith to show them by.
    if span.scope != "langsmith" and "langsmith.trace.name" not in span.attributes:
        return None
    record = _record(span, label(span.attributes, "langsmith.span.kind"))
    if thread := label(span.attributes, *_THREAD):
        record.conversation = Conversation.named(thread)
    return record


def _record(span: SpanData, kind: str) -> Record:
    fields = span.attributes
    if kind == "llm":
        return calls.model_call(span, _read_call)
    if kind in ("tool", "retriever"):
        given, result = loose(fields.get(_INPUTS)), _only(loose(fields.get(_OUTPUTS)), "output", "documents")
        if kind == "tool":
            return steps.tool_run(span, _only(given, "input"), result)
        query = _only(given, "query")
        return steps.retrieval(span.name, query if isinstance(query, str) else "", result)
    if kind != "chain":
        return Record()
    is_agent = label(fields, f"{_METADATA}lc_agent_name") == span.name
    return steps.chain(span, Role.AGENT if is_agent else Role.FLOW, is_whole=span.is_local_root)


def _only(value: Json, *keys: str) -> Json:
    """LangSmith wraps what is no object in one."""
    is_wrapped = isinstance(value, dict) and len(value) == 1 and next(iter(value)) in keys
    return next(iter(value.values())) if is_wrapped else value


def _with_tool_blocks(reply: Json) -> Json:
    """`wrap_anthropic` rewrites a reply that asks for tools in the style of OpenAI's."""
    if "stop_reason" not in reply or not reply.get("tool_calls"):
        return reply
    uses = [
        {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        for call_id, name, arguments in chat.requests_in(reply)
    ]
    return {**reply, "content": [*blocks_in(reply["content"]), *uses]}


def _read_call(call: ModelCall, span: SpanData) -> None:
    fields = span.attributes
    inputs, outputs = structure(fields.get(_INPUTS)), _only(structure(fields.get(_OUTPUTS)), "output")
    if not inputs:
        raise Refused(reasons.NO_CONTENT)
    call.provider = label(fields, f"{_METADATA}ls_provider") or call.provider
    if "model" in inputs:  # A client that `wrap_openai` or `wrap_anthropic` has wrapped.
        bodies.read(call, bodies.as_sent(inputs), outputs and _with_tool_blocks(outputs))
        return
    [messages] = inputs["messages"]
    settings = {name: loose(value) for name, value in prefixed(fields, _METADATA).items()}
    settings["tools"] = structure(fields.get(names.TOOL_DEFINITIONS))
    settings.setdefault("temperature", settings.get("ls_temperature"))
    generations = outputs["generations"][0] if outputs and outputs["generations"] else ()
    bodies.read_langchain(call, messages, settings, generations[0] if generations else None)
    calls.doubt_json_answer(call)
