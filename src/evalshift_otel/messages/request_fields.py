"""What each field of a request means for a case. One table serves every protocol, with names in snake case.

The fields that hold the prompt and the tools are not here: each format's reader names its own.
"""

from evalshift_otel.model import reasons

REPLAYED = (
    *("temperature", "tool_choice", "parallel_tool_calls", "tool_config"),
    *("response_format", "response_mime_type", "response_schema"),
)
"""Recorded, and sent again by the CLI."""

IGNORED = (
    *("top_p", "top_k", "top_a", "min_p", "typical_p", "seed", "logit_bias", "stop"),
    *("max_tokens", "max_output_tokens", "min_tokens", "max_tool_calls", "task_budget"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"),
    *("reasoning", "reasoning_effort", "verbosity", "thinking", "thinking_config", "clear_thinking"),
    *("thinking_budget", "thinking_level", "enable_thinking", "think"),
    *("guided_choice", "guided_json", "guided_regex", "guided_grammar", "structured_outputs", "grammar"),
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
    "response_json_schema": "response_schema",
}

CONVERTED = ("function_call", "text", "output_config", "output_format", "format")
"""Each is recorded as the fields above that mean the same."""

HIDING = {
    **dict.fromkeys(["previous_response_id", "previous_interaction_id"], reasons.HISTORY_LOST),
    **dict.fromkeys(["conversation", "prompt", "cached_content", "thread"], reasons.HISTORY_LOST),
    **dict.fromkeys(["web_search_options", "search_parameters", "search_settings"], reasons.BUILT_IN_TOOL),
    **dict.fromkeys(["enable_search", "data_sources", "mcp_servers", "container"], reasons.BUILT_IN_TOOL),
    **dict.fromkeys(["plugins", "preset", "documents", "prompt_variables"], reasons.CONTEXT_HIDDEN),
    **dict.fromkeys(["compaction", "translation_config"], reasons.CONTEXT_HIDDEN),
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
    # Where a filter steps in, or media come into it, the prompt or the reply shows that.
    *("moderation", "safety_settings", "safety_model", "model_armor_config", "guardrail_config"),
    *("modalities", "response_modalities", "audio", "speech_config", "image", "image_config"),
    *("media_resolution", "audio_timestamp", "audio_transcription_config", "enable_affective_dialog"),
)
"""They bear on delivery, billing or logging, and not on what the model says."""

KNOWN = frozenset({*REPLAYED, *IGNORED, *SYNONYMS, *CONVERTED, *HIDING, *HARMLESS})
