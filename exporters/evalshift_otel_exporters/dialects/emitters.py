"""What is known of particular emitters, where no convention tells it. They go by instrumentation scope."""

from __future__ import annotations

from evalshift_otel import attributes as names
from evalshift_otel_exporters.dialects.fields import label
from evalshift_otel_exporters.dialects.span import SpanData

_LIST_TOOLS = frozenset(
    {
        "ai",
        "gcp.vertex.agent",
        "openinference.instrumentation.langchain",
        "opentelemetry.instrumentation.anthropic",
        "opentelemetry.instrumentation.genai.langchain",
        "opentelemetry.instrumentation.genai.openai",
        "opentelemetry.instrumentation.langchain",
        "opentelemetry.instrumentation.openai.v1",
        "pydantic-ai",
    }
)
_OPENAI_CLIENT = ("opentelemetry.instrumentation.genai.openai", "opentelemetry.instrumentation.openai")
_STOCK_NAMES = ("Agent workflow", "AgentExecutor", "LangGraph", "Runnable")


def lists_tools(span: SpanData) -> bool:
    """Whether a model call that has its messages as attributes, and lists no tools, had none."""
    # The Vercel AI SDK's scope has a name that anyone might pick, so one of its attributes must agree.
    is_vercel = span.scope == "gen_ai" and "gen_ai.client.operation.duration" in span.attributes
    return is_vercel or span.scope in _LIST_TOOLS


def may_hide_history(span: SpanData) -> bool:
    """Whether this is a Responses API call, from an emitter that leaves out `previous_response_id`."""
    return span.scope.startswith(_OPENAI_CLIENT) and (
        span.name == "openai.response" or label(span.attributes, "openai.api.type") == "responses"
    )


def speaks_converse(span: SpanData) -> bool:
    """Whether content comes in the blocks of Bedrock's Converse API, which have no `type`."""
    return label(span.attributes, names.PROVIDER, names.SYSTEM) in ("strands-agents", "aws.bedrock")


def agent_name(name: str) -> str:
    """The name, unless it is the one that a framework gives to whatever has none."""
    return "" if name.startswith(_STOCK_NAMES) else name
