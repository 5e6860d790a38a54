"""When a reply is a whole answer to the recorded prompt. Hooks, LangChain and dialects all judge by this."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from json import JSONDecoder

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Failure, ModelCall
from evalshift_otel.model.values import text_of, whole

# The finish reasons of a whole reply, without their case and punctuation. Any other means that it is not.
_ANSWERED = {
    *("stop", "endturn", "stopsequence", "complete", "completed"),
    *("eos", "eostoken", "endoftext", "finish", "stopcriteriamet"),
}
_PUNCTUATION = re.compile(r"[\W_]")
_FAILED = ("error", "network_error", "insufficient_system_resource")  # OpenRouter's, Z.ai's and DeepSeek's.
_ASKED_FOR_TOOLS = {"toolcall", "toolcalls", "tooluse", "functioncall"}

_MESSAGE_FIELDS = {
    *("role", "content", "refusal", "tool_calls", "function_call", "parsed", "name", "id", "index", "prefix"),
    *("reasoning", "reasoning_content", "reasoning_details", "reasoning_text", "reasoning_opaque"),
    *("thinking", "thinking_blocks", "thought_signature", "encrypted_content", "tool_plan", "channel"),
    *("extra_content", "provider_specific_fields", "token_id", "padding", "reasoning_items"),
}
_TELLING_FIELDS = {
    **dict.fromkeys(["audio", "images"], reasons.NON_TEXT),
    **dict.fromkeys(["executed_tools", "tool_outputs", "annotations"], reasons.BUILT_IN_TOOL),
    **dict.fromkeys(["citations", "search_results", "groundingMetadata"], reasons.BUILT_IN_TOOL),
    "grounding_metadata": reasons.BUILT_IN_TOOL,
}

# Where an error is, as a field and perhaps one inside it: OpenAI's, Cloudflare's and watsonx's, Databricks'
# and Baidu's, Groq's, and MiniMax's.
_ERROR_FIELDS = {"error": "", "errors": "", "error_code": "", "x_groq": "error", "base_resp": "status_code"}

# A server that has no parser for a model's chat template passes its tool calls on as text. Templates differ
# in all but this: a mark that speaks of a call comes first, and the tool's name after it.
_CALL_MARK = re.compile(
    r"[<\[][^<>\[\]\s]{0,12}(?:(?:tool|function).?(?:call|use|request)|function=|invoke |python_tag)"
    r"|<\|start_action|to=functions\.",
    re.IGNORECASE,
)
_OUTSIDE_A_SENTENCE = re.compile(r"(?<!\w )(?<![\w.-])[\w.-]+")
_CODE = re.compile(r"```(\w{0,12})(.*?)```|`[^`\n]*`", re.DOTALL)
_CALL_IN_CODE = re.compile(r"""\[?(?:print\()?([\w.-]+)(?:\((?:\w+ ?=|[\d{"')])|\{")""")
_CALL_IN_JSON = re.compile(r"(?:<\w+>|functools)?\s*(?=[\[{])")
_NAME_KEYS = {"name", "tool", "tool_name", "function", "action", "recipient_name"}
_ARGUMENT_KEYS = {"arguments", "parameters", "args", "input", "tool_input", "action_input"}

_SPARE_TOKENS = 1000
"""Allowed for what a provider wraps every prompt in: its chat template, and its instructions on tools.

Over 668 text exchanges in the test recordings of pydantic-ai, OpenLLMetry and OpenInference, input tokens
exceeded bytes by at most 586. OpenAI's `pro` reasoning mode, at 1,413, is the exception, and is exempt.
"""


def is_blank(value: Json) -> bool:
    """Some servers send every field, with nothing in it."""
    if isinstance(value, (dict, list)):
        return all(map(is_blank, value.values() if isinstance(value, dict) else value))
    return not value


def error_in(body: Json) -> Json:
    """The error that a provider put in a reply of status 200, or in an event of a stream, if it did."""
    for name, inner in _ERROR_FIELDS.items():
        if (error := body.get(name)) and not is_blank(error := error.get(inner) if inner else error):
            return error
    if "error" in (body.get("type"), body.get("object")):  # The Responses API's event, and older vLLM's body.
        return body
    if "code" in body and (body.get("message") or body.get("msg")) and not body.get("choices"):  # Alibaba's.
        return body
    for choice in body.get("choices") or ():  # Once the model has begun.
        if choice.get("error") or choice.get("finish_reason") in _FAILED:
            return choice.get("error") or True
    return None


def has_failed(call: ModelCall, body: Json) -> bool:
    """Note the error in a reply as the call's failure. Its text is left out: that may quote a key."""
    if error := error_in(body):
        code = (error.get("code") or error.get("type")) if isinstance(error, dict) else None
        call.failure = Failure("ProviderError", f"The reply was an error ({str(code or 'no code')[:60]})")
    return bool(error)


def count_tokens(call: ModelCall, usage: Json, inputs: Iterable[str], outputs: Iterable[str]) -> None:
    """Note the sums of the fields that a provider counts `inputs` and `outputs` in."""
    call.input_tokens = sum(map(whole, map((usage or {}).get, inputs)))
    call.output_tokens = sum(map(whole, map((usage or {}).get, outputs)))


def check_message(call: ModelCall, message: Mapping[str, Json]) -> None:
    """Refuse a reply whose message, in the style of Chat Completions, holds what we do not understand."""
    for name, value in message.items():
        if name not in _MESSAGE_FIELDS and not is_blank(value):
            call.mark_incomplete(_TELLING_FIELDS.get(name, reasons.UNREADABLE))


def check_details(call: ModelCall, details: Mapping[str, Json]) -> None:
    """Look through what comes with a reply for signs that the provider did more than run the model."""
    for name in _TELLING_FIELDS.keys() & details.keys():
        if not is_blank(details[name]):
            call.mark_incomplete(_TELLING_FIELDS[name])
    if (details.get("context_management") or {}).get("applied_edits"):
        call.mark_incomplete(reasons.CONTEXT_HIDDEN)


def finish(call: ModelCall, *given: object, streamed: bool = False) -> None:
    """Judge a call by the finish reasons `given` for it, and by its token counts. Read all else first.

    A `streamed` reply that has no finish reason was abandoned.
    """
    call.finish_reasons = tuple(text_of(str(reason)) for reason in given if reason)
    found = {_PUNCTUATION.sub("", said.lower()).removeprefix("finishreason") for said in call.finish_reasons}
    limit = call.config.get("max_output_tokens") or call.config.get("max_tokens")
    if found - _ANSWERED - _ASKED_FOR_TOOLS or (call.requested == [] and found & _ASKED_FOR_TOOLS):
        call.mark_incomplete(reasons.REPLY_STOPPED)
    elif streamed and not found:
        call.mark_incomplete(reasons.CUT_SHORT)
    elif found <= {"completed"} and 0 < call.output_tokens == limit:  # llama.cpp says so of a cut reply too.
        call.mark_incomplete(reasons.REPLY_STOPPED)
    check_call_as_text(call)
    # Earlier thinking counts as input, and is not in the record. So only a first turn can be judged here.
    if call.input_tokens > _SPARE_TOKENS and is_first_turn(call):
        _check_input_tokens(call, prompt_bytes(call))


def check_call_as_text(call: ModelCall) -> None:
    """Refuse a reply whose text is a call of a tool that was offered, and does not merely quote one."""
    offered = call.tools.names if call.tools and call.requested == [] else []
    if not (offered and any(map(call.output.__contains__, offered))):
        return
    text = call.output.strip()
    for fence in _CODE.finditer(text) if text.endswith("```") else ():
        if fence.end() == len(text) and fence[2] and (not fence.start() or fence[1] in ("json", "tool_code")):
            text = fence[2].strip()
    names: list[str] = []
    if mark := _CALL_MARK.search(prose := _CODE.sub("", text)):
        names = _OUTSIDE_A_SENTENCE.findall(prose[mark.end() :])
    elif code := text.endswith((")", "]", "}")) and _CALL_IN_CODE.match(text):
        names = [code[1]]
    elif "response_format" not in call.config and (start := _CALL_IN_JSON.match(text)):
        with suppress(ValueError, RecursionError):  # More calls may follow the first.
            names = _names_called(JSONDecoder().raw_decode(text, start.end())[0])
    if not {part for name in names for part in (name, *name.split("."))}.isdisjoint(offered):
        call.mark_incomplete(reasons.CALL_AS_TEXT)


def _names_called(value: Json) -> list[str]:
    """The tools that a JSON value calls, in any provider's spelling."""
    if not isinstance(value, dict):
        return [name for item in value for name in _names_called(item)] if isinstance(value, list) else []
    for key in ("tool_calls", "tool_call", "tool_uses", "function_call", "function"):
        if isinstance(value.get(key), (dict, list)):
            return _names_called(value[key])
    has_arguments = not _ARGUMENT_KEYS.isdisjoint(value) or value.get("type") == "function"
    is_call = value.keys() <= (_NAME_KEYS | _ARGUMENT_KEYS | {"type", "id"} if has_arguments else _NAME_KEYS)
    return [str(value[key]) for key in value.keys() & _NAME_KEYS if is_call]


def is_first_turn(call: ModelCall) -> bool:
    """Whether its prompt and tools are known, and show no earlier reply."""
    if not call.input or call.tools is None or (call.held and call.held.previous_id):
        return False
    return all(message["role"] != "assistant" for message in call.input)


def prompt_bytes(call: ModelCall) -> int:
    return len(encode([call.input, call.tools and call.tools.tools, call.config]))


def check_request_size(call: ModelCall, request_bytes: int) -> None:
    """Judge a later turn too, by the request itself. That has its thinking, unless the provider keeps it."""
    if call.input and call.held is None:
        _check_input_tokens(call, request_bytes)


def _check_input_tokens(call: ModelCall, text_bytes: int) -> None:
    """No token is shorter than a byte, so more input tokens than bytes came from somewhere else."""
    if call.input_tokens <= text_bytes + _SPARE_TOKENS:
        return
    is_text = all(type(message["content"]) is str for message in call.input)
    effort = call.config.get("reasoning")
    counts_several_passes = isinstance(effort, dict) and effort.get("mode") == "pro"  # OpenAI's.
    if is_text and not counts_several_passes:
        call.mark_incomplete(reasons.CONTEXT_HIDDEN)
