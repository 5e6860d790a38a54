"""Recording by hand, which suits any model client. Writes to ./.evalshift.

EVALSHIFT_CAPTURE=1 python examples/by_hand.py
"""

import json

from openai import OpenAI

import fake_llm
from evalshift_otel import capture, record_model_call, stats
from zero_code import MODEL, TOOLS


@capture.tool
def lookup_order(order_id: str):
    return {"order_id": order_id, "status": "shipped"}


@capture.tool
def get_weather(city: str):
    return f"rain in {city}"


FUNCTIONS = {"lookup_order": lookup_order, "get_weather": get_weather}


class SupportAgent:
    def __init__(self, client):
        self.client = client
        self.messages = [{"role": "system", "content": fake_llm.SYSTEM}]

    @capture.agent(suite="support", tools=TOOLS)
    def answer(self, question):
        self.messages.append({"role": "user", "content": question})
        while True:
            reply = self.client.chat.completions.create(model=MODEL, messages=self.messages, tools=TOOLS)
            message = reply.choices[0].message
            record_model_call(
                model_id=MODEL,
                input=self.messages,
                output=message.content,
                requested_tool_calls=message.tool_calls or [],
                input_tokens=reply.usage.prompt_tokens,
                output_tokens=reply.usage.completion_tokens,
            )
            self.messages.append(message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
                self.messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


if __name__ == "__main__":
    with fake_llm.serve() as url, capture.conversation("conv-42"):
        agent = SupportAgent(OpenAI(base_url=f"{url}/v1", api_key="stand-in"))
        print(agent.answer(fake_llm.QUESTION))
        print(agent.answer(fake_llm.THANKS))
    print(stats())
