"""What an instrumentor adds to calls of the real `openai` client, whose transport is in memory."""

import importlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path
from subprocess import PIPE

import aiohttp
import botocore.endpoint
import httpx2
import openai
import requests
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks import workloads

INSTRUMENTORS = {
    "evalshift-otel": "evalshift_otel:EvalShiftInstrumentor",
    "openinference": "openinference.instrumentation.openai:OpenAIInstrumentor",
    "genai-openai": "opentelemetry.instrumentation.genai.openai:OpenAIInstrumentor",
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": t["name"], "description": t["description"], "parameters": t["input_schema"]},
    }
    for t in workloads.tool_schemas(workloads.TYPICAL.tool_schemas)
]
HEAD = {"id": "c", "created": 1, "model": "gpt-4o"}
BATCH = 50  # Calls whose spans go out in one OTLP request.
_COLLECTOR = """
import http.server, sys, threading
class Accept(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        with open("exported", "wb") as file:
            file.write(body)
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\ncontent-length: 0\\r\\n\\r\\n")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Accept)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
"""
_collectors = []


def collector():
    """The URL of an OTLP endpoint in a process of its own, whose CPU is not counted. It ends with ours."""
    process = subprocess.Popen([sys.executable, "-c", _COLLECTOR], stdin=PIPE, stdout=PIPE)
    _collectors.append(process)
    return f"http://127.0.0.1:{int(process.stdout.readline())}/v1/traces"


def transport(chunks):
    def event(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        chunk = {**HEAD, "object": "chat.completion.chunk", "choices": [choice]}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    events = [
        *[event({"role": "assistant", "content": "word "})] * chunks,
        event({}, "stop"),
        b"data: [DONE]\n\n",
    ]
    choice = {"index": 0, "message": {"role": "assistant", "content": "word " * 50}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}

    def respond(request):
        if b'"stream":true' in request.content:
            return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter(events))
        return httpx2.Response(
            200, json={**HEAD, "object": "chat.completion", "choices": [choice], "usage": usage}
        )

    return httpx2.MockTransport(respond)


def set_up(name):
    """The others export over OTLP, and we write files. Returns the instrumentor, and what ends an export."""
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    provider = TracerProvider()
    if name != "evalshift-otel":
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(collector())))
    trace.set_tracer_provider(provider)
    module, _, kind = INSTRUMENTORS[name].partition(":")
    return getattr(importlib.import_module(module), kind)(), provider.force_flush


def client_on(transport):
    http_client = httpx2.Client(transport=transport)
    return openai.OpenAI(api_key="test", base_url="http://127.0.0.1/v1", http_client=http_client)


def added_cpu(name, chunks, is_kept):
    """Bare and instrumented batches alternate in one process, and the result is their median difference."""
    instrumentor, flush = set_up(name)
    if not is_kept:
        os.environ["EVALSHIFT_SAMPLE_RATE"] = "1e-12"
    client = client_on(transport(chunks))
    seeds = itertools.count()

    def batch(chunks=chunks):
        prompts = [workloads.history(workloads.TYPICAL, next(seeds)) for _ in range(BATCH)]
        started = time.process_time()
        for messages in prompts:
            reply = client.chat.completions.create(
                model="gpt-4o", messages=messages, tools=TOOLS, stream=bool(chunks)
            )
            for _ in reply if chunks else ():
                pass
        flush()
        return (time.process_time() - started) / BATCH

    instrumentor.instrument()
    for _ in range(4):  # Warms up, and takes our suite to its cap.
        batch(chunks=0)
    instrumentor.uninstrument()
    differences, pairs = [], 3 if chunks > 100 else 7
    for _ in range(pairs):
        bare = batch()
        instrumentor.instrument()
        differences.append(batch() - bare)
        instrumentor.uninstrument()
    recorded = b"".join(path.read_bytes() for path in (*Path().glob("exported"), *Path().rglob("cap_*.json")))
    assert (b"word word" in recorded) == is_kept, f"{name} recorded the wrong content"
    if name == "evalshift-otel":
        assert importlib.import_module("evalshift_otel").stats()["written"] == (4 + pairs) * BATCH * is_kept
    return statistics.median(differences)


def looping(rounds, sent):
    """A model that asks for a tool in all but the last of each `rounds` calls. `sent` gets the sizes."""
    numbers = itertools.count()

    def respond(request):
        n = next(numbers)
        sent.append(len(request.content))
        function = {"name": TOOLS[0]["function"]["name"], "arguments": json.dumps({"page": n})}
        asking = {"tool_calls": [{"id": f"call_{n}", "type": "function", "function": function}]}
        message, finish = (asking, "tool_calls") if (n + 1) % rounds else ({"content": "Done."}, "stop")
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        return httpx2.Response(200, json={**HEAD, "id": f"c{n}", "choices": [choice]})

    return httpx2.MockTransport(respond)


def graph_loop(rounds):
    """The CPU that we add to one run of a LangGraph agent, and the bytes that the run sends."""
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    def tool_0(page: int) -> str:
        """Read a page."""
        return f"{page} {'word ' * 400}"

    sent = []
    client = httpx2.Client(transport=looping(rounds, sent))
    model = ChatOpenAI(model="gpt-4o", api_key="test", base_url="http://127.0.0.1/v1", http_client=client)
    agent = create_agent(model, [tool_0])

    def cpu():
        started = time.process_time()
        agent.invoke({"messages": [("user", f"Read on, at {time.time()}.")]}, {"recursion_limit": 3 * rounds})
        return time.process_time() - started

    bare = min(cpu() for _ in range(4))
    set_up("evalshift-otel")[0].instrument()
    added = min(cpu() for _ in range(4)) - bare
    counts = importlib.import_module("evalshift_otel").stats()
    assert (counts["written"], counts["incomplete"]) == (4, {})
    return {"cpu": added, "sent": sum(sent[:rounds])}


def tool_loop(name, rounds):
    """One loop whose tool results have 2 kB each: the CPU added per round, and to the peak of memory."""
    instrumentor, flush = set_up(name)
    client = client_on(looping(rounds, []))

    def cpu():
        create = client.chat.completions.create
        messages, started = [{"role": "user", "content": f"Read on, at {time.time()}."}], time.process_time()
        while (said := create(model="gpt-4o", messages=messages, tools=TOOLS).choices[0].message).tool_calls:
            result = f"{len(messages)} {'word ' * 400}"
            messages += [
                said.to_dict(),
                {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": result},
            ]
        flush()
        return time.process_time() - started

    def both():
        spent = min(cpu() for _ in range(3))
        tracemalloc.start()
        cpu()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return spent, peak

    bare = both()
    instrumentor.instrument()
    hooked = both()
    if name == "evalshift-otel":
        counts = importlib.import_module("evalshift_otel").stats()
        assert (counts["written"], counts["incomplete"]) == (4, {})
    return {"cpu": (hooked[0] - bare[0]) / rounds, "memory": hooked[1] - bare[1]}


def other_request(library):
    """Our hooks' CPU on a POST that is no model call. What they wrap is stubbed: its noise would hide it."""
    url = "https://shop.example/api/orders/17/items?expand=all"
    prepared = requests.Request("POST", url).prepare()
    hooked_methods = {
        "httpx2": [(httpx2.Client, "send", httpx2.Request("POST", url))],
        "requests": [
            (requests.Session, "request", "POST", url),
            (requests.adapters.HTTPAdapter, "send", prepared),
        ],
        "aiohttp": [(aiohttp.ClientSession, "_request", "POST", url)],
        "botocore": [
            (botocore.endpoint.Endpoint, "make_request", None, {"method": "POST", "url": url, "body": b""})
        ],
    }[library]
    for owner, method, *_ in hooked_methods:
        setattr(owner, method, lambda *arguments: None)

    def cpu():
        calls = [
            partial(getattr(object.__new__(owner), name), *rest) for owner, name, *rest in hooked_methods
        ]
        return (
            sum(min(timeit.repeat(c, timer=time.process_time, number=5000, repeat=5)) for c in calls) / 5000
        )

    bare = cpu()
    set_up("evalshift-otel")[0].instrument()
    added = cpu() - bare
    assert not importlib.import_module("evalshift_otel").stats()["lost"]
    return added
