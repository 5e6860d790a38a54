"""A support agent that knows nothing of evalshift-otel. `make demo` runs it like this:

EVALSHIFT_CAPTURE=1 opentelemetry-instrument python examples/zero_code.py [ORDER...]
"""

import json
import os
import sys

from openai import OpenAI
from opentelemetry import baggage, context

MODEL = os.environ.get("OPENAI_MODEL", "gpt-4o-mini")


def lookup_order(order_id):
    return {"order_id": order_id, "status": "shipped"}


def get_weather(city):
    return f"rain in {city}"


def definition(name, description, parameter):
    parameters = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


FUNCTIONS = {"lookup_order": lookup_order, "get_weather": get_weather}
TOOLS = [
    definition("lookup_order", "Look up an order by id.", "order_id"),
    definition("get_weather", "Current weather in a city.", "city"),
]


def answer(client, messages):
    while True:
        message = (
            client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS).choices[0].message
        )
        messages.append(message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            content = result if isinstance(result, str) else json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})


if __name__ == "__main__":
    client = OpenAI()
    for session, order in enumerate(sys.argv[1:] or ["A-17"], 42):
        # Optional: a session id in OpenTelemetry's baggage keeps a conversation's turns in one folder.
        context.attach(baggage.set_baggage("session.id", f"conv-{session}"))
        history = [{"role": "system", "content": "You are a support agent."}]
        for question in (f"Where is order {order}, and is it raining in Zürich?", "Thanks!"):
            history.append({"role": "user", "content": question})
            print(f"user:  {question}\nagent: {answer(client, history)}")
