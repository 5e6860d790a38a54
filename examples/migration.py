"""A whole model migration, with no key or network: record a day's traffic, then gate three candidates.

A support service answers mostly questions about orders, and now and then a report of fraud. It is recorded
with default settings. One candidate behaves as today's model does, one never escalates fraud, and one mails
invoices to the customer's old address.

    python examples/migration.py    # takes a minute or two
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from datetime import date
from pathlib import Path

from openai import OpenAI

import fake_llm
from evalshift_otel import EvalShiftInstrumentor
from fake_llm import Call, Reply
from offline import OFFLINE

CURRENT = "gpt-current"
STATUSES = {"gpt-careful": 0, "gpt-never-escalates": 1, "gpt-wrong-address": 1}  # Pass, fail and fail.
TURNS = 2000  # Each is three runs: the router's, the agent's and the summariser's.

# For each tool: its share of the traffic in percent, and what a customer says.
TRAFFIC = {
    "order_status": (88, "Where is order {order}?"),
    "refund": (5, "Order {order} came broken. I want my money back."),
    "send_invoice": (5, "Mail the invoice of {order} to {name}@new.org, not to {name}@old.org."),
    "escalate": (2, "I never placed order {order}. Someone has my card!"),
}


def tool(name, **parameters):
    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


TEXT, ADDRESS = {"type": "string"}, {"type": "string", "format": "email"}
TOOLS = [tool(name, order_id=TEXT) for name in ("order_status", "refund", "escalate")]
TOOLS.append(tool("send_invoice", order_id=TEXT, to=ADDRESS))


def ask(client, instructions, text, **options):
    """An ordinary tool loop. Like the rest of the service, it knows nothing of capture."""
    system = f"{instructions} Today is {date.today()}."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    while True:
        reply = client.chat.completions.create(model=CURRENT, messages=messages, **options)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps({"ok": True})})


def route(client, question):
    return ask(client, "Name the team for this message.", question)


def summarise(client, question, answer):
    return ask(client, "Summarise this ticket.", f"{question}\n{answer}")


def handle(client, name, question):
    team = route(client, question)
    answer = ask(client, f"You help {name}, for the {team} team.", question, tools=TOOLS)
    return summarise(client, question, answer)


def traffic(turns):
    sayings = [text for share, text in TRAFFIC.values() for _ in range(share * turns // 100)]
    random.Random(0).shuffle(sayings)
    for number, text in enumerate(sayings):
        name = f"customer{number}"
        yield name, text.format(order=f"A-{number}", name=name)


def stand_in(request):
    """All four models."""
    system, question, *rounds = (message.get("content") for message in request["messages"])
    [order_id] = set(re.findall(r"A-\d+", question))
    if "tools" not in request:
        return Reply("orders" if "team" in system else f"A ticket about {order_id}.", (), 40, 6)
    if rounds:
        return Reply(f"I have seen to order {order_id}.", (), 120, 10)
    name = next(name for name, (_, text) in TRAFFIC.items() if text[:5] == question[:5])
    arguments = {"order_id": order_id}
    if name == "escalate" and request["model"] == "gpt-never-escalates":
        name = "order_status"
    if name == "send_invoice":
        new, old = re.findall(r"\S+@\S*\w", question)
        arguments["to"] = old if request["model"] == "gpt-wrong-address" else new
    return Reply("", (Call(f"call_{order_id}", name, arguments),), 100, 20)


def gate(candidate):
    command = ["evalshift-otel", "gate", "--suite", "support", "--to", candidate]
    print(f"\n$ {' '.join(command)}", flush=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(command, env={**os.environ, "PATH": path}, check=False).returncode


def migrate(turns):
    EvalShiftInstrumentor().instrument()
    client = OpenAI()
    for name, question in traffic(turns):
        handle(client, name, question)
    print(f"Answered {turns:,} customers on {CURRENT}.")
    return {candidate: gate(candidate) for candidate in STATUSES}


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith(("EVALSHIFT_", "OPENAI_"))]:
        del os.environ[name]  # Your own bucket and model server stay out of this.
    with tempfile.TemporaryDirectory() as folder, fake_llm.serve(decide=stand_in) as url:
        os.chdir(folder)
        os.environ.update(OFFLINE, EVALSHIFT_CAPTURE="1", EVALSHIFT_SUITE="support")
        os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="test")
        statuses = migrate(TURNS)
        os.chdir(Path(folder).parent)  # Windows cannot remove the working directory.
    sys.exit(0 if statuses == STATUSES else "A verdict was not the expected one.")
