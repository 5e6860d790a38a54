"""An application that is traced already: `live_app.py EMITTER WIRING URL [abandon]`."""

import os
import sys

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from evalshift_otel import EvalShiftInstrumentor, EvalShiftSpanExporter, EvalShiftSpanProcessor
from fake_llm import QUESTION, SYSTEM, THANKS
from tests.dialects.recorders import record
from tests.support import agents


def pydantic_ai(url, variant):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    Agent.instrument_all()
    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=f"{url}/v1", api_key="test"))
    agent = Agent(model, name="support", instructions=SYSTEM, tools=record.TOOLS)
    first = agent.run_sync(QUESTION, conversation_id="conv-42")
    agent.run_sync(THANKS, message_history=first.all_messages(), conversation_id="conv-42")


def anthropic_loop(url, variant):
    from anthropic import Anthropic

    client = Anthropic(base_url=url, api_key="test")
    if variant == "abandon":
        abandon(client.messages.create, model="claude-haiku-4-5", max_tokens=512)
    else:
        agents.converse(agents.anthropic_dialogue(), client.messages.create)


def anthropic_runner(url, variant):
    from anthropic import Anthropic, beta_tool

    Anthropic(base_url=url, api_key="test").beta.messages.tool_runner(
        model="claude-haiku-4-5",
        max_tokens=512,
        system=SYSTEM,
        messages=[{"role": "user", "content": QUESTION}],
        tools=[beta_tool(agents.get_weather), beta_tool(lookup_order)],
    ).until_done()


def lookup_order(order_id: str) -> str:
    """Look up an order by id."""
    return f"{order_id} has shipped"


def openllmetry_anthropic(url, variant):
    from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor

    AnthropicInstrumentor().instrument()
    anthropic_loop(url, variant)


def abandon(create, **request):
    """Leave a streamed answer after its first words."""
    with create(messages=[{"role": "user", "content": QUESTION}], stream=True, **request) as stream:
        for _ in zip(range(4), stream, strict=False):
            pass


def abandon_openai(url, variant):
    from openai import OpenAI

    abandon(OpenAI(base_url=f"{url}/v1", api_key="test").chat.completions.create, model="gpt-4o-mini")


APPS = {
    **record.EMITTERS,
    "pydantic-ai": pydantic_ai,
    "anthropic": anthropic_loop,
    "anthropic-runner": anthropic_runner,
    "openllmetry-anthropic": openllmetry_anthropic,
}

if __name__ == "__main__":
    emitter, wiring, url, variant = [*sys.argv[1:], ""][:4]
    os.environ.update(record.CONTENT_ON)
    os.environ.pop("OPENAI_AGENTS_DISABLE_TRACING", None)
    if variant == "abandon":
        record.openai_loop = abandon_openai
    provider = TracerProvider()
    trace.set_tracer_provider(provider)
    if "hooks" in wiring:
        EvalShiftInstrumentor().instrument()
    if "processor" in wiring:
        provider.add_span_processor(EvalShiftSpanProcessor())
    if "batch" in wiring:
        provider.add_span_processor(BatchSpanProcessor(EvalShiftSpanExporter()))
    APPS[emitter](url, variant)
