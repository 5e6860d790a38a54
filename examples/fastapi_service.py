"""A FastAPI service that already exports its traces over OTLP. Writes to ./.evalshift.

    EVALSHIFT_CAPTURE=1 python examples/fastapi_service.py

The collector gets the service's spans and ours, and no prompt or reply.
"""

import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from fastapi import Body, FastAPI
from fastapi.testclient import TestClient
from openai import OpenAI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import fake_llm
from evalshift_otel import EvalShiftInstrumentor, capture, stats
from zero_code import answer


def make_service(client, collector_url):
    provider = TracerProvider(
        resource=Resource.create({"service.name": "support", "service.version": "1.4.0"})
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{collector_url}/v1/traces")))
    trace.set_tracer_provider(provider)

    EvalShiftInstrumentor().instrument()  # One of the two lines that capture adds.

    app = FastAPI()
    histories = defaultdict(lambda: [{"role": "system", "content": fake_llm.SYSTEM}])

    @app.post("/chats/{chat_id}")
    def chat(chat_id: str, question: str = Body(embed=True)):
        with (
            trace.get_tracer("support").start_as_current_span("POST /chats/{chat_id}"),
            capture.conversation(chat_id),  # The other.
        ):
            histories[chat_id].append({"role": "user", "content": question})
            return {"answer": answer(client, histories[chat_id])}

    return app


@contextmanager
def stand_in_collector(received):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.extend(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


if __name__ == "__main__":
    received = bytearray()
    with fake_llm.serve() as model_url, stand_in_collector(received) as collector_url:
        browser = TestClient(
            make_service(OpenAI(base_url=f"{model_url}/v1", api_key="stand-in"), collector_url)
        )
        for question in (fake_llm.QUESTION, fake_llm.THANKS):
            print(browser.post("/chats/conv-42", json={"question": question}).json())
        trace.get_tracer_provider().shutdown()
    assert b"chat gpt-4o-mini" in received
    assert b"A-17" not in received
    print(stats())
