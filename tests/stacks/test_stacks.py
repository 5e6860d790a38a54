"""The two-turn scenario on each stack, with no line of ours in it, judged by the real CLI's replay."""

import asyncio
import json

import cohere
import dspy
import groq
import litellm
import ollama
import pytest
import strands
from dspy.lm15 import FunctionTool, Message, Request
from mistralai.client import Mistral
from mistralai.client.utils import BackoffStrategy, RetryConfig
from strands.models import BedrockModel

import fake_llm
from evalshift_otel import stats
from fake_llm import ANSWER, QUESTION, SYSTEM, THANKS, Canned, Reply
from tests.support import agents, oracle, plain_agent
from tests.support.captures import assert_support_captures, events
from tests.support.hosts import Host

pytestmark = pytest.mark.usefixtures("instrumented")
litellm.telemetry = False

both_ways = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
CLAUDE = "us.anthropic.claude-haiku-4-5-20251001-v1:0"


def assert_two_cases(llm, captures):
    assert_support_captures(captures.all())
    assert stats() == {"written": 2, "skipped": {}, "incomplete": {}, "lost": {}}
    assert len(oracle.assert_replays(captures, llm.exchanges)) == 2


def talk(requests, create):
    asyncio.run(plain_agent.run(requests, lambda request: create(**request)))


@both_ways
@streamed_or_not
@pytest.mark.parametrize(
    "model",
    [
        *(
            "openai/gpt-4o-mini",
            "anthropic/claude-haiku-4-5",
            "gemini/gemini-2.5-flash",
            "ollama_chat/llama3.1",
        ),
        *(f"bedrock/converse/{CLAUDE}", f"bedrock/invoke/{CLAUDE}"),
    ],
)
def test_litellm(model, stream, is_async, llm, captures):
    fields = {"aws_bedrock_runtime_endpoint": str(llm)} if "bedrock" in model else {"api_key": "test"}
    if stream:
        fields.update(stream=True, stream_options={"include_usage": True})
    requests = plain_agent.chat(model=model, api_base=str(llm), **fields)
    talk(requests, litellm.acompletion if is_async else litellm.completion)
    assert_two_cases(llm, captures)


@both_ways
@streamed_or_not
def test_groq(stream, is_async, llm, captures):
    client = (groq.AsyncGroq if is_async else groq.Groq)(base_url=llm, api_key="test")
    usage = {"extra_body": {"stream_options": {"include_usage": True}}}
    talk(plain_agent.chat(stream=stream, **usage), client.chat.completions.create)
    assert_two_cases(llm, captures)


@pytest.mark.parametrize("method", ["complete", "complete_async", "stream", "stream_async"])
def test_mistral(method, llm, captures):
    if "stream" in method:  # Mistral streams each tool call whole.
        whole = fake_llm.chat(fake_llm.decide(next(plain_agent.chat())), "m", 0)
        [choice] = whole["choices"]
        calls = [{**call, "index": i} for i, call in enumerate(choice.pop("message")["tool_calls"])]
        llm.script.append(Canned(body=[{**whole, "choices": [{**choice, "delta": {"tool_calls": calls}}]}]))
    talk(plain_agent.chat(), getattr(Mistral(server_url=llm, api_key="test").chat, method))
    assert len(oracle.assert_replays(captures, llm.exchanges)) == 2


@both_ways
@pytest.mark.parametrize("method", ["chat", "chat_stream"])
def test_cohere(method, is_async, llm, captures):
    client = (cohere.AsyncClientV2 if is_async else cohere.ClientV2)(base_url=llm, api_key="test")
    talk(plain_agent.chat(), getattr(client, method))
    assert_two_cases(llm, captures)


@both_ways
@streamed_or_not
def test_ollama(stream, is_async, llm, captures):
    talk(plain_agent.ollama(stream=stream), (ollama.AsyncClient if is_async else ollama.Client)(llm).chat)
    assert_two_cases(llm, captures)


@streamed_or_not
@pytest.mark.parametrize("is_traced", [False, True], ids=["alone", "with its own spans"])
def test_strands(is_traced, stream, llm, captures, monkeypatch):
    monkeypatch.setattr(strands.telemetry.tracer, "_tracer_instance", None)  # It keeps its first provider.
    if is_traced:
        Host()
    model = BedrockModel(model_id=CLAUDE, endpoint_url=llm, streaming=stream)
    tools = [strands.tool(function) for function in agents.FUNCTIONS.values()]
    agent = strands.Agent(model=model, system_prompt=SYSTEM, tools=tools, callback_handler=None)
    agent(QUESTION)
    agent(THANKS)
    assert_two_cases(llm, captures)


@both_ways
@pytest.mark.parametrize("model", ["openai/gpt-4o-mini", "anthropic/claude-haiku-4-5"])
def test_dspy(model, is_async, llm, captures):
    lm = dspy.LM(model, api_base=f"{llm}/v1", api_key="test", cache=False)
    tools = tuple(FunctionTool(**tool) for tool in agents.DEFINITIONS)

    def dialogue():
        messages = []
        for question in (QUESTION, THANKS):
            messages.append(Message.user(question))
            while True:
                reply = yield {"prompt": Request(model, tuple(messages), SYSTEM, tools)}
                messages.append(reply.message)
                if not reply.tool_calls:
                    break
                messages.append(
                    Message.tool({c.id: agents.execute(c.name, c.input) for c in reply.tool_calls})
                )

    asyncio.run(agents.converse_async(dialogue(), lm.acall)) if is_async else agents.converse(dialogue(), lm)
    assert not any(
        "stainless" in json.dumps(headers).lower() for headers in llm.headers
    )  # Its own transport.
    assert_two_cases(llm, captures)


def test_a_dspy_module(llm, captures):
    llm.script.append(Canned(Reply(f"<answer>{ANSWER}</answer>", (), 9, 9)))
    with dspy.context(lm=dspy.LM("openai/gpt-4o-mini", api_base=f"{llm}/v1", api_key="test", cache=False)):
        assert dspy.Predict("question -> answer")(question=QUESTION).answer == ANSWER
    assert ANSWER in events(captures.one())[0]["output"]
    oracle.assert_replays(captures, llm.exchanges)


@both_ways
def test_the_retries_of_groq_mistral_and_cohere_are_one_span_each(is_async, llm):
    retries = RetryConfig("backoff", BackoffStrategy(1, 1, 1, 9000), False)
    mistral = Mistral(server_url=llm, api_key="test", retry_config=retries).chat
    host = Host()
    for create in (
        (groq.AsyncGroq if is_async else groq.Groq)(base_url=llm, api_key="test").chat.completions.create,
        mistral.complete_async if is_async else mistral.complete,
        (cohere.AsyncClientV2 if is_async else cohere.ClientV2)(base_url=llm, api_key="test").chat,
    ):
        llm.script.append(Canned(status=503))
        talk([next(plain_agent.chat())], create)
    assert (len(llm.requests), [span.status.is_ok for span in host.spans()]) == (6, [True] * 3)
