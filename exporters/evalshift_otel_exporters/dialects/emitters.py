"""What is known of particular emitters, where no convention tells it. Most go by instrumentation scope."""

from __future__ import annotations

from functools import lru_cache

from evalshift_otel.messages.transcript import as_text
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message, ModelCall
from evalshift_otel.model.toolsets import read_toolset
from evalshift_otel.model.values import snapshot
from evalshift_otel_exporters.dialects.span import Attributes, SpanData, label
from evalshift_otel_exporters.dialects.values import structure

_LIST_TOOLS = frozenset(
    {
        "ai",
        "gcp.vertex.agent",
        "openinference.instrumentation.langchain",
        "openinference.instrumentation.smolagents",
        "opentelemetry.instrumentation.anthropic",
        "opentelemetry.instrumentation.genai.langchain",
        "opentelemetry.instrumentation.genai.openai",
        "opentelemetry.instrumentation.langchain",
        "opentelemetry.instrumentation.openai.v1",
        "pydantic-ai",
    }
)
AGENT_FRAMEWORK = "agent_framework"  # Microsoft's.
_OPENAI_CLIENT = ("opentelemetry.instrumentation.genai.openai", "opentelemetry.instrumentation.openai")
_OPENLLMETRY_AGENTS = "opentelemetry.instrumentation.openai_agents"
_OPENINFERENCE = "openinference.instrumentation."
SMOLAGENTS = f"{_OPENINFERENCE}smolagents"
_STOCK_NAMES = ("Agent workflow", "AgentExecutor", "LangGraph", "Runnable")


def lists_tools(span: SpanData) -> bool:
    """Whether a model call that has its messages as attributes, and lists no tools, had none."""
    # The Vercel AI SDK's scope has a name that anyone might pick, so one of its attributes must agree.
    is_vercel = span.scope == "gen_ai" and "gen_ai.client.operation.duration" in span.attributes
    return is_vercel or span.scope in _LIST_TOOLS


def shows_output_format(span: SpanData) -> bool:
    """Whether the span would say so if the model had been made to answer in JSON."""
    if "gen_ai.output.type" in span.attributes or "model_request_parameters" in span.attributes:
        return True
    is_clients = span.scope.startswith(_OPENAI_CLIENT) and span.scope != _OPENLLMETRY_AGENTS
    return is_clients and not may_hide_history(span)


def may_hide_history(span: SpanData) -> bool:
    """Whether this is a Responses API call, from an emitter that leaves out `previous_response_id`."""
    return span.scope.startswith(_OPENAI_CLIENT) and (
        span.name == "openai.response" or label(span.attributes, "openai.api.type") == "responses"
    )


def continued_response(span: SpanData) -> str:
    """Microsoft's Agent Framework gives `previous_response_id` as the id of the conversation."""
    named = label(span.attributes, names.CONVERSATION_ID)
    return named if span.scope == AGENT_FRAMEWORK and named.startswith("resp_") else ""


def mend_prompt(span: SpanData, prompt: list[Message]) -> None:
    if span.scope == AGENT_FRAMEWORK:  # It may record its own object around what a tool returned.
        for message in prompt:
            if message["role"] == "tool" and str(message["content"]).startswith('{"type": "function_result"'):
                message["content"] = as_text(structure(message["content"])["result"])
    if span.scope == _OPENLLMETRY_AGENTS:  # An earlier call has its item's id. Its result has the right one.
        requests = [request for message in prompt for request in message.get("tool_calls", ())]
        results = [message["tool_call_id"] for message in prompt if message["role"] == "tool"]
        for request, call_id in zip(requests, results, strict=True):
            if request["id"].startswith("fc_"):
                request["id"] = call_id


def left_open(span: SpanData) -> bool:
    """Whether an OpenInference instrumentor ended the span without marking it as done, as it does a stream
    that was abandoned. Gemini counts tokens in every chunk, and other providers only in the last.
    """
    if span.is_marked_ok or span.error is not None or not span.scope.startswith(_OPENINFERENCE):
        return False
    may_be_geminis_stream = span.scope.endswith(".google_genai") and not span.name.endswith("GenerateContent")
    return may_be_geminis_stream or not span.attributes.get("llm.token_count.completion")


def is_outermost_chain(span: SpanData) -> bool:
    """Whether an OpenInference chain is a whole graph or chain of LangChain's, and no node of one."""
    is_node = '"langgraph_node"' in label(span.attributes, "metadata")
    return span.scope == f"{_OPENINFERENCE}langchain" and not is_node


def speaks_converse(span: SpanData) -> bool:
    """Whether content comes in the blocks of Bedrock's Converse API, which have no `type`."""
    return label(span.attributes, names.PROVIDER, names.SYSTEM) in ("strands-agents", "aws.bedrock")


def agent_name(name: str) -> str:
    """The name, unless it is the one that a framework gives to whatever has none."""
    return "" if name.startswith(_STOCK_NAMES) else name


def refine_by_pydantic_ai(call: ModelCall, attributes: Attributes) -> None:
    """It records more than the conventions: strict tools, the output schema and built-in tools."""
    if isinstance(given := attributes.get("model_request_parameters"), str):
        setup = _pydantic_ai_setup(given)
        call.tools, call.forced = setup.tools, setup.forced
        call.config |= snapshot(setup.config)
        call.mark_incomplete(*setup.flaws)


@lru_cache(maxsize=32)
def _pydantic_ai_setup(text: str) -> ModelCall:
    """A call with nothing but what these parameters say."""
    given = structure(text)
    visibility = given.get("tool_visibility") or {}
    listed = [*given["function_tools"], *(given.get("output_tools") or ())]
    tools = [tool for tool in listed if visibility.get(tool["name"]) != "withheld"]
    # The model gets a deferred tool only by searching for it, which replay cannot offer.
    plain = all(visibility.get(tool["name"], "visible") == "visible" for tool in tools)
    setup = ModelCall(tools=read_toolset(tools) if plain else None)
    if given.get("output_tools") and not given.get("allow_text_output", True):
        setup.forced, setup.config["tool_choice"] = True, "required"
    if given.get("native_tools") or given.get("builtin_tools"):
        setup.mark_incomplete(reasons.BUILT_IN_TOOL)
    if given.get("output_mode") == "native":
        output = given["output_object"]
        details = {key: output[key] for key in ("description", "strict") if output.get(key)}
        schema = {"name": output.get("name") or "response", "schema": output["json_schema"], **details}
        setup.config["response_format"] = {"type": "json_schema", "json_schema": schema}
    return setup
