"""OpenAI's Chat Completions, which most compatible servers speak too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation
from evalshift_otel.messages.transcript import Piece, Transcript, block, offer, reply
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message, ModelCall
from evalshift_otel.model.values import whole

_TEXT = ("text", "input_text", "output_text")
_THINKING = ("thinking", "reasoning", "redacted_thinking")
_STOPPED = ("length", "content_filter", "error")


def pieces(content: Json) -> Iterator[Piece]:
    """The pieces of a `content`, in this API or the Responses API."""
    for part in [content] if isinstance(content, (str, dict)) else content or ():
        if isinstance(part, str):
            yield part
        elif part.get("type") in _TEXT:
            yield part["text"]
        elif part.get("type") == "refusal":
            yield part["refusal"]
        elif part.get("type") not in _THINKING:
            yield block(part.get("type"))


def _said(message: Json) -> Iterator[Piece]:
    yield from pieces(message.get("content") or message.get("refusal"))
    if message.get("audio"):
        yield block("audio")


def _requests(message: Json) -> Iterator[tuple[Json, Json, Json]]:
    for call in message.get("tool_calls") or ():
        function = call.get("function") or call.get("custom") or call
        yield call.get("id"), function.get("name"), function.get("arguments")
    if function := message.get("function_call"):
        yield None, function.get("name"), function.get("arguments")


def read_messages(messages: Iterable[Json]) -> list[Message]:
    transcript = Transcript()
    for message in messages:
        if message["role"] in ("tool", "function"):
            transcript.answer(message.get("tool_call_id"), _said(message), name=message.get("name"))
            continue
        transcript.say(message["role"], _said(message))
        for request in _requests(message):
            transcript.request(*request)
    return transcript.messages


def read_request(call: ModelCall, body: Json) -> None:
    call.model = body.get("model") or call.model
    call.input = read_messages(body["messages"])
    offer(call, body.get("tools") or body.get("functions"))
    generation.configure(call, body)
    call.forced = call.forced or isinstance(body.get("function_call"), dict)
    if body.get("web_search_options") is not None or body.get("data_sources"):  # The latter is Azure's.
        call.mark_incomplete(reasons.BUILT_IN_TOOL)


def read_reply(call: ModelCall, body: Json) -> None:
    choice = min(body["choices"], key=lambda choice: choice.get("index") or 0)
    reply(call, _said(choice["message"]), _requests(choice["message"]))
    if choice.get("finish_reason") in _STOPPED:
        call.mark_incomplete(reasons.REPLY_STOPPED)
    usage = body.get("usage") or {}
    call.response_id = body.get("id")
    call.input_tokens = whole(usage.get("prompt_tokens"))
    call.output_tokens = whole(usage.get("completion_tokens"))


def join_stream(events: Iterable[Json]) -> Json:
    body: Json = {}
    content: list[Piece] = []
    calls: list[Json] = []
    by_index: dict[Json, Json] = {}
    finish = None
    for event in events:
        if event.get("error"):
            return None
        if event.get("done") and (content or calls):  # Some compatible servers give no finish reason.
            finish = finish or "stop"
        for key in ("id", "usage"):
            if event.get(key):
                body[key] = event[key]
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            finish = choice.get("finish_reason") or finish
            delta = choice.get("delta") or {}
            content.extend(_said(delta))
            for part in delta.get("tool_calls") or ():
                _extend(calls, by_index, part)
            if delta.get("function_call"):
                _extend(calls, by_index, {"function": delta["function_call"]})
    for call in calls:
        call["arguments"] = "".join(call["arguments"])
    message = {"content": content, "tool_calls": calls}
    return {**body, "choices": [{"message": message, "finish_reason": finish}]} if finish else None


def _extend(calls: list[Json], by_index: dict[Json, Json], part: Json) -> None:
    function, call = part.get("function") or {}, by_index.get(part.get("index"))
    # Some compatible servers give every call the same index, or none: a new id and name start a new call.
    if call is None or (
        function.get("name") and call["name"] and part.get("id") not in (None, "", call["id"])
    ):
        call = by_index[part.get("index")] = {"id": None, "name": "", "arguments": []}
        calls.append(call)
    call["id"] = call["id"] or part.get("id")
    if function.get("name") and function["name"] != call["name"]:
        call["name"] += function["name"]
    call["arguments"].append(function.get("arguments") or "")
