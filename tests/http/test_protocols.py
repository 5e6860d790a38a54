"""Which requests are model calls, what they are named, and the protocols beyond the first four."""

import asyncio
import io
import json

import anthropic
import httpx
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fake_llm
from evalshift_otel import capture, stats
from evalshift_otel._internal import lifecycle
from evalshift_otel_instrumentors.http import protocols
from fake_llm import Canned
from tests.support import gateway, oracle, plain_agent
from tests.support.captures import assert_support_captures, events, gap
from tests.support.hosts import Host
from tests.support.recording import warnings

SAID = [{"role": "user", "content": "hi"}]
HI = {"model": "m", "messages": SAID}
BLOCKS = {"messages": [{"role": "user", "content": [{"text": "hi"}]}]}
INVOKED = {"anthropic_version": "bedrock-2023-05-31", "messages": SAID}
CONTENTS = {"contents": [{"parts": [{"text": "hi"}]}]}
ARN = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-haiku-4-5-v1:0"
NOTHING = {"written": 0, "skipped": {}, "incomplete": {}, "lost": {}}


def post(url, body, reply=None):
    """Nothing leaves the process, whatever the URL."""
    events = reply if isinstance(reply, list) else None
    content = b"".join(gateway.encoded(url, events)[1]) if events else json.dumps(reply or {})
    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=content))
    httpx.Client(transport=transport).post(url, json=body)


def routes(llm, bedrock):
    def invoking(body):
        return {"modelId": ARN, "body": io.BytesIO(json.dumps({**INVOKED, **body}).encode())}

    def posting(path):
        return lambda body: httpx.post(llm + path, json=body, verify=False)

    aws = anthropic.AnthropicBedrock(base_url=llm, aws_region="us-east-1").messages.create
    vertex = anthropic.AnthropicVertex(
        base_url=llm, region="r", project_id="p", access_token="t"
    ).messages.create
    stream_invoke = bedrock.invoke_model_with_response_stream
    return {
        "converse": (plain_agent.converse(modelId=ARN), lambda r: bedrock.converse(**r)),
        "converse_stream": (
            plain_agent.converse(modelId=ARN),
            lambda r: iter(bedrock.converse_stream(**r)["stream"]),
        ),
        "invoke": (plain_agent.anthropic(), lambda r: json.load(bedrock.invoke_model(**invoking(r))["body"])),
        "invoke_stream": (plain_agent.anthropic(), lambda r: iter(stream_invoke(**invoking(r))["body"])),
        "bedrock": (plain_agent.anthropic(model=ARN), lambda r: aws(**r)),
        "bedrock_stream": (plain_agent.anthropic(model=ARN, stream=True), lambda r: aws(**r)),
        "vertex": (plain_agent.anthropic(model="m"), lambda r: vertex(**r)),
        "vertex_stream": (plain_agent.anthropic(model="m", stream=True), lambda r: vertex(**r)),
        "ollama": (plain_agent.ollama(stream=False), posting("/api/chat")),
        "ollama_stream": (plain_agent.ollama(), posting("/api/chat")),
        "cohere": (plain_agent.chat(), posting("/v2/chat")),
        "cohere_stream": (plain_agent.chat(stream=True), posting("/v2/chat")),
    }


def test_each_protocol_gives_two_cases_that_replay(llm, bedrock, captures):
    every = routes(llm, bedrock)
    for name, (requests, send) in every.items():
        with capture.agent_session(suite=name):
            asyncio.run(plain_agent.run(requests, send))
        assert_support_captures(captures.all(name))
        assert events(captures.all(name)[0])[0]["model_id"] in ("m", ARN)
    assert len(oracle.assert_replays(captures, llm.exchanges)) == 2 * len(every)


@pytest.mark.parametrize("name", ["converse", "invoke", "bedrock", "ollama", "cohere"])
def test_a_stream_that_the_server_cuts_is_no_case(name, llm, bedrock, captures):
    llm.script.append(Canned(cut_after=2))
    requests, send = routes(llm, bedrock)[f"{name}_stream"]
    with capture.agent_session(suite="s"):
        asyncio.run(plain_agent.run([next(requests)], send))
    assert gap(captures.one()) == "cut_short"


@given(st.text(min_size=1), st.data())
def test_a_stream_cut_at_any_byte_is_whole_or_nothing(text, data):
    reply = fake_llm.Reply(text, (), 1, 1)
    for path, said in (
        ("/model/m/converse-stream", lambda body: body["output"]["message"]["content"][0]["text"]),
        ("/api/chat", lambda body: body["message"]["content"]),
    ):
        decode = protocols.recognise(protocols.place_of(path), json.dumps(HI).encode())[0].decode
        whole = b"".join(gateway.encoded(path, gateway.answer(path, HI, 1, reply))[1])
        part = decode(whole[: data.draw(st.integers(0, len(whole)))])
        assert said(decode(whole)) == (said(part) if part else text) == text


@pytest.mark.parametrize(
    ("url", "body", "name", "provider"),
    [
        ("api.openai.com/v1/chat/completions", HI, "chat m", "openai"),
        ("a.test/v1/chat/completions/", HI, "chat m", "openai"),
        ("api.groq.com/openai/v1/chat/completions", HI, "chat m", "groq"),
        ("api.mistral.ai/v1/chat/completions", HI, "chat m", "mistral_ai"),
        (
            "a.openai.azure.com/openai/v1/responses",
            {"model": "m", "input": "hi"},
            "chat m",
            "azure.ai.openai",
        ),
        ("a.test/openai/deployments/d/chat/completions", {"messages": SAID}, "chat d", "azure.ai.openai"),
        ("a.test/model/a%2Fb%3A0/converse", BLOCKS, "chat a/b:0", "aws.bedrock"),
        ("bedrock-runtime.us-east-1.amazonaws.com/openai/v1/chat/completions", HI, "chat m", "aws.bedrock"),
        ("a.test/publishers/anthropic/models/c@1:rawPredict", INVOKED, "chat c@1", "gcp.vertex_ai"),
        (
            "generativelanguage.googleapis.com/v1/models/g:generateContent",
            CONTENTS,
            "generate_content g",
            "gcp.gemini",
        ),
        (
            "us-aiplatform.googleapis.com/v1/endpoints/7:generateContent",
            CONTENTS,
            "generate_content 7",
            "gcp.vertex_ai",
        ),
        ("a.test/api/chat", HI, "chat m", "ollama"),
        ("a.test/v2/chat", HI, "chat m", "cohere"),
    ],
)
def test_a_span_has_the_conventions_provider_and_operation(url, body, name, provider, instrumented):
    host = Host()
    post(f"https://{url}", body)
    assert [(span.name, span.attributes["gen_ai.provider.name"]) for span in host.spans()] == [
        (name, provider)
    ]


def test_on_azure_the_capture_names_the_model_that_answered(llm, captures):
    host = Host()
    client = openai.AzureOpenAI(azure_endpoint=llm, api_key="test", api_version="2024-10-21")
    list(client.chat.completions.create(model="prod", messages=SAID, stream=True))
    [span] = host.spans()
    assert (
        events(captures.one())[0]["model_id"]
        == span.attributes["gen_ai.response.model"]
        == gateway.DEPLOYED_MODEL
    )
    assert span.attributes["gen_ai.request.model"] == "prod"


def test_a_request_that_only_has_a_like_path_is_ignored(instrumented, caplog):
    for path, body in {
        "/channels/1/messages": {"content": "hi"},
        "/v1/threads/thread_1/messages": SAID[0],
        "/sms/messages": {"model": "bulk", "messages": [{"to": "1", "text": "hi"}]},
        "/survey/responses": {"input": "yes", "prompt": "Happy?"},
        "/api/chat": {"messages": SAID},
        "/v2/chat": [1],
        "/tasks/completions": {"task": 1},
        "/chain/invoke": {"prompt": "hi"},
        "/model/amazon.titan-embed-text-v2/invoke": {"inputText": "hi"},
        "/publishers/anthropic/models/count-tokens:rawPredict": HI,
    }.items():
        post(f"https://a.test{path}", body)
    lifecycle.finish()
    assert (stats(), warnings(caplog)) == (NOTHING, [])


def test_a_model_endpoint_that_we_cannot_read_is_counted_with_one_warning(instrumented, caplog):
    calls = {
        "/v1/completions": {"model": "m", "prompt": "hi"},
        "/v1beta/interactions": {"model": "m", "input": "hi"},
        "/model/meta.llama3/invoke": {"prompt": "hi"},
        "/model/amazon.nova-lite/invoke-with-response-stream": BLOCKS,
        "/api/generate": {"model": "m", "prompt": "hi"},
        "/v1/chat": {"message": "hi", "model": "m"},
    }
    for path, body in calls.items():
        post(f"https://a.test{path}", body)
    assert (stats(), len(warnings(caplog))) == ({**NOTHING, "lost": {"unsupported_endpoint": len(calls)}}, 1)


REPLY = fake_llm.Reply("Hello.", (), 5, 1)
CONVERSED, CONVERSE_EVENTS = gateway.converse(REPLY, False), gateway.converse(REPLY, True)
CONVERSE, GUARDED = "/model/m/converse", {"amazon-bedrock-guardrailAction": "INTERVENED"}
CLAUDE = fake_llm.anthropic(REPLY, "m", 1)
OLLAMA, COHERE = gateway.ollama(REPLY, {**HI, "stream": False}), gateway.cohere(REPLY, HI, 1)


def asking(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("path", "body", "reply", "reason"),
    [
        (CONVERSE, asking({"guardContent": {"text": {"text": "hi"}}}, {"cachePoint": {}}), CONVERSED, None),
        (CONVERSE, asking({"text": "hi"}, {"image": {}}), CONVERSED, "non_text"),
        (CONVERSE, BLOCKS, {**CONVERSED, "stopReason": "guardrail_intervened"}, "reply_stopped"),
        (
            CONVERSE,
            {**BLOCKS, "toolConfig": {"tools": [{"systemTool": {"name": "s"}}]}},
            CONVERSED,
            "built_in_tool",
        ),
        ("/model/arn:aws:bedrock:r:1:prompt/P/converse", BLOCKS, CONVERSED, "history_lost"),
        (f"{CONVERSE}-stream", BLOCKS, [*CONVERSE_EVENTS[:2], {"throttlingException": {}}], "cut_short"),
        ("/model/m/invoke", INVOKED, {**CLAUDE, **GUARDED}, "reply_stopped"),
        (
            "/model/m/invoke-with-response-stream",
            INVOKED,
            [*fake_llm.anthropic_events(CLAUDE), {"type": "message_stop", **GUARDED}],
            "reply_stopped",
        ),
        ("/api/chat", HI, {**OLLAMA, "done_reason": "length"}, "reply_stopped"),
        ("/api/chat", {**HI, "messages": [{**SAID[0], "images": ["eA=="]}]}, OLLAMA, "non_text"),
        ("/api/chat", HI, [{**OLLAMA, "done": False}, {"error": "out of memory"}], "cut_short"),
        ("/v2/chat", HI, {**COHERE, "message": {**COHERE["message"], "citations": [{"end": 1}]}}, None),
        ("/v2/chat", HI, {**COHERE, "finish_reason": "MAX_TOKENS"}, "reply_stopped"),
        ("/v2/chat", {**HI, "documents": ["x"]}, COHERE, "context_hidden"),
    ],
)
def test_only_a_whole_answer_to_a_text_prompt_is_a_case(path, body, reply, reason, instrumented, captures):
    with capture.agent_session(suite="s"):
        post(f"https://a.test{path}", body, reply)
    assert gap(captures.one()) == reason


SCHEMA = {"type": "object"}
AS_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}}}


@pytest.mark.parametrize(
    ("path", "body", "reply", "config"),
    [
        (
            CONVERSE,
            {
                **BLOCKS,
                "inferenceConfig": {"topP": 1},
                "additionalModelRequestFields": {"inferenceConfig": {"topK": 2}},
            },
            CONVERSED,
            {"top_p": 1, "top_k": 2},
        ),
        (
            "/api/chat",
            {**HI, "options": {"num_predict": 9}, "format": SCHEMA},
            OLLAMA,
            {"max_tokens": 9, **AS_JSON},
        ),
        (
            "/v2/chat",
            {**HI, "p": 1, "response_format": {"type": "json_object", "json_schema": SCHEMA}},
            COHERE,
            {"top_p": 1, **AS_JSON},
        ),
    ],
)
def test_settings_get_the_spelling_that_is_replayed(path, body, reply, config, instrumented, captures):
    post(f"https://a.test{path}", body, reply)
    assert events(captures.one())[0]["metadata"]["generation_config"] == config


THOUGHT = "<thinking> The user greets me. </thinking>\n"


@pytest.mark.parametrize(
    ("instructions", "text", "kept", "reason"),
    [
        ("Help.", f"{THOUGHT}Hello.", "Hello.", None),
        ("Help.", f"{THOUGHT * 2}Hello.", "Hello.", None),
        ("Help.", f"Write {THOUGHT}", f"Write {THOUGHT}", None),
        ("Help.", "<thinking> The user", "<thinking> The user", "reply_stopped"),
        ("Reason in <thinking></thinking> first.", f"{THOUGHT}Hello.", f"{THOUGHT}Hello.", None),
        ("Reason in `thinking` XML tags.", f"{THOUGHT}Hello.", f"{THOUGHT}Hello.", None),
    ],
)
def test_novas_thinking_is_left_out_unless_the_prompt_asks_for_it(
    instructions, text, kept, reason, llm, bedrock, captures
):
    question, reply = (
        {"role": role, "content": [{"text": t}]} for role, t in (("user", "Hi"), ("assistant", text))
    )
    llm.script.append(Canned(body={"output": {"message": reply}, "stopReason": "end_turn"}))
    with capture.agent_session(suite="s"):
        bedrock.converse(
            modelId="amazon.nova-lite-v1:0",
            system=[{"text": instructions}],
            messages=[question, reply, question],
        )
    [event] = events(captures.one(), "model_call")
    assert (event["output"], event["input"][2]["content"], gap(captures.one())) == (kept, kept, reason)
