"""Gemini's generateContent. The model is named in the URL, not in the body."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation
from evalshift_otel.messages.transcript import Piece, Transcript, as_text, block, offer, reply
from evalshift_otel.model import reasons
from evalshift_otel.model.gemini_schema import snake_keys
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.values import whole

_NOT_SAID = {"thought", "thought_signature", "part_metadata", "function_call", "function_response"}


def _parts(content: Json) -> list[Json]:
    parts = [content] if isinstance(content, str) else content.get("parts") or []
    return [{"text": part} if isinstance(part, str) else snake_keys(part) for part in parts]


def _said(parts: list[Json]) -> Iterator[Piece]:
    for part in parts:
        if part.get("thought"):
            continue
        if "text" in part:
            yield part["text"]
        elif kinds := part.keys() - _NOT_SAID:
            yield block(min(kinds))


def _requests(parts: list[Json]) -> list[tuple[Json, Json, Json]]:
    calls = [part["function_call"] for part in parts if "function_call" in part]
    return [(call.get("id"), call.get("name"), call.get("args")) for call in calls]


def read_contents(transcript: Transcript, contents: Iterable[Json]) -> None:
    for role, turns in groupby(contents, key=lambda content: content.get("role") or "user"):
        if role != "model":
            for content in turns:
                _read_user_turn(transcript, role, _parts(content))
            continue
        # A chat's history holds a streamed reply as one content for each chunk.
        parts = [part for content in turns for part in _parts(content)]
        said = list(_said(parts))
        texts = [piece for piece in said if isinstance(piece, str)]
        transcript.say(role, ["".join(texts)] if len(texts) == len(said) else said)
        for request in _requests(parts):
            transcript.request(*request)


def _read_user_turn(transcript: Transcript, role: str, parts: list[Json]) -> None:
    results = [part["function_response"] for part in parts if "function_response" in part]
    for result in results:
        media = [block("inline_data")] if result.get("parts") else []
        transcript.answer(result.get("id"), [as_text(result.get("response")), *media], name=result["name"])
    if (said := list(_said(parts))) or not results:
        transcript.say(role, said)


def read_request(call: ModelCall, body: Json) -> None:
    body, transcript = snake_keys(body), Transcript()
    if "system_instruction" in body:
        transcript.say("system", _said(_parts(body["system_instruction"])))
    read_contents(transcript, body["contents"])
    call.input = transcript.messages
    if "cached_content" in body:
        call.mark_incomplete(reasons.HISTORY_LOST)
    offer(call, body.get("tools"))
    settings = snake_keys(body.get("generation_config", {}))
    generation.configure(call, {**settings, "tool_config": body.get("tool_config")})


def _first_candidate(body: Json) -> Json:
    return next((candidate for candidate in body.get("candidates") or () if not candidate.get("index")), {})


def read_reply(call: ModelCall, body: Json) -> None:
    candidate = _first_candidate(body)
    if not (candidate or body.get("promptFeedback")):
        raise ValueError("no candidate")
    parts = _parts(candidate.get("content") or {})
    reply(call, _said(parts), _requests(parts))
    if any(part.get("function_call", {}).get("willContinue") for part in parts):  # Streamed arguments.
        call.mark_incomplete(reasons.UNREADABLE)
    elif candidate.get("finishReason", "STOP") != "STOP" or not candidate:
        call.mark_incomplete(reasons.REPLY_STOPPED)
    usage = body.get("usageMetadata") or {}
    call.response_id = body.get("responseId")
    call.input_tokens = whole(usage.get("promptTokenCount"))
    call.output_tokens = whole(usage.get("candidatesTokenCount")) + whole(usage.get("thoughtsTokenCount"))


def join_stream(events: Iterable[Json]) -> Json:
    body: Json = {}
    parts: list[Json] = []
    finish = None
    for event in events:
        body.update(event)
        candidate = _first_candidate(event)
        parts.extend((candidate.get("content") or {}).get("parts") or ())
        finish = candidate.get("finishReason") or finish
    if finish:
        return {**body, "candidates": [{"content": {"parts": parts}, "finishReason": finish}]}
    return body if (body.get("promptFeedback") or {}).get("blockReason") else None
