"""What reading a model call comes to in every dialect: its settings, tools and reply, and their checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import generation, replies
from evalshift_otel.messages.content import Skeleton
from evalshift_otel.messages.transcript import Turn, reply
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons, toolsets
from evalshift_otel.model.records import ModelCall, Record
from evalshift_otel.model.toolsets import NO_TOOLS, NotAFunction, Toolset
from evalshift_otel.model.values import amount, text_of, whole
from evalshift_otel_exporters.dialects.span import Attributes, SpanData, failure_of, first, label
from evalshift_otel_exporters.dialects.values import (
    UNUSABLE,
    holds_placeholder,
    is_placeholder,
    loose,
    structure,
)

MODEL = (
    *(names.REQUEST_MODEL, "llm.request.model_name", "llm.model_name", "langfuse.observation.model.name"),
    *("gen_ai.response.model", "llm.response.model_name"),
)
OUTPUT_TOKENS = (names.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens", "llm.token_count.completion")

_COST = ("llm.cost.total", "gen_ai.cost.total_cost", "gen_ai.usage.cost", "operation.cost")
_ROLES = ("system", "user", "assistant", "tool")
_BYTES_PER_TOKEN, _SPARE_TOKENS = 3, 40
_SETTINGS = (
    *("temperature", "top_p", "top_k", "max_tokens", "seed"),
    *("frequency_penalty", "presence_penalty", "stop_sequences", "reasoning_effort"),
)
_Reader = Callable[[ModelCall, SpanData], None]


def model_call(span: SpanData, read_content: _Reader, *, may_lack_attributes: bool = False) -> ModelCall:
    """`read_content` fills in the prompt, tools and reply, or raises `Refused` to say why it cannot."""
    call = _outline(span)
    try:
        if span.dropped_attributes and not may_lack_attributes:
            raise Refused(reasons.ATTRIBUTES_EVICTED)
        read_content(call, span)
        _check(call)
    except UNUSABLE as error:
        call = _outline(span)
        flaw = reasons.NO_CONTENT if isinstance(error, Skeleton) else reasons.UNREADABLE
        if isinstance(error, Refused):
            flaw = error.reason
        call.mark_incomplete(flaw)
        if span.dropped_attributes and flaw in (reasons.NO_CONTENT, reasons.UNREADABLE):
            call.mark_incomplete(reasons.ATTRIBUTES_EVICTED)
    wants_json = (
        label(span.attributes, "gen_ai.output.type") == "json" or "ai.response.object" in span.attributes
    )
    if wants_json and not generation.has_output_format(call):
        call.mark_incomplete(reasons.SCHEMA_UNKNOWN)
    return call


def _outline(span: SpanData) -> ModelCall:
    """What is recorded even with content off. Emitters mix the conventions here, so all spellings count."""
    fields = span.attributes
    used = first(fields, names.INPUT_TOKENS, "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
    provider = label(fields, names.PROVIDER, names.SYSTEM, "llm.provider", "llm.system")
    server = names.host_of(label(fields, names.SERVER_ADDRESS), whole(fields.get(names.SERVER_PORT)))
    return ModelCall(
        model=label(fields, *MODEL),
        provider=provider,
        server=server or ("azure" if "azure" in provider.lower() else ""),  # Its models have OpenAI's names.
        response_id=label(fields, names.RESPONSE_ID) or None,
        input_tokens=whole(used),
        output_tokens=whole(first(fields, *OUTPUT_TOKENS)),
        cost_usd=amount(first(fields, *_COST)),
        failure=failure_of(span),
    )


def _check(call: ModelCall) -> None:
    if not call.input or is_placeholder(call.output):
        raise Refused(reasons.NO_CONTENT)
    exchanged: list[Json] = [request.arguments for request in call.requested or ()]
    for message in call.input:
        role, content = message["role"], message["content"]
        if role not in _ROLES or (role == "tool" and "tool_call_id" not in message):
            raise Refused(reasons.UNREADABLE)
        if (role != "tool" and is_placeholder(content)) or (role == "user" and not content):
            raise Refused(reasons.NO_CONTENT)
        if role == "tool":
            exchanged.append(content)
        elif "tool_calls" in message:
            exchanged += [request["arguments"] for request in message["tool_calls"]]
    if holds_placeholder(exchanged):  # The rest is kept, so that the call still joins its loop.
        call.mark_incomplete(reasons.CONTENT_SCRUBBED)
    call.model = text_of(call.model)
    call.response_id = text_of(call.response_id) if call.response_id else None
    if call.held and call.held.previous_id:
        call.held = call.held._replace(previous_id=text_of(call.held.previous_id))


def configure(call: ModelCall, attributes: Attributes, **more: Json) -> None:
    """Note the `gen_ai.request.*` settings, and `more` in a provider's spelling. Note the tools first."""
    for key in _SETTINGS:
        if type(value := attributes.get(f"gen_ai.request.{key}")) in (int, float, str, list, tuple):
            more[key] = value
    if schema := structure(attributes.get("gen_ai.request.structured_output_schema")):  # OpenLLMetry's.
        is_format = schema.get("type") in ("text", "json_object")  # Given no schema, it records the format.
        more["output_format"] = schema if is_format else {"type": "json_schema", "schema": schema}
    generation.configure(call, more)


def answer(call: ModelCall, turns: list[Turn], *, choices: object = None) -> None:
    """Note a reply. Several `turns` are alternatives if `choices` were asked for, and else its pieces."""
    if whole(choices) > 1:
        turns = turns[:1]
    if sum(any(turn.said) for turn in turns) > 1:
        raise Refused(reasons.UNREADABLE)
    reply(call, *turns)


def finish(call: ModelCall, *given: object, streamed: bool = False) -> None:
    """The last step in reading a call, whether or not it has a reply."""
    was_answered = call.requested is not None
    replies.finish(call, *given, streamed=streamed and was_answered)
    if not (was_answered or reasons.REPLY_STOPPED in call.flaws):
        no_reply(call)
    if _outgrew_its_first_turn(call):
        call.mark_incomplete(reasons.HISTORY_UNKNOWN)


def _outgrew_its_first_turn(call: ModelCall) -> bool:
    """Whether a Responses API call looks like a first turn, and has more input tokens than one would.

    Frameworks pass `previous_response_id` on without recording it. OpenAI adds next to nothing to a prompt,
    so this bound is far closer than the one that holds for any provider.
    """
    if not (str(call.response_id).startswith("resp_") and replies.is_first_turn(call)):
        return False
    return call.input_tokens > replies.prompt_bytes(call) // _BYTES_PER_TOKEN + _SPARE_TOKENS


def doubt_history(call: ModelCall) -> None:
    """For a Responses API call whose emitter would not show a `previous_response_id`."""
    if all(message["role"] != "assistant" for message in call.input):
        call.mark_incomplete(reasons.HISTORY_UNKNOWN)


def doubt_json_answer(call: ModelCall) -> None:
    """For a call whose emitter may not show an output schema: a bare JSON answer is the sign of one."""
    if not generation.has_output_format(call) and isinstance(loose(call.output.lstrip()), (dict, list)):
        call.mark_incomplete(reasons.SCHEMA_UNKNOWN)


def no_reply(call: ModelCall) -> None:
    """For a call that has a prompt and no reply: it failed, was abandoned, or its reply is hidden."""
    if call.failure is None:
        if call.output_tokens:
            raise Refused(reasons.NO_CONTENT)
        call.mark_incomplete(reasons.CUT_SHORT)


def offer(call: ModelCall, definitions: Any, *, lists_tools: bool = True) -> None:
    """Note the tools listed. Call it after the reply is read, which may show that a list is missing.

    Without a list there were none only if the emitter `lists_tools` whenever there are some.
    """
    if definitions:
        try:
            call.tools = toolset_of(definitions)
        except NotAFunction:
            call.mark_incomplete(reasons.BUILT_IN_TOOL)
    elif not call.requested and (definitions is not None or lists_tools):
        call.tools = NO_TOOLS


def toolset_of(definitions: Any) -> Toolset | None:
    """None if they come without schemas. Raises `NotAFunction` or `Refused`."""
    return _toolset_in(definitions) if isinstance(definitions, str) else _toolset(definitions)


@lru_cache(maxsize=32)
def _toolset_in(text: str) -> Toolset | None:
    return None if is_placeholder(text) else _toolset(structure(text))


def _toolset(definitions: Iterable[Json]) -> Toolset | None:
    tools, bare = [], []
    for given in definitions:
        if isinstance(given, str) and not given.startswith("{"):  # A name alone.
            return None
        tool = structure(given) if isinstance(given, str) else given
        if isinstance(tool.get("parameters"), str):
            tool = {**tool, "parameters": structure(tool["parameters"])}
        body = toolsets.function_in(tool)
        if "name" in body and all(body.get(key) is None for key in toolsets.SCHEMA_KEYS):
            bare.append(tool)
        tools.append(tool)
    toolset = toolsets.read_toolset(tools)
    # Beside others that have schemas, a function with none takes no arguments.
    unknown = bare and (len(bare) == len(tools) or any(tool.get("type") != "function" for tool in bare))
    return None if unknown else toolset


def read_unknown(span: SpanData) -> Record | None:
    """A model call in a convention that no dialect reads is refused, so that it is not lost unseen."""
    fields = span.attributes
    # Embeddings and rerankers name a model too, but make no tokens.
    has_answered = label(fields, *MODEL) and label(fields, *OUTPUT_TOKENS) not in ("", "0")
    is_mlflows = label(fields, "mlflow.spanType").strip('"') in ("LLM", "CHAT_MODEL")
    return model_call(span, _refuse) if has_answered or is_mlflows else None


def _refuse(call: ModelCall, span: SpanData) -> None:
    raise Refused(reasons.UNREADABLE)
