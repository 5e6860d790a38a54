"""Generation settings, in the spellings that the CLI replays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model.gemini_schema import json_schema, snake_keys
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.values import snapshot

RECORDED = (
    "temperature",
    "top_p",
    "max_tokens",
    "max_output_tokens",
    "response_format",
    "response_mime_type",
    "response_schema",
    "tool_choice",
    "parallel_tool_calls",
    "tool_config",
)
_SYNONYMS = {"max_completion_tokens": "max_tokens", "response_json_schema": "response_schema"}


def pick(request: Mapping[str, Any]) -> dict[str, Any]:
    """The settings to record from a request of any provider."""
    config = {key: request[key] for key in RECORDED if request.get(key) is not None}
    for synonym, key in _SYNONYMS.items():
        if request.get(synonym) is not None:
            config.setdefault(key, request[synonym])
    if "response_schema" in config:
        config["response_schema"] = json_schema(config["response_schema"])

    choice = config.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "function" and "name" in choice:
        config["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
    if form := _output_format(request):
        config["response_format"] = form
    return config


def _output_format(request: Mapping[str, Any]) -> Json:
    """The Responses API's `text.format` or Anthropic's output format, as Chat Completions spells it."""
    holder = request.get("text") or request.get("output_config")
    form = (holder.get("format") if isinstance(holder, dict) else None) or request.get("output_format")
    if not isinstance(form, dict) or form.get("type") == "text":
        return None
    if form.get("type") != "json_schema":
        return form
    details = {key: value for key, value in form.items() if key != "type"}
    return {"type": "json_schema", "json_schema": {"name": "response", **details}}


def configure(call: ModelCall, request: Mapping[str, Json]) -> None:
    """Note a request's settings, and whether they force a tool call."""
    call.config = snapshot(pick(request))
    choice = call.config.get("tool_choice")
    if isinstance(choice, dict):
        choice = choice.get("mode") or choice.get("allowed_tools", {}).get("mode") or choice.get("type")
    calling = snake_keys(call.config.get("tool_config", {})).get("function_calling_config", {})
    call.forced = choice in ("required", "any", "tool", "function") or calling.get("mode") == "ANY"
