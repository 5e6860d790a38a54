"""Days of ordinary traffic, recorded by hand."""

import json
import random

from evalshift_otel import capture, record_model_call

LABELS = ["billing", "bug", "sales", "spam", "fraud"]
SCHEMA = {"type": "object", "properties": {"label": {"enum": LABELS}, "summary": {"type": "string"}}}
TRIAGE = {"name": "triage", "description": "File the ticket.", "input_schema": SCHEMA}
TOOLS = [
    {"name": name, "description": "", "input_schema": {"type": "object"}} for name in ("look", "escalate")
]
IMAGE = {"type": "image_url", "image_url": {"url": "https://example.org/a.png"}}


def call(suite, question, output="", **details):
    details = {"tools": [], "requested_tool_calls": [], **details}
    with capture.agent_session(suite=suite):
        messages = [{"role": "system", "content": suite}, {"role": "user", "content": question}]
        record_model_call(model_id="gpt-today", input=messages, output=output, **details)


def triage(suite, number, label, style="forced"):
    question, answer = f"Ticket {number} reads like {label}", {"label": label, "summary": f"T{number}"}
    if style == "forced":
        config = {"tool_choice": {"type": "function", "function": {"name": "triage"}}}
        requests = [{"name": "triage", "arguments": answer}]
        call(suite, question, tools=[TRIAGE], requested_tool_calls=requests, generation_config=config)
    elif style == "response_format":
        form = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": SCHEMA}}
        call(suite, question, json.dumps(answer), generation_config={"response_format": form})
    else:
        call(suite, question, label if style == "one word" else json.dumps(answer))


def triage_day(suite, style, scale=1):
    """2,750 tickets, 58 of them fraud, and then a batch of 250 that are spam."""
    draw = random.Random(1)
    labels = draw.choices(LABELS[:4], [35, 25, 10, 30], k=2692 // scale) + ["fraud"] * (58 // scale)
    draw.shuffle(labels)
    for number, label in enumerate(labels + ["spam"] * (250 // scale)):
        triage(suite, number, label, style)


def support_day(suite, runs=700):
    """There are 14 escalations among the first 70 runs."""
    for number in range(runs):
        tool = "escalate" if number < 70 and number % 5 == 0 else "look"
        call(suite, f"Please {tool} {number}", tools=TOOLS, requested_tool_calls=[{"name": tool}])


def half_with_images(suite, runs=600):
    for number in range(runs):
        text = f"Question {number}"
        question = [{"type": "text", "text": text}, IMAGE] if number % 2 else text
        call(suite, question, "That is a question for another day.")
