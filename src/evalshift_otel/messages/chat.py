"""OpenAI's Chat Completions, which most compatible servers speak too."""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation, replies, transcript
from evalshift_otel.messages.content import blocks_in, pieces
from evalshift_otel.messages.replies import is_blank
from evalshift_otel.messages.transcript import Piece, Request, Result, Turn, as_text, block
from evalshift_otel.model.records import Message, ModelCall

_HAS_VALUE = itemgetter(1)


def turn(message: Json) -> Turn:
    role, name = message.get("role") or "assistant", message.get("name")
    content = message.get("content") or message.get("refusal") or ()
    if role == "assistant" and isinstance(content, dict):
        content = _as_said(content)
    said: list[Piece] = [content] if isinstance(content, str) else list(pieces(content))
    if "audio" in message and not is_blank(message["audio"]):
        said.append(block("audio"))
    if role in ("tool", "function"):
        failed = bool(message.get("is_error"))  # As our own messages have it.
        return Turn("tool", (), (), [Result(message.get("tool_call_id"), said, name, failed)])
    requests = requests_in(message)
    is_empty = not (content or requests or message.get("reasoning_content") or message.get("reasoning"))
    return Turn(role, [""] if is_empty else said, requests, (), name)


def _as_said(content: Json) -> Json:
    """Cloudflare parses an answer that is JSON, and sends that value in the place of the text."""
    if isinstance(content, (int, float)):
        raise ValueError("its spelling is lost")
    if isinstance(content, dict):
        are_blocks = content.keys() == {"type", "text"} and content["type"] == "text"
    else:
        are_blocks = not isinstance(content, list) or all(type(b) is dict and "type" in b for b in content)
    return content if are_blocks else as_text(content)


def requests_in(message: Json) -> list[Request]:
    calls, requests = message.get("tool_calls") or (), []
    if function_call := message.get("function_call"):
        calls = (*calls, function_call)
    for call in calls:
        function = call.get("function") or call.get("custom") or call
        request = call.get("id"), function.get("name"), function.get("arguments", function.get("input"))
        if any(request):
            requests.append(request)
    return requests


def read_messages(messages: list[Json]) -> list[Message]:
    if not all(map(itemgetter("role"), messages)):  # Only a reply may leave it out.
        raise ValueError("no role")
    return transcript.prompt_of(messages, turn)


def read_request(call: ModelCall, body: Json) -> None:
    call.model = str(body.get("model") or body.get("model_id") or call.model)
    call.input = read_messages(body["messages"])
    transcript.offer(call, body.get("tools") or body.get("functions"))
    generation.read_fields(call, body, own=("messages", "tools", "functions"))


def read_reply(call: ModelCall, body: Json) -> None:
    choice = min(body["choices"], key=lambda choice: choice.get("index") or 0)
    was_filtered = choice.get("finish_reason") == "content_filter"  # Azure then sends no message.
    message = choice.get("message", {}) if was_filtered else choice["message"]
    transcript.reply(call, turn({**message, "content": _as_said(message.get("content"))}))
    call.response_id = body.get("id")
    replies.count_tokens(call, body.get("usage"), ["prompt_tokens"], ["completion_tokens"])
    replies.check_message(call, message)
    replies.check_details(call, body)
    replies.finish(call, choice.get("finish_reason"), choice.get("native_finish_reason"))


def join_stream(events: Iterable[Json]) -> Json:
    body: Json = {}
    ending: Json = {}
    message: Json = {}
    content: list[Json] = []
    parts: list[Json] = []
    is_done = is_chunk = False
    for event in events:
        # Some compatible servers give no finish reason. If what came last was no chunk, it may be an error.
        is_done = is_done or ("done" in event and is_chunk)
        is_chunk = bool(event.get("choices") or event.get("usage"))
        body.update(filter(_HAS_VALUE, event.items()))
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            ending.update(filter(_HAS_VALUE, choice.items()))
            delta = dict(choice.get("delta") or {})
            if said := _as_said(delta.pop("content", None)) or delta.pop("refusal", None):
                content += blocks_in(said)
            parts += delta.pop("tool_calls", None) or ()
            if function := delta.pop("function_call", None):
                parts.append({"function": function})
            message.update({name: value for name, value in delta.items() if not is_blank(value)})
    if not (ending.get("finish_reason") or (is_done and (content or parts))):
        return None
    message.update(content=content, tool_calls=joined_calls(parts))
    return {**body, "choices": [{**ending, "message": message}]}


def joined_calls(parts: list[Json]) -> list[Json]:
    calls: list[Json] = []
    by_index: dict[Json, Json] = {}
    for part in parts:
        function, call = part.get("function") or {}, by_index.get(part.get("index"))
        name, arguments = function.get("name"), as_text(function.get("arguments") or "")
        if call is None or (name and call["name"] and _is_another(call, part.get("id"), name, arguments)):
            call = by_index[part.get("index")] = {"id": None, "name": "", "arguments": []}
            calls.append(call)
        call["id"] = call["id"] or part.get("id")
        if name and name != call["name"]:
            call["name"] += name
        call["arguments"].append(arguments)
    return [{**call, "arguments": "".join(call["arguments"])} for call in calls]


def _is_another(call: Json, call_id: Json, name: Json, arguments: str) -> bool:
    """Whether a part with the call's index begins another: some servers give all calls the same one."""
    if call_id and call_id != call["id"]:
        return True
    if name != call["name"]:  # Or else it is the rest of the name.
        return not call["id"] or any(call["arguments"])
    so_far = "".join(call["arguments"]) if arguments.startswith("{") else ""
    return bool(transcript.arguments_of(so_far)) or so_far == arguments == "{}"
