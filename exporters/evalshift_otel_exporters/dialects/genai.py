"""The OpenTelemetry GenAI conventions, on attributes, span events or log records."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import any_format, content, converse
from evalshift_otel.messages.transcript import Result, Turn, prompt_of
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, HeldHistory, ModelCall, Record, Role, ToolRun
from evalshift_otel.model.toolsets import NO_TOOLS, NotAFunction
from evalshift_otel_exporters.dialects import calls, emitters, steps
from evalshift_otel_exporters.dialects.span import SpanData, SpanEvent, failure_of, first, label
from evalshift_otel_exporters.dialects.values import UNUSABLE, is_placeholder, looks_cut, loose, structure

INSTRUCTIONS = "gen_ai.system_instructions"
_INFERENCE = (names.CHAT, names.GENERATE_CONTENT, "text_completion")
# The last two are from before the conventions had messages with parts.
_INPUT = (names.INPUT_MESSAGES, "gen_ai.prompt")
_OUTPUT = (names.OUTPUT_MESSAGES, "gen_ai.completion")
_DETAILS = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")
_STREAMED = ("gen_ai.request.stream", "gen_ai.is_streaming", "gen_ai.response.time_to_first_chunk")
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE, _PREVIOUS_RESPONSE = "gen_ai.choice", "gen_ai.request.previous_response.id"
# How JSON for parts begins, even if it is cut. Plain text may begin with a bracket or brace too.
_PARTS = re.compile(r'\s*(?:\[\s*(?:\{\s*(?:"|$)|\]\s*$)|\{\s*"(?:type|content|parts|role)")')


def read(span: SpanData) -> Record | None:
    operation = _operation(span)
    if operation in _INFERENCE:
        return calls.model_call(_with_details(span), _read_call, may_lack_attributes=True)
    if operation == names.EXECUTE_TOOL:
        return _tool(span)
    if operation in (names.INVOKE_AGENT, names.INVOKE_WORKFLOW):
        return _agent(span, Role.AGENT if operation == names.INVOKE_AGENT else Role.FLOW)
    if operation == names.RETRIEVAL:
        name = label(span.attributes, names.DATA_SOURCE) or span.name
        query = label(span.attributes, "gen_ai.retrieval.query.text")
        return steps.retrieval(name, query, loose(span.attributes.get("gen_ai.retrieval.documents")))
    return None


def _operation(span: SpanData) -> str:
    fields = span.attributes
    if operation := label(fields, names.OPERATION):
        return operation
    # The operation may be among the dropped attributes, but a span's name begins with its operation too.
    if span.dropped_attributes and any(key.startswith("gen_ai.") for key in fields):
        return span.name.partition(" ")[0]
    has_content = first(fields, *_INPUT) or any(event.name.startswith("gen_ai.") for event in span.events)
    return names.CHAT if has_content and label(fields, *calls.MODEL) else ""


def _with_details(span: SpanData) -> SpanData:
    """With the attributes of its detail events, which win: ADK has tool schemas only there."""
    details = [pair for event in span.events if event.name in _DETAILS for pair in event.attributes.items()]
    return replace(span, attributes={**span.attributes, **dict(details)}) if details else span


def _read_call(call: ModelCall, span: SpanData) -> None:
    fields = span.attributes
    if fields.get("anthropic.content.truncated"):
        raise Refused(reasons.CONTENT_SHORTENED)
    if span.dropped_events and any(event.name.startswith("gen_ai.") for event in span.events):
        raise Refused(reasons.EVENTS_EVICTED)
    given = first(fields, *_INPUT)
    if given is None:
        prompt, replies = _messages_in_events(span)
    else:
        prompt, replies = _turns(span, given), _turns(span, first(fields, *_OUTPUT))
    call.input = _prompt(span, prompt)
    emitters.mend_prompt(span, call.input)
    if span.scope == emitters.AGENT_FRAMEWORK and call.input[0]["role"] != "system":
        call.mark_incomplete(reasons.CONTEXT_HIDDEN)  # The instructions may be on the agent's span alone.
    if replies:
        calls.answer(call, replies, choices=fields.get("gen_ai.request.choice.count"))
    definitions = fields.get(names.TOOL_DEFINITIONS)
    if given is not None or definitions is not None:
        calls.offer(call, definitions, lists_tools=emitters.lists_tools(span))
    calls.configure(call, fields)
    emitters.refine_by_pydantic_ai(call, fields)
    _note_held_history(call, span)
    listed = fields.get("gen_ai.response.finish_reasons") or ()
    calls.finish(
        call,
        *([listed] if isinstance(listed, str) else listed[:1]),
        fields.get("anthropic.message.stop_reason"),
        replies and replies[0].finish_reason,
        streamed=any(map(fields.get, _STREAMED)),
    )
    if not emitters.shows_output_format(span):
        calls.doubt_json_answer(call)
    # Some SDKs drop the first attributes of a full span and others the last, so both ends must be there.
    has_start = names.REQUEST_MODEL in fields and call.input[0]["role"] == "system"
    if span.dropped_attributes and not (has_start and definitions and replies and call.finish_reasons):
        raise Refused(reasons.ATTRIBUTES_EVICTED)


def _turns(span: SpanData, given: Any) -> list[Turn]:
    read_result = (converse if emitters.speaks_converse(span) else content).result_pieces
    return [any_format.turn(message, read_result) for message in structure(given) or ()]


def _prompt(span: SpanData, turns: list[Turn]) -> Json:
    if not turns:
        raise Refused(reasons.NO_CONTENT)
    given = span.attributes.get(INSTRUCTIONS)
    if isinstance(given, str) and not _PARTS.match(given):
        if looks_cut(span, given):
            raise Refused(reasons.TRUNCATED)
        given = [{"type": "text", "content": given}]
    instructions = [piece for piece in any_format.said_in_parts(structure(given) or ()) if piece]
    found = prompt_of([Turn("system", instructions), *turns] if instructions else turns)
    return found[1:] if instructions and found[:1] == found[1:2] else found


def _note_held_history(call: ModelCall, span: SpanData) -> None:
    previous = label(span.attributes, _PREVIOUS_RESPONSE) or emitters.continued_response(span)
    roles = [message["role"] for message in call.input]
    if previous and "assistant" in roles:  # It may be the held history, or come on top of it.
        call.mark_incomplete(reasons.HISTORY_LOST)
    elif previous or (call.response_id or "").startswith("resp_"):
        call.held = HeldHistory(previous or None, instructions=int(INSTRUCTIONS in span.attributes))
    if not previous and emitters.may_hide_history(span):
        if span.attributes.get("gen_ai.conversation.compacted"):
            call.mark_incomplete(reasons.HISTORY_LOST)
        else:
            calls.doubt_history(call)


def _tool(span: SpanData) -> ToolRun | None:
    fields = span.attributes
    # Strands records the arguments and the result as events.
    events = {event.name: event.attributes for event in span.events}
    arguments = first(fields, names.TOOL_ARGUMENTS, "tool_arguments")
    arguments = arguments or events.get("gen_ai.tool.message", {}).get("content")
    result = first(fields, names.TOOL_RESULT, "tool_response", "anthropic.tool_result.content")
    result = events.get(_CHOICE, {}).get("message") if result is None else result
    is_cut = fields.get("anthropic.content.truncated")
    tool = steps.tool_run(span, arguments, None if is_cut else result, name=span.name.partition(" ")[2])
    return None if tool.name == "(merged tools)" else tool  # ADK's summary of parallel calls.


def _agent(span: SpanData, role: Role) -> Agent:
    fields = span.attributes
    name = label(fields, names.AGENT_NAME if role is Role.AGENT else names.WORKFLOW_NAME)
    agent = Agent(role=role, name=emitters.agent_name(name), failure=failure_of(span))
    if definitions := fields.get(names.TOOL_DEFINITIONS):
        try:
            agent.tools = calls.toolset_of(definitions)
        except NotAFunction:
            agent.mark_incomplete(reasons.BUILT_IN_TOOL)
        except UNUSABLE as error:
            if isinstance(error, Refused):
                agent.mark_incomplete(error.reason)
    elif span.scope.startswith("strands.") and not (
        span.dropped_attributes or "gen_ai.agent.tools" in fields
    ):
        agent.tools = NO_TOOLS  # Strands always names an agent's tools, if it has any.
    return agent


def _messages_in_events(span: SpanData) -> tuple[list[Turn], list[Turn]]:
    """The prompt and the reply by the older conventions, with an event or log record for each message."""
    prompt, replies = [], []
    is_converse = emitters.speaks_converse(span)
    for event in span.events:
        if role := _ROLES.get(event.name):
            prompt.append(_event_turn({"role": role, **_event_body(event)}, is_converse))
        elif event.name == _CHOICE and not (body := _event_body(event)).get("index"):
            given = body.get("message", body)
            fields = given if isinstance(given, dict) else {"content": given}
            turn = _event_turn({"tool_calls": body.get("tool_calls"), **fields}, is_converse)
            replies.append(turn._replace(finish_reason=body.get("finish_reason")))
    return [turn for turn in prompt if turn.said or turn.role != "system"], replies


def _event_body(event: SpanEvent) -> Json:
    body = first(event.attributes, "body", "gen_ai.event.content")
    return event.attributes if body is None else structure(body)


def _event_turn(fields: Json, is_converse: bool) -> Turn:
    said = fields.get("content")
    if is_placeholder(said):
        raise Refused(reasons.NO_CONTENT)
    if isinstance(said, dict) and "parts" in said:  # Google's emitters log Gemini's own contents.
        return any_format.turn({**said, "role": "system"} if fields.get("role") == "system" else said)
    if is_converse and isinstance(said, str) and said.startswith("["):
        said = structure(said)
    if is_converse and isinstance(said, list):
        turn = converse.turn({**fields, "content": said})
        is_bare_result = turn.role == "tool" and not turn.results
        return Turn("tool", results=[Result(None, list(turn.said))]) if is_bare_result else turn
    return any_format.turn(fields)
