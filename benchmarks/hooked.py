"""The CPU that an instrumentor adds to a call of the real `openai` client, whose transport is in memory."""

import importlib
import itertools
import json
import os
import statistics
import time
from pathlib import Path

import httpx2
import openai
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


def added_cpu(name, chunks):
    """Bare and instrumented batches alternate in one process, and the result is their median difference."""
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    provider, exporter = TracerProvider(), Discard()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    module, _, kind = INSTRUMENTORS[name].partition(":")
    instrumentor = getattr(importlib.import_module(module), kind)()
    client = openai.OpenAI(
        api_key="test", base_url="http://127.0.0.1/v1", http_client=httpx2.Client(transport=transport(chunks))
    )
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
