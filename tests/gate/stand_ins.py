"""Four applications, and the stand-in models behind them. Run as a program, it records each scenario's suite.

A request's system prompt names its scenario, so that one run of the gate can try every scenario at once.
"""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import fake_judge
import fake_llm
from fake_llm import Call, Reply

TODAY, CANDIDATE, CASES = "gpt-today", "gpt-next", 30
SCENARIOS = {
    "chat-rewords": "pass",
    "chat-denies": "fail",
    "chat-mute": "fail",
    "chat-cut": "cannot tell",
    "classify-reformats": "pass",
    "classify-drops": "fail",
    "classify-errors": "cannot tell",
    "extract-reformats": "pass",
    "extract-drops": "fail",
    "loop-reorders": "pass",
    "loop-sum": "fail",
}


def tool(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": {"properties": properties}}}


TEXT = {"type": "string"}
LINES = {"type": "array", "items": {"properties": {"sku": TEXT}}}
KINDS = {"type": "string", "enum": ["plain invoice", "credit note"]}
OPTIONS = {
    "chat": {},
    "classify": {},
    "extract": {
        "tools": [tool("save", kind=KINDS, total={"type": "number"}, lines=LINES)],
        "tool_choice": {"type": "function", "function": {"name": "save"}},
    },
    "loop": {"tools": [tool("price", item=TEXT), tool("notify", to=TEXT, message=TEXT)]},
}


def record():
    from openai import OpenAI

    from evalshift_otel import EvalShiftInstrumentor, capture

    EvalShiftInstrumentor().instrument()
    client = OpenAI()
    for scenario in SCENARIOS:
        app = scenario.partition("-")[0]
        turns = 3 if app == "chat" else 1
        for number in range(CASES):
            if number % turns == 0:
                messages = [{"role": "system", "content": scenario}]
            question = f"About order {number}\u2028of ann{number}@example.org {{x}}"
            messages.append({"role": "user", "content": question})
            with capture.conversation(f"{scenario}-{number // turns}"), capture.agent_session(suite=scenario):
                while True:
                    reply = client.chat.completions.create(model=TODAY, messages=messages, **OPTIONS[app])
                    messages.append(message := reply.choices[0].message)
                    if app == "extract" or not message.tool_calls:
                        break
                    for call in message.tool_calls:
                        result = f"result of {call.function.arguments}"
                        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def said(text="", *calls):
    return Reply(text, tuple(Call(f"call_{n}", *call) for n, call in enumerate(calls)), 50, 10)


def decide(request):
    """A reply, or an HTTP status, or a finish reason."""
    messages = request["messages"]
    if fake_judge.is_asked(request):
        return fake_judge.decide(request)
    app, _, habit = messages[0]["content"].partition("-")
    habit = habit if request["model"] == CANDIDATE else None
    question = [message for message in messages if message["role"] == "user"][-1]["content"]
    number, address = re.search(r"(\d+)\sof (\S+)", question).groups()
    number, rare = int(number), int(number) % 8 == 0
    if habit in ("errors", "cut") and number % 2:
        return 401 if habit == "errors" else "length"
    if app == "chat":
        wording = {
            "rewords": f"<think>Say 7?</think>Good news: we shipped order {number}.",
            "denies": f"Order {number} has not shipped.",
            "mute": "",
        }
        return said(wording.get(habit, f"Order {number} has shipped."))
    if app == "classify":
        label = "fraud" if rare and habit != "drops" else "spam"
        if habit == "reformats":
            return said(f'```json\n{{\n "confidence": 0.1,\n "label": "{label}"\n}}\n```')
        return said(json.dumps({"label": label, "confidence": 0.9}))
    if app == "extract":
        kind = "credit note" if rare and habit != "drops" else "plain invoice"
        if habit == "reformats":
            return said(
                "Saving.", ("save", {"lines": [{"n": 2.0, "sku": "a"}], "total": 1.0 * number, "kind": kind})
            )
        return said("", ("save", {"kind": kind, "total": number, "lines": [{"sku": "a", "n": 2}]}))
    rounds = sum(message["role"] == "tool" for message in messages)
    if rounds == 0:
        calls = [("price", {"item": f"A{number}"}), ("price", {"item": f"B{number}"})]
        return said("", *(calls[::-1] if habit == "reorders" else calls))
    if rounds == 2:
        text = f"Please pay {number + 50} euros." if habit else f"You owe {number + 50} euros."
        return said(
            "", ("notify", {"to": address, "message": text.replace(" e", "0 e") if habit == "sum" else text})
        )
    return said("I have told them.")


@contextmanager
def serve(decide=decide):
    """Yields the URL. Its `requests` holds each request's path, credentials and body."""
    url = None

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            url.requests.append((self.path, dict(self.headers), body))
            reply, status = decide(body), 200
            result = fake_llm.answer(self.path, body, 1, reply if isinstance(reply, Reply) else said("Order"))
            if isinstance(reply, str):
                result["choices"][0]["finish_reason"] = reply
            elif isinstance(reply, int):
                status, result = reply, {"error": {"message": f"Bad {self.headers['Authorization']}"}}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(result).encode())

        def log_message(self, *_):
            pass

    with fake_llm.Server(("127.0.0.1", 0), Handler) as server:
        url = fake_llm.BaseURL(f"http://127.0.0.1:{server.server_port}")
        url.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


if __name__ == "__main__":
    record()
