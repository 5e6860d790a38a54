"""The application of these tests."""

from evalshift_otel import capture, record_model_call

TOOLS = [{"name": "lookup", "description": "Look up an order.", "input_schema": {"type": "object"}}]


@capture.agent(suite="support", tools=TOOLS)
def ask(question):
    record_model_call(model_id="gpt-4o-mini", input=question, output="Your order has shipped.")
    return question


def ask_many(count, name="q"):
    for question in numbered(count, name):
        ask(question)


def numbered(count, *names):
    return sorted(f"{name}-{number}" for name in names or ["q"] for number in range(count))
