"""Applications that do not know of evalshift-otel: `python unmodified_app.py KIND URL`."""

import sys

from fake_llm import QUESTION, SYSTEM, THANKS
from tests.support import agents

TOOLS = list(agents.FUNCTIONS.values())


def with_openai(url):
    import openai

    agents.converse(agents.chat_dialogue(), openai.OpenAI(base_url=f"{url}/v1").chat.completions.create)


def with_stored_responses(url):
    import openai

    agents.converse(
        agents.responses_dialogue(stored=True), openai.OpenAI(base_url=f"{url}/v1").responses.create
    )


def with_anthropic(url):
    import anthropic

    agents.converse(
        agents.anthropic_dialogue(), anthropic.Anthropic(base_url=url, api_key="test").messages.create
    )


def with_gemini(url):
    from google import genai

    client = genai.Client(api_key="test", http_options={"base_url": url})
    chat = client.chats.create(
        model="gemini-2.5-flash", config={"system_instruction": SYSTEM, "tools": TOOLS}
    )
    for question in (QUESTION, THANKS):
        chat.send_message(question)


def with_langgraph(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    agent = create_agent(
        ChatOpenAI(base_url=f"{url}/v1"), TOOLS, system_prompt=SYSTEM, checkpointer=InMemorySaver()
    )
    for question in (QUESTION, THANKS):
        agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "conv-42"}})


def with_pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(f"{url}/v1")), instructions=SYSTEM, tools=TOOLS
    )
    agent.run_sync(THANKS, message_history=agent.run_sync(QUESTION).all_messages())


def with_openai_agents(url):
    import openai
    from agents import Agent, Runner, function_tool, set_default_openai_client

    set_default_openai_client(openai.AsyncOpenAI(base_url=f"{url}/v1"), use_for_tracing=False)
    agent = Agent(name="support", instructions=SYSTEM, tools=[function_tool(tool) for tool in TOOLS])
    history = Runner.run_sync(agent, QUESTION).to_input_list()
    Runner.run_sync(agent, [*history, {"role": "user", "content": THANKS}])


if __name__ == "__main__":
    globals()[f"with_{sys.argv[1]}"](sys.argv[2])
