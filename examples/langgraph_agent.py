"""A LangGraph agent. Its name is the suite, and its thread the conversation. Writes to ./.evalshift.

EVALSHIFT_CAPTURE=1 python examples/langgraph_agent.py
"""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

import fake_llm
from evalshift_otel import EvalShiftInstrumentor, stats


def lookup_order(order_id: str):
    """Look up an order by id."""
    return {"order_id": order_id, "status": "shipped"}


def get_weather(city: str):
    """Current weather in a city."""
    return f"rain in {city}"


if __name__ == "__main__":
    EvalShiftInstrumentor().instrument()
    with fake_llm.serve() as url:
        model = ChatOpenAI(model="gpt-4o-mini", base_url=f"{url}/v1", api_key="stand-in")
        agent = create_agent(
            model,
            [lookup_order, get_weather],
            system_prompt=fake_llm.SYSTEM,
            name="support",
            checkpointer=InMemorySaver(),
        )
        for question in (fake_llm.QUESTION, fake_llm.THANKS):
            state = agent.invoke(
                {"messages": [("user", question)]}, {"configurable": {"thread_id": "conv-42"}}
            )
            print(state["messages"][-1].content)
    print(stats())
