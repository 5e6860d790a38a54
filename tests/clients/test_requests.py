"""What is recorded of a request, and what happens when a call goes wrong."""

import gc
import json
import threading

import anthropic
import openai
import openai.lib.streaming.chat
import pytest
from google import genai

import fake_llm
from evalshift_otel import capture, configure, flush_captures, stats
from evalshift_otel._internal import lifecycle
from fake_llm import Canned
from tests.support import agents
from tests.support.captures import assert_support_captures, events, gap, kinds
from tests.support.hosts import Host
from tests.support.recording import warnings

HI = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


def config_of(written):
    return events(written)[0]["metadata"].get("generation_config")


def test_the_request_is_recorded_as_it_went_on_the_wire(client, llm, captures):
    client.chat.completions.create(
        model="m",
        messages=(message for message in HI["messages"]),
        tools=openai.NOT_GIVEN,
        temperature=openai.omit,
        seed=1,
        max_completion_tokens=9,
        extra_body={"top_p": 0},
    )
    [event] = events(captures.one())
    assert event["input"] == llm.requests[0]["messages"] == HI["messages"]
    assert (event["tools_offered"], config_of(captures.one())) == (
        [],
        {"top_p": 0, "max_tokens": 9, "seed": 1},
    )


def test_responses_settings_get_their_chat_spelling_and_strict_is_kept(client, captures):
    client.responses.create(
        model="m",
        input=fake_llm.THANKS,
        tools=[{**agents.RESPONSES_TOOLS[0], "strict": True}],
        tool_choice={"type": "function", "name": "lookup_order"},
        parallel_tool_calls=False,
        text={"format": {"type": "json_schema", "name": "out", "schema": {"type": "object"}}},
    )
    assert config_of(captures.one()) == {
        "tool_choice": {"type": "function", "function": {"name": "lookup_order"}},
        "parallel_tool_calls": False,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "out", "schema": {"type": "object"}},
        },
    }
    assert json.loads(next(captures.base.glob("toolsets/*")).read_bytes())["tools"][0]["strict"] is True


def test_geminis_settings_and_schemas_are_converted(llm, captures):
    schema = {"type": "OBJECT", "properties": {"max_n": {"type": "ARRAY", "nullable": True, "max_items": 2}}}
    client = genai.Client(api_key="test", http_options={"base_url": llm})
    config = {"top_p": 0.5, "response_mime_type": "application/json", "response_schema": schema}
    client.models.generate_content(model="g", contents="hi", config=config)
    converted = {"type": "object", "properties": {"max_n": {"type": ["array", "null"], "maxItems": 2}}}
    assert config_of(captures.one()) == {**config, "response_schema": converted}


def test_a_call_is_a_chat_span_without_content(client):
    host = Host()
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": "MARKER"}])
    [span] = host.spans()
    assert (span.name, span.kind.name) == ("chat m", "CLIENT")
    assert (span.attributes["gen_ai.provider.name"], span.attributes["gen_ai.usage.output_tokens"]) == (
        "openai",
        14,
    )
    assert "MARKER" not in host.exported_text()


def test_other_endpoints_are_left_alone(client, llm):
    llm.script.extend([Canned(body={"data": [{"embedding": [1.0]}]}), Canned(body={"input_tokens": 1})])
    client.embeddings.create(model="m", input="hi")
    anthropic.Anthropic(base_url=llm, api_key="test").messages.count_tokens(**HI)
    lifecycle.finish()
    assert stats() == {"written": 0, "skipped": {}, "incomplete": {}, "lost": {}}


def test_with_the_gate_off_nothing_is_recorded(client, captures, monkeypatch):
    monkeypatch.delenv("EVALSHIFT_CAPTURE")
    host = Host()
    client.chat.completions.create(**HI)
    assert (captures.all(), host.spans()) == ([], [])


@pytest.mark.parametrize("in_agent", [False, True])
@pytest.mark.parametrize("retrier", ["client", "application"])
def test_a_503_that_is_retried_leaves_no_trace(retrier, in_agent, client, llm, captures):
    llm.script.extend([Canned(status=503), Canned(), Canned(status=503)])
    create = client.with_options(max_retries=int(retrier == "client")).chat.completions.create

    def send(**request):
        try:
            return create(**request)
        except openai.InternalServerError:
            return create(**request)

    converse = capture.agent(suite="s")(agents.converse) if in_agent else agents.converse
    converse(agents.chat_dialogue(), send)
    lifecycle.finish()
    assert_support_captures(captures.all())


def test_a_call_that_fails_for_good_is_written_with_its_error(client, llm, captures):
    llm.script.append(Canned(status=400))
    with pytest.raises(openai.BadRequestError):
        client.chat.completions.create(**HI)
    lifecycle.finish()
    assert events(captures.one(), "error")[0]["category"] == "BadRequestError"


@pytest.mark.parametrize(
    "body", [b"<html>", b'{"choices": []}', b'{"choices": [{"message": {"content": 3}}]}']
)
def test_a_reply_that_cannot_be_read_is_untouched_and_no_case(body, client, llm, captures, caplog):
    llm.script.extend([Canned(body=body)] * 2)
    for question in ("one", "two"):
        reply = client.chat.completions.with_raw_response.create(
            model="m", messages=[{"role": "user", "content": question}]
        )
        assert reply.content == body
    assert [gap(written) for written in captures.all()] == ["unreadable"] * 2
    assert len(warnings(caplog)) == 1


def streams(url):
    gemini = genai.Client(api_key="test", http_options={"base_url": url})
    gpt = openai.OpenAI(base_url=f"{url}/v1", api_key="test")
    return {
        "chat": lambda: gpt.chat.completions.create(**HI, stream=True),
        "responses": lambda: gpt.responses.create(model="m", input="hi", stream=True),
        "anthropic": lambda: anthropic.Anthropic(base_url=url, api_key="test").messages.create(
            **HI, max_tokens=9, stream=True
        ),
        "gemini": lambda: gemini.models.generate_content_stream(model="m", contents="hi"),
    }


APIS = ["chat", "responses", "anthropic", "gemini"]


@pytest.mark.parametrize("api", APIS)
def test_a_stream_is_not_delayed_and_once_left_is_no_case(api, llm, captures):
    llm.script.append(Canned(hold=(hold := threading.Event())))
    opened = streams(llm)
    with capture.agent_session(suite="s"):
        stream = opened[api]()
        assert next(stream) is not None  # The server sends no more until it is released.
    assert captures.all() == []
    del stream
    gc.collect()
    hold.set()
    assert gap(captures.one()) == "cut_short"


@pytest.mark.parametrize("api", APIS[:3])
def test_a_stream_that_is_never_read_is_let_go(api, llm, captures):
    with capture.agent_session(suite="s"):
        streams(llm)[api]()
    gc.collect()
    assert gap(captures.one()) == "cut_short"


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_the_server_cuts_is_no_case_unless_it_is_retried(api, llm, captures):
    llm.script.append(Canned(cut_after=3))
    opened = streams(llm)
    with capture.agent_session(suite="cut"):
        assert len(list(opened[api]())) == 3
    llm.script.append(Canned(cut_after=3))
    for _ in range(2):
        list(opened[api]())
    lifecycle.finish()
    assert gap(captures.one("cut")) == "cut_short"
    assert kinds(captures.one("default")) == ["model_call"]


def test_a_stream_that_is_done_without_a_finish_reason_is_whole(client, llm, captures):
    llm.script.append(Canned(body=[{"choices": [{"delta": {"content": "Hi"}}]}, "[DONE]"]))
    list(client.chat.completions.create(**HI, stream=True))
    assert kinds(captures.one()) == ["model_call"]


def test_a_stream_handed_out_of_its_run_is_written_when_it_ends(client, captures):
    stream = capture.agent(suite="s")(lambda: client.chat.completions.create(**HI, stream=True))()
    assert captures.all() == []
    list(stream)
    assert events(captures.one("s"))[0]["output"] == fake_llm.ANSWER


def test_a_stream_left_open_at_its_finish_reason_is_whole(client, captures):
    held = []

    def send(**request):
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        held.append(stream := client.chat.completions.create(**request, stream=True))
        while not (chunk := next(stream)).choices[0].finish_reason:
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    with capture.agent_session(suite="s"):
        agents.converse(agents.chat_dialogue([fake_llm.QUESTION]), send)
    assert kinds(captures.one())[-3:] == ["tool_result", "tool_result", "model_call"]


IMAGE = [
    {"type": "text", "text": "What is it?"},
    {"type": "image_url", "image_url": {"url": "data:;base64,MARKER"}},
]


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"messages": [{"role": "user", "content": IMAGE}]}, "non_text"),
        ({"messages": [*HI["messages"], {"role": "assistant", "content": "Sure,"}]}, "no_question"),
        ({"messages": [{"role": "system", "content": "Say hi."}]}, "no_question"),
        ({"input": "Thanks!", "tools": [*agents.RESPONSES_TOOLS, {"type": "web_search"}]}, "built_in_tool"),
        ({"input": "hi", "previous_response_id": "resp_elsewhere"}, "history_lost"),
        ({"input": "hi", "conversation": "conv_1"}, "history_lost"),
        ({"input": "hi", "prompt": {"id": "pmpt_1"}}, "history_lost"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}, *HI["messages"]]}, "history_lost"),
    ],
)
def test_what_replay_would_leave_out_is_given_as_the_reason(request_, reason, client, captures, caplog):
    (client.chat.completions if "messages" in request_ else client.responses).create(model="m", **request_)
    assert (gap(captures.one()), stats()["incomplete"]) == (reason, {reason: 1})
    assert reason in warnings(caplog)[0]
    assert b"MARKER" not in captures.every_byte()


@pytest.mark.parametrize("first_turn", ["sampled out", "a duplicate"])
def test_held_history_is_rebuilt_from_runs_that_were_not_written(first_turn, client, captures):
    client.responses.create(model="m", input="one", instructions="First only.")
    configure(sample_rate=0.0 if first_turn == "sampled out" else None)
    with capture.agent_session(suite="default"):
        first = client.responses.create(model="m", input="one", instructions="First only.")
    configure(sample_rate=None)
    client.responses.create(model="m", input="two", previous_response_id=first.id)
    assert flush_captures()
    assert sum(stats()["skipped"].values()) == 1
    history = events(captures.all()[1])[0]["input"]
    assert [message["content"] for message in history] == ["one", fake_llm.ANSWER, "two"]
