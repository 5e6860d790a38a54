"""The names of the span attributes that the core reads and writes. Dialects add their emitters' own.

They are spelled out because the constants in `opentelemetry-semantic-conventions` are deprecated.
"""

from __future__ import annotations

from collections.abc import Mapping

SCOPE = "evalshift_otel"
"""The instrumentation scope of our spans."""

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
AGENT_NAME = "gen_ai.agent.name"
WORKFLOW_NAME = "gen_ai.workflow.name"
CONVERSATION_ID = "gen_ai.conversation.id"
SESSION_ID = "session.id"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
TOOL_NAME = "gen_ai.tool.name"
TOOL_CALL_ID = "gen_ai.tool.call.id"
DATA_SOURCE = "gen_ai.data_source.id"
ERROR_TYPE = "error.type"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
SERVICE_NAME = "service.name"
SERVICE_VERSION = "service.version"

SUITE = "evalshift.suite"
KEPT = "evalshift.kept"
"""Our sampler puts it on another emitter's run that it drew, so that there is no second draw."""
TOOLSET_REF = "evalshift.toolset.ref"

# Only with EVALSHIFT_EXPORT_CONTENT.
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
RECORD = "evalshift.record"

# Values of OPERATION.
INVOKE_AGENT = "invoke_agent"
INVOKE_WORKFLOW = "invoke_workflow"
EXECUTE_TOOL = "execute_tool"
CHAT = "chat"
GENERATE_CONTENT = "generate_content"
RETRIEVAL = "retrieval"

OPENINFERENCE_KIND = "openinference.span.kind"
TRACELOOP_KIND = "traceloop.span.kind"
TRACELOOP_REQUEST_TYPE = "llm.request.type"
SYSTEM = "gen_ai.system"

_MARKS = (OPERATION, OPENINFERENCE_KIND, TRACELOOP_KIND, TRACELOOP_REQUEST_TYPE, SYSTEM)


def is_genai(attributes: Mapping[str, object] | None) -> bool:
    """Whether a span with these attributes may be part of an agent's run."""
    return attributes is not None and any(mark in attributes for mark in _MARKS)


def conversation_id(attributes: Mapping[str, object] | None) -> str | None:
    """The conversation that span attributes, or baggage, name."""
    value = attributes and (attributes.get(CONVERSATION_ID) or attributes.get(SESSION_ID))
    return str(value) if value else None


def host_of(address: str, port: int = 0) -> str:
    """The host, with any unusual port. `address` may be a whole URL, as some emitters give it."""
    host = address.partition("://")[2] or address
    host = host.partition("/")[0].partition("?")[0].rpartition("@")[2].lower()
    return f"{host}:{port}" if host and ":" not in host and port not in (0, 80, 443) else host
