"""When a reply is a whole answer to the recorded prompt. Hooks, LangChain and dialects all judge by this."""

from __future__ import annotations

from collections.abc import Mapping

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Source

# The finish reasons of a whole reply, without their case and punctuation. Any other means that it is not.
_ANSWERED = {
    *("stop", "endturn", "stopsequence", "complete", "completed"),
    *("eos", "eostoken", "endoftext", "finish", "stopcriteriamet"),
}
_ASKED_FOR_TOOLS = {"toolcall", "toolcalls", "tooluse", "functioncall"}

_MESSAGE_FIELDS = {
    *("role", "content", "refusal", "tool_calls", "function_call", "parsed", "name", "id", "index", "prefix"),
    *("reasoning", "reasoning_content", "reasoning_details", "reasoning_text", "reasoning_opaque"),
    *("thinking", "thinking_blocks", "thought_signature", "encrypted_content", "tool_plan", "channel"),
    *("extra_content", "provider_specific_fields", "token_id", "padding"),
}
_TELLING_FIELDS = {
    **dict.fromkeys(["audio", "images"], reasons.NON_TEXT),
    **dict.fromkeys(["executed_tools", "tool_outputs", "annotations"], reasons.BUILT_IN_TOOL),
    **dict.fromkeys(["citations", "search_results", "groundingMetadata"], reasons.BUILT_IN_TOOL),
    "grounding_metadata": reasons.BUILT_IN_TOOL,
}

SPARE_TOKENS = 1000
"""Allowed for what a provider wraps every prompt in: its chat template, and its instructions on tools."""


def is_blank(value: Json) -> bool:
    """Some servers send every field, with nothing in it."""
    if isinstance(value, (dict, list)):
        return all(map(is_blank, value.values() if isinstance(value, dict) else value))
    return not value


def check_message(call: ModelCall, message: Mapping[str, Json]) -> None:
    """Refuse a reply whose message, in the style of Chat Completions, holds what we do not understand."""
    for name, value in message.items():
        if name not in _MESSAGE_FIELDS and not is_blank(value):
            call.mark_incomplete(_TELLING_FIELDS.get(name, reasons.UNREADABLE))


def check_details(call: ModelCall, details: Mapping[str, Json]) -> None:
    """Look through what comes with a reply for signs that the provider did more than run the model."""
    for name, reason in _TELLING_FIELDS.items():
        if not is_blank(details.get(name)):
            call.mark_incomplete(reason)
    if (details.get("context_management") or {}).get("applied_edits"):
        call.mark_incomplete(reasons.CONTEXT_HIDDEN)


def finish(call: ModelCall, *given: object, streamed: bool = False) -> None:
    """Judge a call by the finish reasons `given` for it, and by its token counts. Read all else first.

    A `streamed` reply that has no finish reason was abandoned.
    """
    found = {_spelled(reason) for reason in given if reason}
    if found - _ANSWERED - _ASKED_FOR_TOOLS or (call.requested == [] and found & _ASKED_FOR_TOOLS):
        call.mark_incomplete(reasons.REPLY_STOPPED)
    elif streamed and not found:
        call.mark_incomplete(reasons.CUT_SHORT)
    elif found <= {"completed"} and _used_up_its_tokens(call):  # llama.cpp says that of a cut reply too.
        call.mark_incomplete(reasons.REPLY_STOPPED)
    if _has_hidden_context(call):
        call.mark_incomplete(reasons.CONTEXT_HIDDEN)


def _spelled(reason: object) -> str:
    return "".join(filter(str.isalnum, str(reason).lower())).removeprefix("finishreason")


def _used_up_its_tokens(call: ModelCall) -> bool:
    limit = call.config.get("max_output_tokens") or call.config.get("max_tokens")
    return call.output_tokens > 0 and call.output_tokens == limit


def prompt_bytes(call: ModelCall) -> int:
    return len(encode([call.input, call.tools and call.tools.tools, call.config]))


def _has_hidden_context(call: ModelCall) -> bool:
    """No token is shorter than a byte, so more input tokens than bytes came from somewhere else."""
    if call.input_tokens <= call.size + SPARE_TOKENS or not call.input or call.tools is None:
        return False
    if call.held and call.held.previous_id:
        return False
    if any(type(message["content"]) is not str for message in call.input):
        return False
    # Earlier thinking counts as input. Only the size of a request that had to carry it accounts for that.
    carries_thinking = call.source is Source.HOOK and call.held is None
    if not carries_thinking and any(message["role"] == "assistant" for message in call.input):
        return False
    effort = call.config.get("reasoning")
    if isinstance(effort, dict) and effort.get("mode") == "pro":  # OpenAI counts several passes.
        return False
    return call.input_tokens > prompt_bytes(call) + SPARE_TOKENS
