"""A whole model migration, with no key or network: capture, promote, compare.

An agent runs on a stand-in model, and its runs become test cases. The real `evalshift` CLI then tries two
candidates. One makes both of the agent's tool calls, and the other skips the second.

    python examples/migration.py
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from openai import OpenAI

import fake_llm
from evalshift_otel import EvalShiftInstrumentor
from fake_llm import Call, Reply
from offline import OFFLINE

CURRENT, CAREFUL, HASTY = "gpt-current", "gpt-careful", "gpt-hasty"
RUNS = 30

CONFIG = f"""\
version: 1
prompts:
  - {{id: replay, detection: manual, content: "{{input}}", variables: [input]}}
defaults:
  source_model: {CURRENT}
  cache: false
migration_policy:
  max_tool_divergence: 0.2
  max_latency_increase: 10  # The stand-in models' latency is only noise.
"""


def lookup_order(order_id):
    return {"order_id": order_id, "status": "lost in transit"}


def refund(order_id):
    return {"order_id": order_id, "refunded": True}


FUNCTIONS = {"lookup_order": lookup_order, "refund": refund}
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in FUNCTIONS]


def agent(client, question):
    """An ordinary tool loop. It knows nothing of capture."""
    messages = [{"role": "system", "content": fake_llm.SYSTEM}, {"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(model=CURRENT, messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


def stand_in(request):
    """Looks the order up, refunds it, and says so. The hasty model says so without refunding."""
    [order_id] = re.findall(r"A-\d+", request["messages"][1]["content"])
    steps = ["lookup_order"] if request["model"] == HASTY else ["lookup_order", "refund"]
    done = sum(message["role"] == "tool" for message in request["messages"])
    if done < len(steps):
        return Reply("", (Call(f"call_{done}", steps[done], {"order_id": order_id}),), 120, 20)
    return Reply(f"Order {order_id} was lost, and I have refunded it.", (), 180, 14)


def run(program, *arguments):
    print(f"\n$ {program} {' '.join(arguments)}", flush=True)
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=False)


def verdict(candidate):
    options = "--policy-gate", "--no-insights"
    result = run("evalshift", "compare", "--suite-name", "support", "--to", candidate, *options)
    found = re.search(r"Migration verdict: (\w+)", result.stdout)
    print(f"{found[0]} (exit code {result.returncode})" if found else result.stdout)
    return found and found[1], result.returncode


def migrate():
    EvalShiftInstrumentor().instrument()
    client = OpenAI()
    for number in range(RUNS):
        agent(client, f"Order A-{number} never came.")
    print(f"Ran the agent {RUNS} times on {CURRENT}.")

    run("evalshift", "init", "--provider", "openai", "--no-wire-agents")
    # Its judge and embeddings need real models, so only the part that sync fills in is kept.
    config = Path("evalshift.yaml")
    _, marker, suites = config.read_text(encoding="utf-8").partition("# >>> evalshift suites")
    config.write_text(CONFIG + marker + suites, encoding="utf-8")

    print(run("evalshift-otel", "check").stdout, end="")
    print(run("evalshift", "capture", "sync", "--rounds", "all").stdout, end="")
    return verdict(HASTY) == ("fail", 1) and verdict(CAREFUL) == ("pass", 0)


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith(("EVALSHIFT_", "OPENAI_"))]:
        del os.environ[name]  # Your own bucket and model server stay out of this.
    with tempfile.TemporaryDirectory() as folder, fake_llm.serve(decide=stand_in) as url:
        os.chdir(folder)
        os.environ.update(OFFLINE, EVALSHIFT_CAPTURE="1", EVALSHIFT_SUITE="support")
        os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="test")
        as_expected = migrate()
        os.chdir(Path(folder).parent)  # Windows cannot remove the working directory.
    sys.exit(0 if as_expected else "A verdict was not the expected one.")
