"""What OpenInference's flattened messages leave out, in the shapes that its instrumentors record."""

import json

import pytest

from evalshift_otel_exporters.dialects import translate
from tests.dialects.replay import span

GEMINI = "openinference.instrumentation.google_genai"
LANGCHAIN = "openinference.instrumentation.langchain"
QUESTION = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "What?"}
FINISHED = {"llm.finish_reason": "stop"}
USAGE = {"llm.token_count.completion": 5}
PDF = {"type": "file", "mime_type": "application/pdf", "data": "JVBERg==", "source_type": "base64"}


def gap_of(body, more=QUESTION | FINISHED, **fields):
    attributes = {
        "openinference.span.kind": "LLM",
        "input.value": body,
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.content": "Order A",
    }
    gap = translate(span(attributes | more, **fields)).incomplete_reason
    return gap and gap.name


def langchain(*blocks):
    content = [{"type": "text", "text": "What?"}, *blocks]
    return json.dumps({"messages": [[{"lc": 1, "type": "constructor", "kwargs": {"content": content}}]]})


def gemini(*parts):
    return json.dumps({"contents": [{"parts": [{"text": "What?"}, *parts], "role": "user"}]})


@pytest.mark.parametrize(
    "body",
    [
        langchain(PDF),
        langchain(PDF)[:-40],
        langchain({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}),
        langchain({"type": "tool_result", "content": [PDF]}),
        gemini({"inline_data": {"data": "JVBERg==", "mime_type": "application/pdf"}}),
        gemini({"file_data": {"file_uri": "files/a"}}),
    ],
)
def test_a_file_that_only_the_request_body_shows_is_non_text(body):
    assert gap_of(body) == "non_text"


@pytest.mark.parametrize(
    "body",
    [
        langchain({"type": "tool_use", "input": {"content": [PDF]}}, {"type": "thinking"}, json.dumps(PDF)),
        langchain(json.dumps(PDF))[:-9],
        gemini({"function_response": {"name": "ls", "response": {"content": [PDF]}}}),
    ],
)
def test_text_and_tool_data_that_describe_a_file_are_text(body):
    assert gap_of(body) is None


@pytest.mark.parametrize(
    ("scope", "is_ok", "more", "gap"),
    [
        (GEMINI, False, {}, "cut_short"),
        (GEMINI, False, USAGE, "cut_short"),
        (LANGCHAIN, False, {}, "cut_short"),
        (LANGCHAIN, False, USAGE, None),
        (GEMINI, False, FINISHED, None),
        (GEMINI, True, {}, None),
        ("homemade", False, {}, None),
    ],
)
def test_a_reply_with_no_sign_of_having_ended_is_cut_short(scope, is_ok, more, gap):
    assert gap_of(gemini(), QUESTION | more, scope=scope, is_marked_ok=is_ok) == gap


def test_hidden_input_messages_are_no_content():
    assert gap_of(langchain(), FINISHED) == "no_content"
