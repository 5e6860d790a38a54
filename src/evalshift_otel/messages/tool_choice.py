"""Which tools a request lets, or makes, the model call."""

from __future__ import annotations

from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model.gemini_schema import snake_keys
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.toolsets import Toolset

_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required", "validated": "auto"}


def respelled(choice: Any) -> Any:
    """For a `tool_choice` that the CLI would not understand, the one that means the same."""
    if isinstance(choice, bool):  # LangChain takes these, and a tool's name, for most providers.
        return "required" if choice else "auto"
    if isinstance(choice, str):
        return _MODES.get(choice.lower()) or _named(choice)
    if isinstance(choice, list):  # LangChain's names for Gemini's `allowed_function_names`.
        return {"type": "allowed_tools", "mode": "required", "tools": [_named(name) for name in choice]}
    if not isinstance(choice, dict):
        return choice
    if choice.get("type", "function") == "function" and "name" in choice:  # Responses, or `function_call`.
        return _named(choice["name"])
    if len(choice) == 1:  # Bedrock's.
        [(kind, details)] = choice.items()
        if isinstance(details, dict):
            return _named(details.get("name")) if kind == "tool" else _MODES.get(kind, choice)
    return choice


def _named(name: Json) -> Json:
    return {"type": "function", "function": {"name": name}}


def apply(call: ModelCall) -> None:
    """Note whether a call is forced. Replay knows no list of allowed tools, so the others are left out."""
    choice = call.config.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools") or choice
        choice = allowed["mode"]
        if _narrow(call, [(tool.get("function") or tool).get("name") for tool in allowed["tools"]]):
            call.config["tool_choice"] = choice
    mode = choice.get("type") if isinstance(choice, dict) else choice
    call.forced = _apply_geminis(call) or mode in ("required", "any", "tool", "function")


def _apply_geminis(call: ModelCall) -> bool:
    calling = snake_keys(snake_keys(call.config.get("tool_config", {})).get("function_calling_config", {}))
    mode, names = str(calling.get("mode")).upper(), calling.get("allowed_function_names")
    if names and not (mode == "ANY" and len(names) == 1):  # The CLI makes that a choice of the one tool.
        _narrow(call, names)
    if mode == "VALIDATED":  # The model chooses freely, and its calls are held to their schemas.
        call.config["tool_config"] = {"function_calling_config": {"mode": "AUTO"}}
    return mode == "ANY"


def _narrow(call: ModelCall, names: list[Json]) -> bool:
    if call.tools is not None:
        call.tools = Toolset.of([tool for tool in call.tools.tools if tool["name"] in names])
    return call.tools is not None
