"""Replies that the stand-in model never gives. Each is first validated against its client's own types."""

import anthropic
import openai
import pydantic
import pytest
from google import genai

from evalshift_otel import capture
from fake_llm import Canned
from tests.support.captures import events, gap

HI = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


@pytest.fixture
def recorded(llm, captures):
    """Stream `replies`, which are of the published type `kind`. Returns the event and the run's gap."""

    def record(kind, replies, send):
        for reply in replies:
            pydantic.TypeAdapter(kind).validate_python(reply)
        llm.script.append(Canned(body=replies))
        with capture.agent_session(suite="s"):
            list(send())
        return events(captures.one())[0], gap(captures.one())

    return record


def chunk(delta=None, finish=None, index=0, **more):
    choices = [] if delta is None else [{"index": index, "delta": delta, "finish_reason": finish}]
    return {
        "id": "c",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": choices,
        **more,
    }


def call(index, arguments, call_id=None, name=None):
    return {
        "tool_calls": [{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}]
    }


CACHED = {
    "prompt_tokens": 90,
    "completion_tokens": 2,
    "total_tokens": 92,
    "prompt_tokens_details": {"cached_tokens": 80},
}


@pytest.mark.parametrize(
    ("chunks", "expected", "reason"),
    [
        (
            [chunk(), chunk({"refusal": "I can"}), chunk({"refusal": "not."}, "stop")],
            {"output": "I cannot."},
            None,
        ),
        (
            [chunk({"content": "B"}, index=1), chunk({"content": "A"}, "stop"), chunk({}, "length", index=1)],
            {"output": "A"},
            None,
        ),
        (
            [chunk({"reasoning_content": "Hm"}), chunk({"content": "A"}, "stop"), chunk(usage=CACHED)],
            {"output": "A", "input_tokens": 90},
            None,
        ),
        ([chunk({"content": "Half"}, "length")], {"output": "Half"}, "reply_stopped"),
        ([chunk({}, "content_filter")], {"output": ""}, "reply_stopped"),
        ([chunk(call(0, '{"a":', "1", "f"), "tool_calls")], {}, "reply_stopped"),
        *[
            (
                [*map(chunk, parts), chunk({}, "tool_calls")],
                {
                    "requested_tool_calls": [
                        {"name": "f", "arguments": {"a": 2**70}, "call_id": "1"},
                        {"name": "g", "arguments": {}, "call_id": "2"},
                    ]
                },
                None,
            )
            for parts in (
                [call(0, '{"a":', "1", "f"), call(1, "", "2", "g"), call(0, f"{2**70}}}")],
                [call(0, f'{{"a":{2**70}}}', "1", "f"), call(0, "{}", "2", "g")],  # One index for all.
            )
        ],
    ],
)
def test_chat_chunks(chunks, expected, reason, client, recorded):
    kind = openai.types.chat.ChatCompletionChunk
    request = {**HI, "tools": [{"type": "function", "function": {"name": name}} for name in "fg"]}
    event, found = recorded(kind, chunks, lambda: client.chat.completions.create(**request, stream=True))
    assert ({key: event[key] for key in expected}, found) == (expected, reason)


def ending(kind, *output, **more):
    response = {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "output": list(output),
        "status": kind,
    }
    settings = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    return {"type": f"response.{kind}", "sequence_number": 0, "response": {**response, **settings, **more}}


def said(part):
    return {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}


TEXT = said({"type": "output_text", "text": "A", "annotations": []})
REASONING = {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hm"}]}


@pytest.mark.parametrize(
    ("event", "output", "reason"),
    [
        (ending("completed", REASONING, TEXT), "A", None),
        (ending("completed", said({"type": "refusal", "refusal": "No."})), "No.", None),
        (
            ending("incomplete", TEXT, incomplete_details={"reason": "max_output_tokens"}),
            "A",
            "reply_stopped",
        ),
        (ending("failed", TEXT), "", "cut_short"),
        (
            ending("completed", {"type": "image_generation_call", "id": "i", "status": "completed"}),
            "",
            "non_text",
        ),
    ],
)
def test_responses_events(event, output, reason, client, recorded):
    kind = openai.types.responses.ResponseStreamEvent
    found, why = recorded(kind, [event], lambda: client.responses.create(model="m", input="hi", stream=True))
    assert (found["output"], why) == (output, reason)


@pytest.mark.parametrize(
    ("stop", "reason"),
    [("end_turn", None), *[(s, "reply_stopped") for s in ("max_tokens", "refusal", "pause_turn")]],
)
def test_anthropic_events(stop, reason, llm, recorded):
    usage = {
        "input_tokens": 5,
        "output_tokens": 1,
        "cache_read_input_tokens": 80,
        "cache_creation_input_tokens": 10,
    }
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    blocks = [
        ({"type": "thinking", "thinking": "", "signature": ""}, {"type": "thinking_delta", "thinking": "Hm"}),
        ({"type": "redacted_thinking", "data": "x"}, {"type": "signature_delta", "signature": "s"}),
        ({"type": "text", "text": ""}, {"type": "text_delta", "text": "A"}),
        ({"type": "text", "text": ""}, {"type": "text_delta", "text": "B"}),
    ]
    stream = [{"type": "message_start", "message": message}]
    for index, (start, delta) in enumerate(blocks):
        stream += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    final = {"output_tokens": 7, "input_tokens": None}
    stream += [
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": final},
        {"type": "message_stop"},
    ]
    create = anthropic.Anthropic(base_url=llm, api_key="test").messages.create
    event, why = recorded(
        anthropic.types.RawMessageStreamEvent, stream, lambda: create(**HI, max_tokens=9, stream=True)
    )
    assert (event["output"], event["input_tokens"], event["output_tokens"], why) == ("AB", 95, 7, reason)


def candidate(part, finish=None, index=0):
    return {"index": index, "content": {"role": "model", "parts": [part]}, "finishReason": finish}


THOUGHTFUL = {
    "promptTokenCount": 90,
    "cachedContentTokenCount": 80,
    "candidatesTokenCount": 2,
    "thoughtsTokenCount": 5,
}


@pytest.mark.parametrize(
    ("chunks", "expected", "reason"),
    [
        (
            [
                {"candidates": [candidate({"text": "Hm", "thought": True})]},
                {
                    "candidates": [candidate({"text": "B"}, "STOP", 1), candidate({"text": "A"}, "STOP")],
                    "usageMetadata": THOUGHTFUL,
                },
            ],
            {"output": "A", "input_tokens": 90, "output_tokens": 7},
            None,
        ),
        ([{"candidates": [candidate({"text": "Half"}, "MAX_TOKENS")]}], {"output": "Half"}, "reply_stopped"),
        ([{"promptFeedback": {"blockReason": "SAFETY"}}], {"output": ""}, "reply_stopped"),
        ([{"candidates": [candidate({"inlineData": {"data": "eA=="}}, "STOP")]}], {}, "non_text"),
    ],
)
def test_gemini_chunks(chunks, expected, reason, llm, recorded):
    client = genai.Client(api_key="test", http_options={"base_url": llm})
    kind = genai.types.GenerateContentResponse
    event, why = recorded(
        kind, chunks, lambda: client.models.generate_content_stream(model="m", contents="hi")
    )
    assert ({key: event[key] for key in expected}, why) == (expected, reason)
