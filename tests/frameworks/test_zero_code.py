"""Real processes under `opentelemetry-instrument`, judged by the real CLI."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import fake_llm
from tests.support.captures import assert_support_cases, kinds
from tests.support.processes import instrumented_python, python, script

APP = Path(__file__).with_name("unmodified_app.py")

HOSTED = """
    import sys, openai
    from opentelemetry import trace
    from evalshift_otel import capture
    from tests.support import agents

    client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="test")
    with trace.get_tracer("app").start_as_current_span("request", attributes={"route": "/ask"}):
        with capture.conversation("conv-42"):
            with capture.agent_session(suite="support"):
                agents.converse(agents.chat_dialogue(), client.chat.completions.create)
"""


@pytest.mark.parametrize(
    "kind", ["openai", "stored_responses", "anthropic", "gemini", "langgraph", "pydantic_ai", "openai_agents"]
)
def test_an_unmodified_application_gives_a_case_for_each_turn(kind, llm, captures):
    result = instrumented_python(APP, kind, llm, OPENAI_API_KEY="test", EVALSHIFT_SUITE="support")
    assert "evalshift" not in result.stderr
    assert len(captures.all()) == 2
    assert_support_cases(captures.cases("support"), conversation="conv-42" if kind == "langgraph" else None)


@pytest.fixture
def collector():
    """An OTLP/HTTP endpoint, and the bodies that it has received."""
    bodies = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            bodies.append(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def test_an_otlp_pipeline_gets_its_spans_intact_and_no_content(collector, llm, captures):
    endpoint, bodies = collector
    otlp = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
    instrumented_python(script(HOSTED), llm, OTEL_TRACES_EXPORTER="otlp", **otlp)
    requests = map(ExportTraceServiceRequest.FromString, bodies)
    spans = [span for r in requests for rs in r.resource_spans for ss in rs.scope_spans for span in ss.spans]
    assert [span.name for span in spans] == [*["chat gpt-4o-mini"] * 3, "invoke_agent support", "request"]
    assert [(a.key, a.value.string_value) for a in spans[-1].attributes] == [("route", "/ask")]
    assert not any(text.encode() in b"".join(bodies) for text in ("A-17", fake_llm.SYSTEM, "shipped"))
    assert_support_cases(captures.cases())


@pytest.mark.parametrize("disabled", ["", "evalshift"], ids=["instrumented", "not instrumented"])
def test_our_exporter_and_sampler_by_name_give_one_file_a_run(disabled, captures):
    app = script("from tests.support.recording import run; run(); run()")
    ours = {"OTEL_TRACES_EXPORTER": "evalshift", "OTEL_TRACES_SAMPLER": "evalshift", "EVALSHIFT_DEDUP": "0"}
    result = instrumented_python(app, OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=disabled, **ours)
    assert ([kinds(written) for written in captures.all()], result.stderr) == ([["model_call"]] * 2, "")


def test_the_samplers_argument_is_its_rate(captures):
    app = script(
        "from tests.support.recording import run; run(conversation_id='c1'); run(conversation_id='conv-42')"
    )
    instrumented_python(app, OTEL_TRACES_SAMPLER="evalshift", OTEL_TRACES_SAMPLER_ARG="0.4")
    assert captures.one()["conversation_id"] == "conv-42"


def test_beside_logfire_even_when_it_is_configured_again(captures):
    result = python("""
        import logfire
        from logfire.testing import TestExporter
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from evalshift_otel import EvalShiftInstrumentor
        from tests.support.recording import run

        EvalShiftInstrumentor().instrument()
        for n in range(2):
            exporter = TestExporter()
            processors = [SimpleSpanProcessor(exporter)]
            logfire.configure(send_to_logfire=False, console=False, additional_span_processors=processors)
            with logfire.span("request"):
                run(f"MARKER {n}")
            spans = exporter.exported_spans_as_dict()
            print([span["name"] for span in spans], "MARKER" in str(spans))
    """)
    assert result.stdout == "['chat m', 'invoke_agent s', 'request'] False\n" * 2
    assert len(captures.all()) == 2


def test_our_processor_given_to_logfire_captures_third_party_spans(llm, captures):
    python(
        """
        import sys, logfire, pydantic_ai
        from evalshift_otel import EvalShiftSpanProcessor
        from tests.frameworks.unmodified_app import with_pydantic_ai

        ours = [EvalShiftSpanProcessor()]
        logfire.configure(send_to_logfire=False, console=False, additional_span_processors=ours)
        pydantic_ai.Agent.instrument_all()
        with_pydantic_ai(sys.argv[1])
        """,
        llm,
        OPENAI_API_KEY="test",
    )
    answers = [case["expected"]["final_output"] for case in captures.cases()]
    assert answers == [fake_llm.ANSWER, fake_llm.WELCOME]
