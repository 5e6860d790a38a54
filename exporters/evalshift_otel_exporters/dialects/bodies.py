"""A provider's or LangChain's own request and reply, where a span holds them, read as the hooks read them."""

from __future__ import annotations

from types import ModuleType, SimpleNamespace

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import anthropic, chat, converse, gemini, langchain, replies, responses
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.toolsets import NO_TOOLS
from evalshift_otel_exporters.dialects import calls

_FOR_THE_CLIENT = ("extra_body", "extra_headers", "extra_query", "timeout", "http_options")


def as_sent(arguments: Json) -> Json:
    """The body that a client makes of the arguments of its method. Raises `Refused`."""
    fields = {**arguments, **(arguments.get("extra_body") or {})}
    form = fields.get("response_format")
    if fields.get("text_format") or (form and not (isinstance(form, dict) and "type" in form)):
        raise Refused(reasons.SCHEMA_UNKNOWN)  # A class, of which the span has only the name.
    if form and form["type"] == "object":  # A class, as its schema.
        schema = {"name": form.get("title") or "response", "schema": form}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return {name: value for name, value in fields.items() if name not in _FOR_THE_CLIENT}


def _api_of(request: Json, reply: Json, provider: str) -> ModuleType:
    if "contents" in request:
        return gemini
    if "messages" not in request:
        return responses
    if "stopReason" in reply if reply else provider == "aws.bedrock" and "anthropic_version" not in request:
        return converse
    is_anthropics = "stop_reason" in reply if reply else provider in ("anthropic", "aws.bedrock")
    return anthropic if is_anthropics else chat


def read(call: ModelCall, request: Json, reply: Json) -> None:
    """Raises `MALFORMED` or `Refused`. Where the reply has no token counts, those of the span stand."""
    api = _api_of(request, reply, call.provider)
    api.read_request(call, request)
    if not reply:
        return calls.no_reply(call)
    if replies.has_failed(call, reply):
        return None
    used, made, response_id = call.input_tokens, call.output_tokens, call.response_id
    api.read_reply(call, reply)
    call.input_tokens, call.output_tokens = call.input_tokens or used, call.output_tokens or made
    call.response_id = call.response_id or response_id
    ending = reply["choices"][0] if api is chat else reply
    finish = ending.get("finish_reason") or ending.get("stop_reason") or ending.get("status")
    return replies.finish(call, finish, streamed=bool(request.get("stream")))


def read_langchain(call: ModelCall, messages: Json, settings: Json, generation: Json) -> None:
    """LangChain's messages and result as tracers serialise them, given back the shape of its objects.

    `generation` is the reply's `message` and perhaps its `generation_info`, or None if there was none.
    """
    langchain.read_request(call, list(map(_langchain_message, messages)), settings, NO_TOOLS)
    if not generation:
        return calls.no_reply(call)
    generated = SimpleNamespace(
        message=_langchain_message(generation["message"]), generation_info=generation.get("generation_info")
    )
    usage = {"input_tokens": call.input_tokens, "output_tokens": call.output_tokens}
    return langchain.read_reply(
        call, SimpleNamespace(generations=[[generated]], llm_output={"token_usage": usage})
    )


def _langchain_message(given: Json) -> SimpleNamespace:
    fields: Json = {"name": None, **given.get("kwargs", given)}
    listed = fields.get("tool_calls") or fields.get("additional_kwargs", {}).get("tool_calls") or ()
    if all("function" in asked for asked in listed):  # Langfuse may record only the provider's own.
        requests = chat.requests_in({"tool_calls": listed})
        fields["tool_calls"] = [{"id": id_, "name": name, "args": args} for id_, name, args in requests]
    return SimpleNamespace(**fields)
