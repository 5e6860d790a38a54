"""A request's settings, in the spellings that the CLI replays."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.messages import request_fields, tool_choice
from evalshift_otel.model import reasons
from evalshift_otel.model.gemini_schema import json_schema, snake_keys
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.values import snapshot

RECORDED = ("temperature", "top_p", "max_tokens")
"""The settings that the GenAI conventions have attributes for."""

_KEPT = frozenset({*request_fields.REPLAYED, *request_fields.IGNORED})


def read_fields(call: ModelCall, body: Mapping[str, Json], own: Collection[str]) -> None:
    """Class every field of a request as it was sent, but for the `own` that its reader has dealt with.

    `own` is in snake case, and `body` in either. Note the tools first.
    """
    fields = {name: value for name, value in snake_keys(body).items() if name not in own}
    call.unknown_fields = tuple(sorted(fields.keys() - request_fields.KNOWN))
    configure(call, fields)


def configure(call: ModelCall, request: Mapping[str, Any]) -> None:
    """Note the settings among a request's fields, and what they rule out. Note the tools first."""
    call.config = snapshot(pick(request))
    tool_choice.apply(call)
    for name, reason in request_fields.HIDING.items():
        if request.get(name) not in (None, False, "", []):
            call.mark_incomplete(reason)
    if call.model.endswith(":online") or "@preset/" in call.model:  # OpenRouter's short forms.
        call.mark_incomplete(reasons.CONTEXT_HIDDEN)
    if _inside(request, "prompt_cache_options").get("prewarm"):  # It asks for no reply.
        call.mark_incomplete(reasons.REPLY_STOPPED)


def has_output_format(call: ModelCall) -> bool:
    return "response_format" in call.config or "response_mime_type" in call.config


def pick(request: Mapping[str, Any]) -> dict[str, Any]:
    """The settings to record from a request of any provider."""
    text, output = _inside(request, "text"), _inside(request, "output_config")
    nested = {
        "verbosity": text.get("verbosity"),
        "reasoning_effort": output.get("effort"),
        "task_budget": output.get("task_budget"),
        "tool_choice": request.get("function_call"),
    }
    config: dict[str, Any] = {}
    for name, value in (*request.items(), *nested.items()):
        name = request_fields.SYNONYMS.get(name, name)
        if name in _KEPT and _is_set(value):
            config.setdefault(name, value)
    if "tool_choice" in config:
        config["tool_choice"] = tool_choice.respelled(config["tool_choice"])

    form = text.get("format") or output.get("format") or output.get("textFormat")
    form = _response_format(form or request.get("output_format")) or _ollama_format(request.get("format"))
    if form:
        config["response_format"] = form
    if "response_schema" in config:
        config["response_schema"] = json_schema(config["response_schema"])
        if config.get("response_mime_type") == "text/x.enum":
            config.update(_enum_as_json(config["response_schema"]))
    return config


def _is_set(value: Any) -> bool:
    if isinstance(value, (list, dict)):
        return any(item is not None for item in (value.values() if isinstance(value, dict) else value))
    return value is not None


def _inside(request: Mapping[str, Any], name: str) -> dict[str, Any]:
    return holder if isinstance(holder := request.get(name), dict) else {}


def _response_format(form: Any) -> Json:
    """The Responses API's, Anthropic's or Bedrock's output format, as Chat Completions spells it."""
    if not isinstance(form, dict) or form.get("type") == "text":
        return None
    if form.get("type") != "json_schema":
        return form
    details = {key: value for key, value in form.items() if key != "type"}
    if bedrock := _inside(form, "structure").get("jsonSchema"):
        details = {**bedrock, "schema": parse(bedrock["schema"])}
    return {"type": "json_schema", "json_schema": {"name": "response", **details}}


def _ollama_format(form: Any) -> Json:
    if isinstance(form, dict) and form:
        return _response_format({"type": "json_schema", "schema": form})
    return {"type": "json_object"} if form == "json" else None


def _enum_as_json(choices: Json) -> dict[str, Json]:
    """Only Gemini can answer with a bare value of an enum. Other providers need an object around it."""
    schema = {"type": "object", "properties": {"value": choices}, "required": ["value"]}
    return {"response_mime_type": "application/json", "response_schema": schema}
