"""Only a whole answer to the recorded prompt becomes a case, however a compatible server words the rest."""

import anthropic
import pytest
from google import genai

from evalshift_otel import capture
from fake_llm import Canned
from tests.support.captures import events, gap

HI = {"model": "m", "messages": [{"role": "user", "content": "?"}]}


@pytest.fixture
def outcome(llm, captures):
    """Answer `send()` with `bodies`. Returns the last model call, and the reason why it is no case."""

    def record(send, *bodies):
        llm.script.extend(Canned(body=body) for body in bodies)
        with capture.agent_session(suite="s"):
            send()
        return events(captures.one(), "model_call")[-1], gap(captures.one())

    return record


def completion(finish="stop", tokens=9, **message):
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": "A", **message},
    }
    return {"id": "c", "choices": [choice], "usage": {"prompt_tokens": tokens, "completion_tokens": 1}}


STOPPED = ["abort", "model_length", "tool_calls", "never_heard_of"]
STOPPED += ["function_call_filter: MALFORMED_FUNCTION_CALL"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        *[(completion(finish), "reply_stopped") for finish in STOPPED],
        *[(completion(finish), None) for finish in ("eos", "eos_token", "STOP", "", None)],
        (completion(executed_tools=[{"type": "search", "output": "news"}]), "built_in_tool"),
        (completion(annotations=[{"type": "url_citation"}]), "built_in_tool"),
        (completion() | {"citations": ["a page"]}, "built_in_tool"),
        (completion(images=[{"type": "image_url"}]), "non_text"),
        (completion(never_heard_of="more"), "unreadable"),
        (completion(never_heard_of=[], annotations=[], reasoning="Hm"), None),
        (completion(audio={"id": "", "data": "", "expires_at": 0}), None),
        (completion(function_call={"name": "", "arguments": ""}), None),
        (completion(content="<think>\nHm\n</think>\n\nA"), None),
        (completion(content="Hm\n</think>\nA"), None),
        (completion(content="<think>Hm, or"), "reply_stopped"),
        (completion(tokens=2000), "context_hidden"),
        (completion(tokens=700), None),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_reply_is_a_case_only_if_all_of_it_is_understood(body, reason, stream, client, outcome):
    if stream:
        [choice] = body["choices"]
        body = [body | {"choices": [{"delta": choice["message"], "finish_reason": choice["finish_reason"]}]}]
        body.append("[DONE]")
    event, why = outcome(lambda: list(client.chat.completions.create(**HI, stream=stream)), body)
    assert why == reason
    assert reason or (event["output"], event["requested_tool_calls"]) == ("A", [])


def test_a_reply_that_azure_withheld_is_a_stopped_one(client, outcome):
    withheld = {"choices": [{"index": 0, "finish_reason": "content_filter"}]}
    assert outcome(lambda: client.chat.completions.create(**HI), withheld)[1] == "reply_stopped"


def test_an_answer_that_speaks_of_think_tags_is_kept_whole(client, outcome):
    text = "Strip all between <think> and </think> first."
    assert (
        outcome(lambda: client.chat.completions.create(**HI), completion(content=text))[0]["output"] == text
    )


def test_a_prompt_may_have_a_token_for_each_of_its_bytes(client, outcome):
    dense = {"model": "m", "messages": [{"role": "user", "content": "1 " * 2500}]}
    assert outcome(lambda: client.chat.completions.create(**dense), completion(tokens=5600))[1] is None


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"plugins": [{"id": "web"}]}, "context_hidden"),
        ({"preset": "support"}, "context_hidden"),
        ({"model": "@preset/support"}, "context_hidden"),
        ({"web_search_options": {}}, "built_in_tool"),
        ({"plugins": [], "enable_search": False}, None),
    ],
)
def test_a_request_that_has_the_provider_add_context_is_no_case(fields, reason, client, outcome):
    assert outcome(lambda: client.chat.completions.create(**HI, extra_body=fields), completion())[1] == reason


def asks(name=None, arguments=None, call_id=""):
    part = {"index": 0, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return {"choices": [{"delta": {"tool_calls": [part]}}]}


@pytest.mark.parametrize(
    ("chunks", "calls"),
    [
        ([asks("now"), asks("find", '{"a": 1}')], [("now", {}), ("find", {"a": 1})]),
        ([asks("find", '{"a": 1}'), asks("find", '{"a": 2}')], [("find", {"a": 1}), ("find", {"a": 2})]),
        ([asks("find", '{"a": '), asks("find", "{}}")], [("find", {"a": {}})]),
        ([asks("fi", call_id="c1"), asks("nd"), asks(None, "{}")], [("find", {})]),
        ([asks("find", {"a": 1}, "c1")], [("find", {"a": 1})]),
    ],
)
def test_streamed_calls_that_share_an_index_are_told_apart(chunks, calls, client, outcome):
    chunks = [*chunks, {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}]
    tools = [{"type": "function", "function": {"name": name}} for name in ("now", "find")]
    event, why = outcome(lambda: list(client.chat.completions.create(**HI, tools=tools, stream=True)), chunks)
    assert ([(c["name"], c["arguments"]) for c in event["requested_tool_calls"]], why) == (calls, None)


def response(*phases, tokens=5):
    said = [
        {"type": "message", "role": "assistant", "phase": p, "content": [{"type": "output_text", "text": p}]}
        for p in phases
    ]
    return {"id": "r", "status": "completed", "output": said, "usage": {"output_tokens": tokens}}


@pytest.mark.parametrize(
    ("fields", "body", "reason"),
    [
        ({"max_output_tokens": 16}, response("commentary", "final_answer"), None),
        ({"max_output_tokens": 16}, response("final_answer", tokens=16), "reply_stopped"),
        ({}, response("commentary"), "reply_stopped"),
        ({"prompt_cache_options": {"prewarm": True}}, response(), "reply_stopped"),
    ],
)
def test_a_completed_response_is_a_case_only_with_its_whole_final_answer(
    fields, body, reason, client, outcome
):
    event, why = outcome(lambda: client.responses.create(model="m", input="?", extra_body=fields), body)
    assert why == reason
    assert reason or event["output"] == "final_answer"


@pytest.mark.parametrize(("edits", "reason"), [([], None), ([{"type": "clear_tool_uses"}], "context_hidden")])
@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_anthropic_edited_is_no_case(edits, reason, stream, llm, outcome):
    edited, ended = {"context_management": {"applied_edits": edits}}, {"stop_reason": "end_turn"}
    body = {"content": [{"type": "text", "text": "A"}], **ended, **edited}
    if stream:
        body = [{"type": "message_start", "message": {}}, {"type": "message_delta", "delta": ended, **edited}]
    create = anthropic.Anthropic(base_url=llm, api_key="test").messages.create
    assert outcome(lambda: list(create(**HI, max_tokens=9, stream=stream)), body)[1] == reason


def test_no_part_of_a_reply_that_gemini_continued_is_a_case(llm, captures):
    for text, ending in [
        ("Once", {"finishReason": "CONTINUATION", "continuationToken": "dA=="}),
        ("more", {}),
    ]:
        candidate = {
            "content": {"role": "model", "parts": [{"text": text}]},
            "finishReason": "STOP",
            **ending,
        }
        llm.script.append(Canned(body={"candidates": [candidate]}))
    client = genai.Client(api_key="test", http_options={"base_url": llm})
    client.models.generate_content(model="g", contents="?")
    assert {gap(written) for written in captures.all()} == {"reply_stopped"}
