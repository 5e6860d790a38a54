"""The Vercel AI SDK's `ai.*` spans. From version 7 it follows the GenAI conventions unless told otherwise."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages.content import blocks_in, pieces, result_pieces
from evalshift_otel.messages.transcript import Result, Turn, block, prompt_of
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, ModelCall, Record
from evalshift_otel_exporters.dialects import calls, emitters, steps
from evalshift_otel_exporters.dialects.span import SpanData, failure_of, first, label
from evalshift_otel_exporters.dialects.values import looks_cut, structure

_RUNS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")


def read(span: SpanData) -> Record | None:
    fields = span.attributes
    operation = label(fields, "ai.operationId")
    if not operation or names.OPERATION in fields:
        return None
    if operation in _RUNS:
        return Agent(name=label(fields, "ai.telemetry.functionId"), failure=failure_of(span))
    if operation == "ai.toolCall":
        arguments = first(fields, "ai.toolCall.args", "ai.toolCall.input")
        return steps.tool_run(span, arguments, first(fields, "ai.toolCall.result", "ai.toolCall.output"))
    return calls.model_call(span, _read_call) if operation.rpartition(".")[0] in _RUNS else None


def _read_call(call: ModelCall, span: SpanData) -> None:
    fields = span.attributes
    call.input = prompt_of(map(_turn, structure(fields.get("ai.prompt.messages")) or ()))

    text = first(fields, "ai.response.text", "ai.response.object")
    if looks_cut(span, text):
        raise Refused(reasons.TRUNCATED)
    requests = structure(fields.get("ai.response.toolCalls")) or []
    if text is not None or requests:
        blocks = [{"type": "text", "text": text}, *({**asked, "type": "tool-call"} for asked in requests)]
        calls.answer(call, [_turn({"role": "assistant", "content": blocks})])
    calls.offer(call, fields.get("ai.prompt.tools"), lists_tools=emitters.lists_tools(span))
    calls.configure(call, fields, tool_choice=_tool_choice(structure(fields.get("ai.prompt.toolChoice"))))
    calls.finish(call, fields.get("ai.response.finishReason"), streamed=True)
    calls.doubt_json_answer(call)


def _tool_choice(choice: Json) -> Json:
    if not choice or choice["type"] == "auto":  # Recorded whether or not it was asked for.
        return None
    return {"type": "function", "name": choice["toolName"]} if choice["type"] == "tool" else choice["type"]


def _turn(message: Json) -> Turn:
    """Before version 5, `input` was `args` and `output` was a bare `result`."""
    blocks = blocks_in(message["content"])
    built_in = [block(part["type"]) for part in blocks if part.get("providerExecuted")]
    blocks = [part for part in blocks if not part.get("providerExecuted")]
    return Turn(
        message["role"],
        [*pieces(blocks, besides=("tool-call", "tool-result")), *built_in],
        [
            (part.get("toolCallId"), part["toolName"], part.get("input", part.get("args")))
            for part in blocks
            if part["type"] == "tool-call"
        ],
        [_result(part) for part in blocks if part["type"] == "tool-result"],
    )


def _result(part: Json) -> Result:
    output = part.get("output") or {"type": "json", "value": part["result"]}
    said = result_pieces(output.get("value", output))
    return Result(part.get("toolCallId"), said, part["toolName"], output["type"].startswith("error"))
