"""The protocols in which models are called. Each is known by a request's path and body, whatever its host."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.messages import anthropic, chat, cohere, converse, gemini, ollama, replies, responses
from evalshift_otel.messages.api import MALFORMED, bedrock_events, json_lines, server_events
from evalshift_otel.model import attributes, reasons
from evalshift_otel.model.records import ModelCall, Source
from evalshift_otel.model.values import text_of

AZURE = "azure.ai.openai"
_BEDROCK = "aws.bedrock"
_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")  # How JSON begins if it is one, perhaps after a BOM.


class Protocol(NamedTuple):
    api: ModuleType
    """The module that reads its requests and replies."""
    provider: str
    """Unless the URL tells of another."""
    last_event: bytes = b""
    """The line that marks a stream's last event. Some clients stop there, and never close the response."""
    reply_mark: bytes = b""
    """If other services take such requests too: a pattern for what a model's reply has, from its start."""
    events_in: Callable[[bytes], Iterable[Json]] = server_events

    def read_request(self, call: ModelCall, body: Json) -> None:
        try:
            self.api.read_request(call, body)
        except MALFORMED:
            call.input = None
            call.mark_incomplete(reasons.UNREADABLE)
        call.model = text_of(call.model)

    def decode(self, data: bytes) -> Json:
        """From a reply's bytes, streamed or not, its unstreamed body. None if they stop short of its end."""
        # By the bytes: some servers mislabel a stream, and some ignore a request for one.
        if _OBJECT.match(data) and self.events_in is not json_lines:
            return parse(data)
        events = list(self.events_in(data))
        return None if any(map(replies.error_in, events)) else self.api.join_stream(events)


_CHAT = Protocol(chat, "openai", b"data: [DONE]\n")
_RESPONSES = Protocol(responses, "openai", b"event: response.completed\n")
_ANTHROPIC = Protocol(anthropic, "anthropic", b"event: message_stop\n")
_GEMINI = Protocol(gemini, "gcp.gen_ai")
_MAYBE_ANTHROPIC = _ANTHROPIC._replace(reply_mark=b"stop_reason|message_start")
_COHERE = Protocol(cohere, "cohere", b"event: message-end\n", b"finish_reason|message-start")
_OLLAMA = Protocol(ollama, "ollama", reply_mark=rb'"done"\s*:|^{"error"', events_in=json_lines)
_CONVERSE = Protocol(converse, _BEDROCK, events_in=bedrock_events)
_INVOKE = _ANTHROPIC._replace(provider=_BEDROCK, events_in=bedrock_events)


class Endpoint(NamedTuple):
    protocol: Protocol | None
    """None if we cannot read it."""
    endings: tuple[str, ...]
    shapes: tuple[str, ...]
    """A call's body has all the fields of one of these."""
    before: str = ""
    """A pattern for what precedes the ending. Its group is the model."""
    is_distinctive: bool = False
    """Whether nothing but a model has such a path."""


_ON_BEDROCK = r"/model/(.+)"
_INVOKING = ("/invoke", "/invoke-with-response-stream")
_PREDICTING = (":rawPredict", ":streamRawPredict")
_ON_VERTEX = r"/publishers/{}/models/(?!count-tokens)([^/]+)"
_GENERATING = (":generateContent", ":streamGenerateContent")
_CONVERSING = ("/converse", "/converse-stream")
_CHAT_SHAPES = (
    *(f"{field} messages" for field in ("model", "model_id", "max_tokens", "temperature", "tools")),
    "model input.messages",
)

# The first that fits is taken.
_ENDPOINTS = (
    Endpoint(_CHAT, ("/chat/completions",), ("messages",), r"(?:/openai/deployments/([^/]+))?", True),
    Endpoint(_RESPONSES, ("/responses",), ("model input", "model previous_response_id", "prompt.id")),
    Endpoint(_ANTHROPIC, ("/v1/messages",), ("model messages",)),
    Endpoint(_MAYBE_ANTHROPIC, ("/messages",), ("model messages",)),
    Endpoint(_ANTHROPIC, _PREDICTING, ("messages",), _ON_VERTEX.format("anthropic"), True),
    Endpoint(_CHAT, _PREDICTING, ("messages",), _ON_VERTEX.format("mistralai"), True),
    Endpoint(_GEMINI, _GENERATING, ("contents",), r"/([^/]+)", True),
    Endpoint(_CONVERSE, _CONVERSING, ("messages", "promptVariables"), _ON_BEDROCK, True),
    Endpoint(_INVOKE, _INVOKING, ("anthropic_version messages",), _ON_BEDROCK),
    Endpoint(_OLLAMA, ("/api/chat",), ("model messages",)),
    Endpoint(_COHERE, ("/v2/chat",), ("model messages",)),
    Endpoint(_CHAT, ("/invocations",), ("messages",), r"/serving-endpoints/([^/]+)"),  # Databricks.
    Endpoint(_CHAT, ("/ml/v1/text/chat", "/ml/v1/text/chat_stream"), ("model_id messages",)),  # watsonx.
    # The deployments of watsonx have stored prompts.
    Endpoint(None, ("/text/chat", "/text/chat_stream"), ("messages",)),
    Endpoint(None, ("/text/generation", "/text/generation_stream"), ("model_id input",)),
    Endpoint(None, ("/invocations", "/invocations-response-stream"), ("messages",), r"/endpoints/[^/]+"),
    Endpoint(None, _GENERATING, ("request.contents",)),
    Endpoint(None, ("",), ("messages",), r"/ai/run/.+"),  # Cloudflare.
    Endpoint(None, _INVOKING, ("messages", "message", "prompt"), r"/model/(?!stability\.).+"),
    Endpoint(None, _INVOKING, ("inputText",), r"/model/.*titan-t.+"),  # Titan's embeddings have it too.
    Endpoint(None, _PREDICTING, ("messages", "prompt"), _ON_VERTEX.format("[^/]+")),
    Endpoint(None, ("/completions", "/v1/complete", "/api/generate", "/v1/generate"), ("model prompt",)),
    Endpoint(None, ("/completions",), ("prompt",), r"/openai/deployments/[^/]+"),
    Endpoint(None, ("/agents/completions",), ("agent_id messages",)),
    Endpoint(None, ("/v1/conversations",), ("model inputs", "agent_id inputs")),
    Endpoint(None, ("/interactions",), ("model input", "agent input")),
    Endpoint(None, ("/v1/chat",), ("model message",)),
    Endpoint(None, ("/runs",), ("assistant_id",), r"/v1/threads(?:/thread_\w+)?"),
    # Whatever else is sent a chat with a model or its settings, unless only to count its tokens.
    Endpoint(None, ("",), _CHAT_SHAPES, r"(?i)^(?!.*(?:token(?:s|iz|_?count)|count[_-]?token)).*"),
)
_ENDINGS = tuple({ending: None for endpoint in _ENDPOINTS for ending in endpoint.endings if ending})

_PROVIDERS = {
    "gcp.vertex_ai": r"aiplatform\.[^/]*googleapis\.com/|.*/publishers/[^/]+/models/",
    "gcp.gemini": r"generativelanguage\.googleapis\.com/",
    AZURE: r"(?:openai|cognitiveservices)\.azure\.\w+/|ai\.azure\.com/.*openai/|.*/openai/deployments/",
    "azure.ai.inference": r"(?:ai\.azure|inference\.ml\.azure)\.com/",
    _BEDROCK: r"bedrock-[\w.-]+\.(?:amazonaws\.com|api\.aws)/",
    "anthropic": r"api\.anthropic\.com/",
    "cohere": r"api\.cohere\.(?:com|ai)/",
    "deepseek": r"api\.deepseek\.com/",
    "groq": r"api\.groq\.com/",
    "mistral_ai": r"mistral\.ai/",
    "perplexity": r"api\.perplexity\.ai/",
    "x_ai": r"api\.x\.ai/",
}
"""The names that the GenAI conventions give, each with a pattern for the end of the host, and the path."""


def may_be_call(method: str, url: str, body: object = None) -> bool:
    """The quick test that all of the application's requests get. `body` is what is at hand of theirs."""
    if method.upper() != "POST":
        return False
    if url.partition("?")[0].rstrip("/").endswith(_ENDINGS):
        return True
    if type(body) is bytes:
        return body.startswith(b"{") and b'"messages"' in body and b'"role"' in body
    return (type(body) is dict or (type(body) is str and body.startswith("{"))) and "messages" in body


def is_cached(headers: Mapping[str, str]) -> bool:
    """Whether LiteLLM's proxy sent what the model had answered to a request that was only similar.

    It gives its cache's key with any hit, and a similarity with any search by meaning, hit or miss.
    """
    return "x-litellm-semantic-similarity" in headers and bool(headers.get("x-litellm-cache-key"))


class Place(NamedTuple):
    """All that a URL tells."""

    url: str
    """Unquoted, since libraries differ in that."""
    host: str
    attributes: dict[str, str | int]
    provider: str
    endpoints: list[tuple[Endpoint, str]]
    """Those that have such a path, each with the model that the URL names, if it does."""


@lru_cache(256)
def place_of(url: str) -> Place:
    parts = urlsplit(url)
    host, path = parts.hostname or "", unquote(parts.path).rstrip("/")
    port = parts.port or (443 if parts.scheme == "https" else 80)
    providers = (name for name, end in _PROVIDERS.items() if re.match(f"([^/]*[.-])?({end})", host + path))
    endpoints = [
        (endpoint, found[1] if found.lastindex else "")
        for endpoint in _ENDPOINTS
        if path.endswith(endpoint.endings)
        and (found := re.search(f"{endpoint.before}(?:{'|'.join(endpoint.endings)})$", path))
    ]
    server: dict[str, str | int] = {attributes.SERVER_ADDRESS: host, attributes.SERVER_PORT: port}
    return Place(
        unquote(url), attributes.host_of(url), server if host else {}, next(providers, ""), endpoints
    )


def recognise(place: Place, data: bytes | None) -> tuple[Protocol | None, ModelCall, Json] | None:
    """The protocol, the call as far as the URL tells, and the body, if this request is a model call.

    `data` is None if the body cannot be seen without using it up. The protocol is None if we cannot read it.
    """
    body = None
    if place.endpoints and data and _OBJECT.match(data):
        with suppress(ValueError):
            body = parse(data)
    for (protocol, _, shapes, _, is_distinctive), model in place.endpoints:
        if body is None and (is_distinctive or (place.provider and protocol)):
            return None, ModelCall(), None
        if body and any(all(_has(body, field) for field in shape.split()) for shape in shapes):
            call = ModelCall(source=Source.HOOK, model=text_of(body.get("model") or model), server=place.host)
            call.provider = place.provider or (protocol.provider if protocol else "")
            call.operation = attributes.GENERATE_CONTENT if protocol is _GEMINI else attributes.CHAT
            return protocol, call, body
    return None


def _has(body: Json, field: str) -> bool:
    name, _, inner = field.partition(".")
    value = body.get(name)
    if name == "messages":  # Chat services have these too, but they give them no roles.
        return bool(value) and isinstance(value, list) and isinstance(value[0], dict) and "role" in value[0]
    return isinstance(value, dict) and inner in value if inner else value is not None
