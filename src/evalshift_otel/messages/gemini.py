"""Gemini's generateContent. The model is named in the URL, not in the body."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation, replies
from evalshift_otel.messages.transcript import Piece, Result, Turn, as_text, block, offer, prompt_of, reply
from evalshift_otel.model import reasons
from evalshift_otel.model.gemini_schema import listed, snake_keys
from evalshift_otel.model.records import ModelCall

_NOT_SAID = {"thought", "thought_signature", "part_metadata", "function_call", "function_response"}
_OUTPUT_TOKENS = ("candidatesTokenCount", "thoughtsTokenCount")
_STOP = 1  # Vertex AI's own clients ask for enums as numbers.


def _parts(content: Json) -> list[Json]:
    parts = [content] if isinstance(content, str) else listed(content.get("parts"))
    return [{"text": part} if isinstance(part, str) else snake_keys(part) for part in parts]


def _said(parts: list[Json]) -> Iterator[Piece]:
    for part in parts:
        if part.get("thought"):
            continue
        if "text" in part:
            yield part["text"]
        elif kinds := part.keys() - _NOT_SAID:
            yield block(min(kinds))


def _result(response: Json) -> Result:
    media = [block("inline_data")] if response.get("parts") else []
    return Result(response.get("id"), [as_text(response.get("response")), *media], response["name"])


def turn(content: Json) -> Turn:
    role, parts = content.get("role") or "user", _parts(content)
    said = list(_said(parts))
    texts = [piece for piece in said if isinstance(piece, str)]
    calls = [part["function_call"] for part in parts if "function_call" in part]
    return Turn(
        role,
        ["".join(texts)] if role == "model" and texts and len(texts) == len(said) else said,
        [(call.get("id"), call.get("name"), call.get("args")) for call in calls],
        [_result(part["function_response"]) for part in parts if "function_response" in part],
    )


def _turns(contents: Iterable[Json]) -> Iterator[Turn]:
    for is_model, group in groupby(contents, key=lambda content: content.get("role") == "model"):
        if is_model:  # A chat's history holds a streamed reply as one content for each chunk.
            yield turn({"role": "model", "parts": [part for content in group for part in _parts(content)]})
        else:
            yield from map(turn, group)


def read_request(call: ModelCall, body: Json) -> None:
    body = snake_keys(body)
    system = [Turn("system", list(_said(_parts(given)))) for given in listed(body.get("system_instruction"))]
    call.input = prompt_of([*system, *_turns(listed(body["contents"]))])
    offer(call, listed(body.get("tools")))
    fields = {**body, **snake_keys(body.get("generation_config", {}))}
    if forms := fields.pop("response_format", None):
        for text in (snake_keys(form["text"]) for form in listed(forms) if form.get("text")):
            if "json" in text.get("mime_type", "").lower():
                fields.update(response_mime_type="application/json", response_schema=text.get("schema"))
    generation.read_fields(call, fields, own=("system_instruction", "contents", "tools", "generation_config"))


def _first_candidate(body: Json) -> Json:
    return next((candidate for candidate in body.get("candidates") or () if not candidate.get("index")), {})


def read_reply(call: ModelCall, body: Json) -> None:
    candidate = _first_candidate(body)
    if not (candidate or body.get("promptFeedback")):
        raise ValueError("no candidate")
    parts = _parts(candidate.get("content") or {})
    reply(call, turn({"role": "model", "parts": parts}))
    if any(part.get("function_call", {}).get("willContinue") for part in parts):  # Streamed arguments.
        call.mark_incomplete(reasons.UNREADABLE)
    call.response_id = body.get("responseId")
    replies.count_tokens(call, body.get("usageMetadata"), ["promptTokenCount"], _OUTPUT_TOKENS)
    replies.check_details(call, candidate)
    finish = candidate.get("finishReason") if candidate else "blocked"
    replies.finish(call, "stop" if finish == _STOP else finish)


def join_stream(events: Iterable[Json]) -> Json:
    body: Json = {}
    parts: list[Json] = []
    ending: Json = {}
    for event in events:
        body.update(event)
        candidate = _first_candidate(event)
        parts.extend((candidate.get("content") or {}).get("parts") or ())
        ending.update({name: value for name, value in candidate.items() if value})
    if "finishReason" in ending:
        return {**body, "candidates": [{**ending, "content": {"parts": parts}}]}
    return body if (body.get("promptFeedback") or {}).get("blockReason") else None
