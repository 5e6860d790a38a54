"""LangChain's messages and results as tracers serialise them, given back the shape of its objects."""

from __future__ import annotations

from types import SimpleNamespace

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import chat, langchain
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.toolsets import NO_TOOLS
from evalshift_otel_exporters.dialects import calls


def read(call: ModelCall, messages: Json, settings: Json, generation: Json) -> None:
    """`generation` is the reply's `message` and perhaps its `generation_info`, or None if there was none."""
    langchain.read_request(call, list(map(_message, messages)), settings, NO_TOOLS)
    if not generation:
        return calls.no_reply(call)
    generated = SimpleNamespace(
        message=_message(generation["message"]), generation_info=generation.get("generation_info")
    )
    usage = {"input_tokens": call.input_tokens, "output_tokens": call.output_tokens}
    return langchain.read_reply(
        call, SimpleNamespace(generations=[[generated]], llm_output={"token_usage": usage})
    )


def _message(given: Json) -> SimpleNamespace:
    fields: Json = {"name": None, **given.get("kwargs", given)}
    if not fields.get("tool_calls"):  # Older versions of Langfuse record only the provider's own.
        requests = chat.requests_in({"tool_calls": fields.get("additional_kwargs", {}).get("tool_calls")})
        fields["tool_calls"] = [{"id": id_, "name": name, "args": args} for id_, name, args in requests]
    return SimpleNamespace(**fields)
