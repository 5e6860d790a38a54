"""Records an emitter's spans of the support conversation, against the stand-in model, as OTLP/JSON lines.

    PYTHONPATH=.:examples python tests/dialects/recorders/record.py NAME

NAME is an emitter of `EMITTERS` and perhaps a variant, as in `openinference-agents.handoff`. Install the
emitter first, in an environment of its own. `openllmetry-openai.indexed` is version 0.47, on SDK 1.37.
The spans go to `recordings/NAME.jsonl`, and what the model's server saw to `recordings/NAME.exchanges.json`.
"""

import asyncio
import base64
import json
import os
import sys
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import fake_llm
from fake_llm import QUESTION, SYSTEM, THANKS, Call, Canned, Reply
from offline import OFFLINE
from tests.dialects.recorders import platforms
from tests.support import agents as support

RECORDINGS = Path(__file__).parents[1] / "recordings"
TOOLS = [support.lookup_order, support.get_weather]


def langchain_agent(url, variant):
    from langchain.agents import create_agent
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    class Forecasts(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document(f"rain in {query}", id="f1", metadata={"source": "radar"})]

    def get_weather(city: str) -> str:
        """Current weather in a city."""
        return Forecasts().invoke(city)[0].page_content

    model = ChatOpenAI(model="gpt-4o-mini", temperature=0.2, base_url=f"{url}/v1", api_key="test")
    tools = [support.lookup_order, get_weather] if variant == "retrieval" else TOOLS
    agent = create_agent(model, tools, system_prompt=SYSTEM, name="support", checkpointer=InMemorySaver())
    for question in (QUESTION, THANKS):
        agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "conv-42"}})


def openai_loop(url, variant):
    from openai import OpenAI

    client = OpenAI(base_url=f"{url}/v1", api_key="test")
    if variant in ("responses", "stored"):
        support.converse(support.responses_dialogue(stored=variant == "stored"), client.responses.create)
    else:
        support.converse(support.chat_dialogue(), client.chat.completions.create)


def genai_langchain(url, variant):
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    langchain_agent(url, variant)


def genai_openai(url, variant):
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    openai_loop(url, variant)


def openinference_langchain(url, variant):
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    langchain_agent(url, variant)


def openinference_openai(url, variant):
    from openinference.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    openai_loop(url, variant)


def openllmetry_langchain(url, variant):
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    LangchainInstrumentor().instrument()
    langchain_agent(url, variant)


def openllmetry_openai(url, variant):
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    openai_loop(url, variant)


def openinference_agents(url, variant):
    import agents
    from openai import AsyncOpenAI
    from openinference.instrumentation import using_session
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    agents.set_trace_processors([])  # The default one uploads to OpenAI.
    OpenAIAgentsInstrumentor().instrument()
    agents.set_default_openai_client(AsyncOpenAI(base_url=f"{url}/v1", api_key="test"), use_for_tracing=False)
    agents.set_default_openai_api("chat_completions" if variant == "chat" else "responses")

    @agents.input_guardrail(run_in_parallel=False)
    def on_topic(context, agent, given):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    @agents.input_guardrail
    async def slow_refusal(context, agent, given):
        await asyncio.sleep(1)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    @agents.output_guardrail
    def no_pleasantries(context, agent, output):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=output == fake_llm.WELCOME)

    agent = agents.Agent(
        "support",
        instructions=SYSTEM,
        model="gpt-4o-mini",
        model_settings=agents.ModelSettings(temperature=0.2),
        tools=[agents.function_tool(tool) for tool in TOOLS],
    )
    if variant == "guardrail":
        agent.input_guardrails, agent.output_guardrails = [on_topic], [no_pleasantries]
    if variant == "tripped":
        agent.input_guardrails, agent.tools = [slow_refusal], []
    if variant == "handoff":
        agent = agents.Agent("triage", instructions="Route.", model="gpt-4o-mini", handoffs=[agent])
        url.script.append(Canned(Reply("", (Call("call_route", "transfer_to_support", {}),), 50, 5)))
        url.script.append(Canned(Reply("", fake_llm.CALLS, 120, 32)))
    items, stored = [], {"auto_previous_response_id": True} if variant == "stored" else {}
    for question in (QUESTION,) if variant == "handoff" else (QUESTION, THANKS):
        try:
            with using_session("conv-42"):
                result = agents.Runner.run_sync(
                    agent, [*items, {"role": "user", "content": question}], **stored
                )
        except (agents.InputGuardrailTripwireTriggered, agents.OutputGuardrailTripwireTriggered):
            return
        if stored:
            stored = {"previous_response_id": result.last_response_id}
        else:
            items = result.to_input_list()


EMITTERS = {
    "google-adk": platforms.google_adk,
    "langfuse": platforms.langfuse,
    "langsmith": platforms.langsmith,
    "litellm": platforms.litellm_callback,
    "openinference-smolagents": platforms.openinference_smolagents,
    "otel-genai-langchain": genai_langchain,
    "otel-genai-openai": genai_openai,
    "openinference-agents": openinference_agents,
    "openinference-langchain": openinference_langchain,
    "openinference-openai": openinference_openai,
    "openllmetry-langchain": openllmetry_langchain,
    "openllmetry-openai": openllmetry_openai,
}
CONTENT_ON = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
CONTENT_OFF = {"OPENINFERENCE_HIDE_INPUTS": "true", "OPENINFERENCE_HIDE_OUTPUTS": "true"}


def as_otlp(span):
    request = MessageToDict(encode_spans([span]), use_integers_for_enums=True)
    [fields] = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
        fields[key] = base64.b64decode(fields[key]).hex()
    return json.dumps(request, ensure_ascii=False, separators=(",", ":"))


def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise OSError(f"A recording contacts no other host, such as {arguments[0]}")


def main(name):
    sys.addaudithook(stay_on_loopback)
    emitter, _, variant = name.partition(".")
    os.environ.update(OFFLINE | (CONTENT_OFF if variant == "off" else CONTENT_ON))
    os.environ.update(OPENAI_API_KEY="test", ANTHROPIC_API_KEY="test")
    del os.environ["OPENAI_AGENTS_DISABLE_TRACING"]
    provider, spans = TracerProvider(resource=Resource({"service.name": "shop"})), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    with fake_llm.serve() as url:
        EMITTERS[emitter](url, variant)
    lines = "".join(f"{as_otlp(span)}\n" for span in spans.get_finished_spans())
    (RECORDINGS / f"{name}.jsonl").write_text(lines.replace(sys.prefix, "<app>"), "utf-8")
    (RECORDINGS / f"{name}.exchanges.json").write_text(json.dumps(url.exchanges) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
