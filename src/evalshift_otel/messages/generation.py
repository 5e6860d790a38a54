"""A request's settings: what each field means for a case, and the spellings that the CLI replays.

One table serves every protocol, with names in snake case. The fields that hold the prompt and the tools are
not here: each format's reader names its own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.model import reasons
from evalshift_otel.model.gemini_schema import json_schema, snake_keys
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.toolsets import Toolset
from evalshift_otel.model.values import snapshot

REPLAYED = (
    *("temperature", "tool_choice", "parallel_tool_calls", "tool_config"),
    *("response_format", "response_mime_type", "response_schema"),
)
"""Recorded, and sent again by the CLI."""

_KINDS = ("regex", "grammar", "ebnf", "structural_tag")
_CONSTRAINTS = (*_KINDS, "guided_choice", *(f"guided_{kind}" for kind in _KINDS))

IGNORED = (
    *_CONSTRAINTS,
    *("top_p", "top_k", "top_a", "min_p", "typical_p", "seed", "logit_bias", "stop"),
    *("max_tokens", "max_output_tokens", "min_tokens", "max_tool_calls", "task_budget"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"),
    *("reasoning", "reasoning_effort", "verbosity", "thinking", "thinking_config", "clear_thinking"),
    *("thinking_budget", "thinking_level", "enable_thinking", "think"),
    *("chat_template_kwargs", "continue_final_message", "safe_prompt", "safety_mode", "num_ctx"),
    # These change the prompt or the model only at times.
    *("truncation", "transforms", "context_management", "models", "fallbacks", "routing_config"),
    *("model_config", "model_selection_config", "access_programs", "enable_enhanced_civic_answers"),
)
"""They shape the reply, but the CLI does not send them. They are recorded, so that `check` can name them."""

SYNONYMS = {
    "max_completion_tokens": "max_tokens",
    "num_predict": "max_tokens",
    "stop_sequences": "stop",
    "random_seed": "seed",
    "tool_choice_option": "tool_choice",
    "function_call": "tool_choice",
    "response_json_schema": "response_schema",
}

_SCHEMAS = ("guided_json", "json_schema")  # vLLM's and llama.cpp's.

CONVERTED = ("text", "output_config", "output_format", "format", "structured_outputs", *_SCHEMAS)
"""Each is recorded as the fields above that mean the same."""

HIDING = {
    **dict.fromkeys(["previous_response_id", "previous_interaction_id"], reasons.HISTORY_LOST),
    **dict.fromkeys(["conversation", "prompt", "cached_content", "thread"], reasons.HISTORY_LOST),
    **dict.fromkeys(["web_search_options", "search_parameters", "search_settings"], reasons.BUILT_IN_TOOL),
    **dict.fromkeys(["enable_search", "data_sources", "mcp_servers", "container"], reasons.BUILT_IN_TOOL),
    **dict.fromkeys(["plugins", "preset", "documents", "prompt_variables"], reasons.CONTEXT_HIDDEN),
    **dict.fromkeys(["compaction", "translation_config"], reasons.CONTEXT_HIDDEN),
    **dict.fromkeys(_CONSTRAINTS, reasons.OUTPUT_CONSTRAINED),
    "continuation_token": reasons.REPLY_STOPPED,  # The reply is only the rest of an earlier one.
}
"""With one of these the model saw or did what replay cannot repeat."""

HARMLESS = (
    *("model", "stream", "stream_options", "n", "candidate_count", "include", "echo", "prediction"),
    *("logprobs", "top_logprobs", "response_logprobs", "usage", "diagnostics", "include_reasoning"),
    *("user", "user_id", "safety_identifier", "metadata", "labels", "session_id", "request_metadata"),
    *("store", "storage_routing", "background", "background_options", "resumption", "server_timeout_minutes"),
    *("service_tier", "speed", "inference_geo", "provider", "performance_config", "keep_alive"),
    *("billing_policy", "fallback_credit_token", "user_profile_id", "workspace_id"),
    *("cache_control", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("priority", "citation_options", "project_identifier", "additional_model_response_field_paths"),
    *("num_gpu", "main_gpu", "num_thread", "num_batch", "numa", "low_vram", "use_mmap", "use_mlock"),
    *("anthropic_version", "anthropic_beta", "betas", "reasoning_format"),
    *("model_id", "project_id", "space_id", "time_limit"),
    # Where a filter steps in, or media come into it, the prompt or the reply shows that.
    *("moderation", "safety_settings", "safety_model", "model_armor_config", "guardrail_config"),
    *("modalities", "response_modalities", "audio", "speech_config", "image", "image_config"),
    *("media_resolution", "audio_timestamp", "audio_transcription_config", "enable_affective_dialog"),
)
"""They bear on delivery, billing or logging, and not on what the model says."""

KNOWN = frozenset({*REPLAYED, *IGNORED, *SYNONYMS, *CONVERTED, *HIDING, *HARMLESS})

_KEPT = frozenset({*REPLAYED, *IGNORED})
_CONVERTING = frozenset({*CONVERTED, "nvext"})


def read_fields(call: ModelCall, body: Mapping[str, Json], own: Collection[str]) -> None:
    """Class every field of a request as it was sent, but for the `own` that its reader has dealt with.

    `own` is in snake case, and `body` in either. Note the tools first.
    """
    fields = {name: value for name, value in snake_keys(body).items() if name not in own}
    call.unknown_fields = tuple(sorted(set(fields) - KNOWN))
    configure(call, fields)


def configure(call: ModelCall, request: Mapping[str, Any]) -> None:
    """Note the settings among a request's fields, and what they rule out. Note the tools first."""
    call.config = snapshot(pick(request))
    apply_tool_choice(call)
    guided = _inside(request, "structured_outputs") | _inside(request, "nvext")  # vLLM's and NVIDIA's.
    kind = _inside(request, "response_format").get("type")
    if kind in _CONSTRAINTS or any(map(guided.get, ("choice", *_CONSTRAINTS))):
        call.mark_incomplete(reasons.OUTPUT_CONSTRAINED)
    for name in HIDING.keys() & request.keys():
        if request[name] not in (None, False, "", []):
            call.mark_incomplete(HIDING[name])
    if call.model.endswith(":online") or "@preset/" in call.model:  # OpenRouter's short forms.
        call.mark_incomplete(reasons.CONTEXT_HIDDEN)
    if _inside(request, "prompt_cache_options").get("prewarm"):  # It asks for no reply.
        call.mark_incomplete(reasons.REPLY_STOPPED)


def has_output_format(call: ModelCall) -> bool:
    return "response_format" in call.config or "response_mime_type" in call.config


def pick(request: Mapping[str, Any]) -> dict[str, Any]:
    """The settings to record from a request of any provider."""
    config: dict[str, Any] = {}
    converted = {} if _CONVERTING.isdisjoint(request) else _converted(request)
    for given, value in (*request.items(), *converted.items()):
        name = SYNONYMS.get(given, given)
        if name in _KEPT and _is_set(value) and (name == given or name not in config):  # A synonym gives way.
            config[name] = value
    if "tool_choice" in config:
        config["tool_choice"] = _respelled_choice(config["tool_choice"])
    if "response_schema" in config:
        config["response_schema"] = schema = json_schema(config["response_schema"])
        if config.get("response_mime_type") == "text/x.enum":
            # Only Gemini can answer with a bare value of an enum. Other providers need an object around it.
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            config.update(response_mime_type="application/json", response_schema=schema)
    return config


def _converted(request: Mapping[str, Any]) -> dict[str, Any]:
    text, output = _inside(request, "text"), _inside(request, "output_config")
    form = text.get("format") or output.get("format") or output.get("textFormat")
    return {
        "verbosity": text.get("verbosity"),
        "reasoning_effort": output.get("effort"),
        "task_budget": output.get("task_budget"),
        "response_format": _response_format(form or request.get("output_format")) or _bare_format(request),
    }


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


def _bare_format(request: Mapping[str, Any]) -> Json:
    """Ollama, vLLM and llama.cpp take a schema by itself, or the wish for any JSON."""
    structured = _inside(request, "structured_outputs")
    given = (request.get("format"), structured.get("json"), _inside(request, "nvext").get("guided_json"))
    schema = next(filter(None, (*given, *map(request.get, _SCHEMAS))), None)
    if isinstance(schema, str) and schema.lstrip().startswith("{"):
        schema = parse(schema)
    if isinstance(schema, dict):
        return _response_format({"type": "json_schema", "schema": schema})
    return {"type": "json_object"} if schema == "json" or structured.get("json_object") else None


_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required", "validated": "auto"}


def _respelled_choice(choice: Any) -> Any:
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


def apply_tool_choice(call: ModelCall) -> None:
    """Note whether a call is forced. Replay knows no list of allowed tools, so the others are left out."""
    choice = call.config.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools") or choice
        choice = allowed["mode"]
        if _narrow(call, [(tool.get("function") or tool).get("name") for tool in allowed["tools"]]):
            call.config["tool_choice"] = choice
    mode = choice.get("type") if isinstance(choice, dict) else choice
    call.forced = mode in ("required", "any", "tool", "function")
    if "tool_config" in call.config:  # Gemini's.
        calling = snake_keys(snake_keys(call.config["tool_config"]).get("function_calling_config", {}))
        mode, names = str(calling.get("mode")).upper(), calling.get("allowed_function_names")
        if names and not (mode == "ANY" and len(names) == 1):  # The CLI makes that a choice of the one tool.
            _narrow(call, names)
        if mode == "VALIDATED":  # The model chooses freely, and its calls are held to their schemas.
            call.config["tool_config"] = {"function_calling_config": {"mode": "AUTO"}}
        call.forced = call.forced or mode == "ANY"


def _narrow(call: ModelCall, names: list[Json]) -> bool:
    if call.tools is not None:
        call.tools = Toolset.of([tool for tool in call.tools.tools if tool["name"] in names])
    return call.tools is not None
