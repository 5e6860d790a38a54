"""The emitters that come with a platform or a framework. Each takes the stand-in model's URL and a variant.

Whatever one of them would upload goes to the stand-in model's server, or nowhere.
"""

import asyncio
import json
import os
import time
from functools import partial

from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fake_llm import ANSWER, CALLS, QUESTION, SYSTEM, THANKS, Call, Canned, Reply
from tests.support import agents as support

TOOLS = list(support.FUNCTIONS.values())
SCHEMA = {"title": "verdict", "type": "object", "properties": {"text": {"type": "string"}}}
PINS = {
    "tool_choice": "required",
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": {"name": "verdict", "schema": SCHEMA}},
}


def talk(client, variant, execute=support.execute):
    """The conversation, on a client that is called as OpenAI's is."""
    if variant in ("responses", "stored"):
        support.converse(support.responses_dialogue(stored=variant == "stored"), client.responses.create)
    elif variant == "pinned":
        support.converse(support.chat_dialogue([QUESTION]), partial(client.chat.completions.create, **PINS))
    elif variant == "stream":
        dialogue = support.chat_dialogue()
        support.converse(dialogue, lambda **fields: _joined(client.chat.completions.create, fields))
    else:
        support.converse(support.chat_dialogue(execute=execute), client.chat.completions.create)


def _joined(create, fields):
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat import ChatCompletionChunk

    state = ChatCompletionStreamState()
    for chunk in create(**fields, stream=True, stream_options={"include_usage": True}):
        state.handle_chunk(ChatCompletionChunk.construct(**chunk.model_dump(exclude_none=True)))
    return state.current_completion_snapshot


def graph(url, **config):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    model = ChatOpenAI(model="gpt-4o-mini", temperature=0.2, base_url=f"{url}/v1")
    agent = create_agent(model, TOOLS, system_prompt=SYSTEM, name="support", checkpointer=InMemorySaver())
    for question in (QUESTION, THANKS):
        agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "conv-42"}, **config})


def langfuse(url, variant):
    from langfuse import Langfuse, observe, propagate_attributes

    keys = {"public_key": "test", "secret_key": "test"}
    client = Langfuse(**keys, base_url=url, span_exporter=InMemorySpanExporter())

    def execute(name, arguments):
        return json.dumps(observe(as_type="tool")(support.FUNCTIONS[name])(**json.loads(arguments)))

    with propagate_attributes(session_id="conv-42"):
        if variant == "langchain":
            from langfuse.langchain import CallbackHandler

            graph(url, callbacks=[CallbackHandler()])
        else:
            from langfuse.openai import OpenAI

            run = partial(talk, OpenAI(base_url=f"{url}/v1"), variant, execute)
            observe(name="support")(lambda: run())()
    client.shutdown()


def langsmith(url, variant):
    os.environ.update(
        LANGSMITH_TRACING="true",
        LANGSMITH_TRACING_MODE="otel",
        LANGSMITH_ENDPOINT=url,
        LANGSMITH_API_KEY="test",
    )
    from langsmith import Client, traceable, tracing_context, wrappers

    client = Client(info={})

    def execute(name, arguments):
        return json.dumps(traceable(run_type="tool")(support.FUNCTIONS[name])(**json.loads(arguments)))

    @traceable(name="support")
    def run():
        if variant == "anthropic":
            from anthropic import Anthropic

            create = wrappers.wrap_anthropic(Anthropic(base_url=url)).messages.create
            support.converse(support.anthropic_dialogue(), create)
        else:
            from openai import OpenAI

            talk(wrappers.wrap_openai(OpenAI(base_url=f"{url}/v1")), variant, execute)

    with tracing_context(client=client, metadata={"thread_id": "conv-42"}):
        graph(url) if variant == "langchain" else run()
    client.flush()


def litellm_callback(url, variant):
    from types import SimpleNamespace

    import litellm

    litellm.telemetry, litellm.callbacks = False, ["otel"]

    def create(**fields):
        if variant == "anthropic":
            return litellm.completion(**fields | {"model": "anthropic/claude-haiku-4-5"}, api_base=url)
        return litellm.completion(**fields, api_base=f"{url}/v1")

    responses = SimpleNamespace(create=partial(litellm.responses, api_base=f"{url}/v1"))
    completions = SimpleNamespace(create=create)
    talk(SimpleNamespace(chat=SimpleNamespace(completions=completions), responses=responses), variant)
    time.sleep(2)  # Its callbacks run on other threads, and cannot be waited for.


def google_adk(url, variant):
    """With the attributes that earlier versions record by default."""
    os.environ.update(
        GOOGLE_API_KEY="test", GOOGLE_GEMINI_BASE_URL=url, ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN="1"
    )
    del os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"]
    from google.adk.agents import Agent
    from google.adk.agents.run_config import RunConfig, StreamingMode
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    setup = {"output_schema": SCHEMA} if variant == "legacy-schema" else {"tools": TOOLS}
    if variant == "legacy-schema":
        url.script.append(Canned(Reply('{"text": "shipped"}', (), 120, 5)))
    runner = InMemoryRunner(Agent(name="support", model="gemini-2.5-flash", instruction=SYSTEM, **setup))
    is_streamed = variant == "legacy-stream"
    config = RunConfig(streaming_mode=StreamingMode.SSE if is_streamed else StreamingMode.NONE)

    async def run():
        ids = {"user_id": "u", "session_id": "conv-42"}
        await runner.session_service.create_session(app_name=runner.app_name, **ids)
        for said in (QUESTION, THANKS) if "tools" in setup else (QUESTION,):
            message = types.Content(role="user", parts=[types.Part(text=said)])
            async for _ in runner.run_async(**ids, new_message=message, run_config=config):
                pass

    asyncio.run(run())


def openinference_smolagents(url, variant):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    import smolagents
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor

    SmolagentsInstrumentor().instrument()

    @smolagents.tool
    def lookup_order(order_id: str) -> str:
        """Look up an order by id.

        Args:
            order_id: The id.
        """
        return "shipped"

    if variant == "code":
        kind, steps = smolagents.CodeAgent, ('print(lookup_order("A-17"))', f'final_answer("{ANSWER}")')
        replies = [Reply(f"Thought: Next.\n<code>\n{step}\n", (), 120, 32) for step in steps]
    else:
        kind, final = smolagents.ToolCallingAgent, Call("call_final", "final_answer", {"answer": ANSWER})
        replies = [Reply("", (call,), 120, 32) for call in (CALLS[0], final)]
    url.script.extend(map(Canned, replies))
    model = smolagents.OpenAIModel("gpt-4o-mini", api_base=f"{url}/v1", temperature=0.2)
    kind([lookup_order], model, name="support", verbosity_level=-1).run(QUESTION)
