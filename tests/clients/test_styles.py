"""Every way to call each client gives the same two captures."""

import asyncio
import gzip
import inspect
import json
import sys

import anthropic
import openai
import openai.lib.streaming.chat
import pytest
from google import genai

import fake_llm
from evalshift_otel import EvalShiftInstrumentor, stats
from tests.support import agents
from tests.support.captures import assert_support_captures, events

USAGE = {"stream_options": {"include_usage": True}}


def strictly(request):
    """`parse` and the stream helper insist on strict tools."""
    tools = [{**tool, "function": {**tool["function"], "strict": True}} for tool in request["tools"]]
    return {**request, "tools": tools}


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def inside(manager, use):
    if hasattr(manager, "__aenter__"):
        async with manager as value:
            return await done(use(value))
    with manager as value:
        return await done(use(value))


async def listed(stream):
    stream = await done(stream)
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)


async def raw(endpoint, request):
    return await done((await done(endpoint.with_raw_response.create(**request))).parse())


async def chat_chunks(stream):
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in await listed(stream):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


async def last_response(stream):
    return (await listed(stream))[-1].response


def shared_styles(endpoint_of):
    return {
        "create": lambda c, r: endpoint_of(c).create(**r),
        "with_options": lambda c, r: endpoint_of(c.with_options(timeout=30)).create(**r),
        "raw": lambda c, r: raw(endpoint_of(c), r),
        "streaming_response": lambda c, r: inside(
            endpoint_of(c).with_streaming_response.create(**r), lambda s: s.parse()
        ),
    }


CHAT = {
    **shared_styles(lambda c: c.chat.completions),
    "parse": lambda c, r: c.chat.completions.parse(**strictly(r)),
    "stream": lambda c, r: chat_chunks(c.chat.completions.create(**r, stream=True, **USAGE)),
    "raw_stream": lambda c, r: chat_chunks(raw(c.chat.completions, {**r, "stream": True, **USAGE})),
    "helper": lambda c, r: inside(
        c.chat.completions.stream(**strictly(r), **USAGE), lambda s: s.get_final_completion()
    ),
}
RESPONSES = {
    **shared_styles(lambda c: c.responses),
    "parse": lambda c, r: c.responses.parse(**r),
    "stream": lambda c, r: last_response(c.responses.create(**r, stream=True)),
    "helper": lambda c, r: inside(c.responses.stream(**r), lambda s: s.get_final_response()),
}
MESSAGES = {
    **shared_styles(lambda c: c.messages),
    "beta": lambda c, r: c.beta.messages.create(**r),
    "helper": lambda c, r: inside(c.messages.stream(**r), lambda s: s.get_final_message()),
}


async def one_chunk(reply):
    return [await done(reply)]


GEMINI = {
    "create": lambda c, r: one_chunk(c.models.generate_content(**r)),
    "stream": lambda c, r: listed(c.models.generate_content_stream(**r)),
}


def openai_client(url, is_async):
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{url}/v1", api_key="test")


def azure_client(url, is_async):
    kind = openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI
    return kind(azure_endpoint=url, api_key="test", api_version="2024-10-21")


def anthropic_client(url, is_async):
    return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=url, api_key="test")


def gemini_client(url, is_async):
    gemini_client.alive = client = genai.Client(api_key="test", http_options={"base_url": url})
    return client.aio if is_async else client


ROUTES = {
    "chat": (openai_client, agents.chat_dialogue, CHAT),
    "azure": (azure_client, agents.chat_dialogue, {"create": CHAT["create"]}),
    "responses": (openai_client, agents.responses_dialogue, RESPONSES),
    "stored": (openai_client, lambda: agents.responses_dialogue(stored=True), RESPONSES),
    "anthropic": (anthropic_client, agents.anthropic_dialogue, MESSAGES),
    "gemini": (gemini_client, agents.gemini_dialogue, GEMINI),
}


def talk(url, route, style, is_async):
    """Returns the types of the replies."""
    make_client, dialogue, styles = ROUTES[route]
    types = []

    async def main():
        client = make_client(url, is_async)

        async def send(**request):
            reply = await done(styles[style](client, request))
            types.append(type(reply))
            return reply

        await agents.converse_async(dialogue(), send)

    asyncio.run(main())
    return types


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(
    ("route", "style"), [(route, style) for route in ROUTES for style in ROUTES[route][2]]
)
def test_each_turn_is_one_capture_and_the_application_sees_no_difference(
    route, style, is_async, llm, captures
):
    types = talk(llm, route, style, is_async)
    assert_support_captures(captures.all())
    assert stats() == {"written": 2, "skipped": {}, "incomplete": {}, "lost": {}}

    EvalShiftInstrumentor().uninstrument()
    assert talk(llm, route, style, is_async) == types
    assert llm.requests[0] == llm.requests[3]
    assert stats()["written"] == 2


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(
    ("route", "style"),
    [
        ("chat", "create"),
        ("chat", "stream"),
        ("responses", "helper"),
        ("anthropic", "helper"),
        ("gemini", "stream"),
    ],
)
def test_compressed_replies_are_read(route, style, is_async, llm, captures):
    llm.script.extend([fake_llm.Canned(gzip=True)] * 3)
    talk(llm, route, style, is_async)
    assert_support_captures(captures.all())


def test_geminis_automatic_function_calling_and_chats_are_one_capture_a_turn(llm, captures):
    config = {"system_instruction": fake_llm.SYSTEM, "tools": list(agents.FUNCTIONS.values())}
    chat = gemini_client(llm, False).chats.create(model="gemini-2.5-flash", config=config)
    chat.send_message(fake_llm.QUESTION)
    list(chat.send_message_stream(fake_llm.THANKS))
    assert_support_captures(captures.all())
    assert events(captures.all()[0])[0]["model_id"] == "gemini-2.5-flash"


@pytest.mark.skipif(anthropic.__version__.startswith("0."), reason="threads came later")
def test_anthropics_tool_runner_has_its_thread_rebuilt(llm, captures):
    tools = [
        anthropic.beta_tool(lambda order_id: "shipped", name="lookup_order"),
        anthropic.beta_tool(agents.get_weather),
    ]
    anthropic_client(llm, False).beta.messages.tool_runner(
        model="m", max_tokens=9, system="Be brief.", tools=tools, messages=[{"role": "user", "content": "hi"}]
    ).until_done()
    first, second = events(captures.one(), "model_call")
    assert "tools" not in llm.requests[1]
    assert second["toolset_ref"] == first["toolset_ref"]
    assert [message["role"] for message in second["input"]] == ["system", "user", "assistant", "tool", "tool"]


def test_a_compressed_stream_is_whole_though_the_client_never_reads_its_trailer(captures):
    http = sys.modules[openai.DefaultHttpxClient.__base__.__module__.partition(".")[0]]
    chunk = {"choices": [{"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}]}
    packed = gzip.compress(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())
    headers = {"content-type": "text/event-stream", "content-encoding": "gzip"}
    transport = http.MockTransport(
        lambda request: http.Response(200, headers=headers, content=iter([packed[:-8], packed[-8:]]))
    )
    client = openai.OpenAI(
        api_key="test", base_url="http://127.0.0.1/v1", http_client=http.Client(transport=transport)
    )
    list(client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}], stream=True))
    assert [event.get("output") for event in events(captures.one())] == ["Hi."]
