"""What an instrumentor adds to calls of the real `openai` client, whose transport is in memory."""

import importlib
import itertools
import json
import os
import statistics
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import aiohttp
import botocore.endpoint
import httpx2
import openai
import requests
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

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


class Discard(SpanExporter):
    """The others pay nothing to export. We still mask and write a file for every call."""

    last = None

    def export(self, spans):
        self.last = spans[-1]
        return SpanExportResult.SUCCESS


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
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    provider, exporter = TracerProvider(), Discard()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    module, _, kind = INSTRUMENTORS[name].partition(":")
    instrumentor = getattr(importlib.import_module(module), kind)()
    return instrumentor, exporter


def client_on(transport):
    http_client = httpx2.Client(transport=transport)
    return openai.OpenAI(api_key="test", base_url="http://127.0.0.1/v1", http_client=http_client)


def added_cpu(name, chunks):
    """Bare and instrumented batches alternate in one process, and the result is their median difference."""
    instrumentor, exporter = set_up(name)
    client = client_on(transport(chunks))
    seeds = itertools.count()

    def batch(chunks=chunks):
        spent = []
        for _ in range(12):
            messages = workloads.history(workloads.TYPICAL, next(seeds))
            started = time.process_time()
            reply = client.chat.completions.create(
                model="gpt-4o", messages=messages, tools=TOOLS, stream=bool(chunks)
            )
            for _ in reply if chunks else ():
                pass
            spent.append(time.process_time() - started)
        return statistics.median(spent)

    instrumentor.instrument()
    for _ in range(17):  # Warms up, and takes our suite to its cap.
        batch(chunks=0)
    instrumentor.uninstrument()
    differences = []
    for _ in range(9):
        bare = batch()
        instrumentor.instrument()
        differences.append(batch() - bare)
        instrumentor.uninstrument()
    recorded = str(dict(exporter.last.attributes)) + "".join(
        p.read_text() for p in Path().rglob("cap_*.json")
    )
    assert "word word" in recorded, f"{name} recorded no content"
    if name == "evalshift-otel":
        assert importlib.import_module("evalshift_otel").stats()["written"] == (17 + 9) * 12
    return statistics.median(differences)


def tool_loop(name, rounds):
    """One loop whose tool results have 2 kB each: the CPU added per round, and to the peak of memory."""
    instrumentor, _ = set_up(name)
    numbers = itertools.count()

    def respond(request):
        n = next(numbers)
        function = {"name": TOOLS[0]["function"]["name"], "arguments": json.dumps({"page": n})}
        asking = {"tool_calls": [{"id": f"call_{n}", "type": "function", "function": function}]}
        message, finish = (asking, "tool_calls") if (n + 1) % rounds else ({"content": "Done."}, "stop")
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        return httpx2.Response(200, json={**HEAD, "id": f"c{n}", "choices": [choice]})

    client = client_on(httpx2.MockTransport(respond))

    def cpu():
        create = client.chat.completions.create
        messages, started = [{"role": "user", "content": f"Read on, at {time.time()}."}], time.process_time()
        while (said := create(model="gpt-4o", messages=messages, tools=TOOLS).choices[0].message).tool_calls:
            result = f"{len(messages)} {'word ' * 400}"
            messages += [
                said.to_dict(),
                {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": result},
            ]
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
        "botocore": [(botocore.endpoint.Endpoint, "make_request", None, {"method": "POST", "url": url})],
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
