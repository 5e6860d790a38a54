"""Our own spans, through the real OTLP exporter into `serve`, against the captures made in process."""

import json
import re

import anthropic
import openai
import pytest
from google.protobuf.json_format import MessageToDict
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanLimits
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import fake_llm
from evalshift_otel import EvalShiftInstrumentor, capture, configure, record_model_call
from evalshift_otel._internal import lifecycle
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.intake.buffer import Buffer
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.sinks.file import FileSink
from evalshift_otel_instrumentors.langchain.handler import EvalShiftCallbackHandler
from tests.otlp.support import import_, read_spans, save, serving
from tests.support import agents
from tests.support.captures import Captures, assert_support_cases, gap
from tests.support.hosts import Host

EMAIL = "ada@example.com"


@pytest.fixture(autouse=True)
def content_on(monkeypatch):
    monkeypatch.setenv("EVALSHIFT_EXPORT_CONTENT", "1")


@pytest.fixture
def client(llm):
    return openai.OpenAI(base_url=f"{llm}/v1", api_key="test")


def by_hand(question="Where is A-17?", suite="by_hand", padding=""):
    with capture.agent_session(suite=suite, agent_input=question, tools=agents.CHAT_TOOLS, turn_index=3):
        messages = [{"role": "user", "content": question}]
        asked = [{"name": "lookup_order", "arguments": {"order_id": "A-17"}}]
        record_model_call(model_id="m", input=messages, output=padding, requested_tool_calls=asked)
        capture.tool(agents.lookup_order)("A-17")
        record_model_call(model_id="m", input=messages, output="Shipped.", requested_tool_calls=[])


def failing():
    with pytest.raises(KeyError), capture.agent_session(suite="failing", tools=[]):
        record_model_call(model_id="m", input="Hello", output={"score": 2**70}, cost_usd=0.25, latency_ms=7)
        raise KeyError(EMAIL)


def with_a_sub_agent(host):
    @capture.tool
    def delegate():
        with host.tracer.start_as_current_span("in between"):
            by_hand("And B-2?", suite="helper")

    with capture.conversation("team"), capture.agent_session(suite="lead", tools=[delegate]):
        record_model_call(model_id="m", input="Ask the helper", output="")
        delegate()
        record_model_call(model_id="m", input="Ask the helper", output="Done.")


def with_langchain(llm):
    model = ChatOpenAI(model="gpt-4o-mini", base_url=f"{llm}/v1", api_key="test")
    agent = create_agent(model, list(agents.FUNCTIONS.values()), system_prompt=fake_llm.SYSTEM)
    config = {"callbacks": [EvalShiftCallbackHandler(suite="graph")], "configurable": {"thread_id": "t-1"}}
    agent.invoke({"messages": [("user", fake_llm.QUESTION)]}, config)


def requests_of(spans):
    return [MessageToDict(encode_spans([span])) for span in spans]


def by_id(captures):
    return {capture["capture_id"]: capture for capture in captures.all()}


def alike(value):
    """A receiver renames an address again, and keys the input's hash. Who is who must stay the same."""
    people = {}
    text = re.sub(
        r"[\w.]+@\w+\.example", lambda found: str(people.setdefault(found[0], len(people))), json.dumps(value)
    )
    return {**json.loads(text), "input_hash": None} if people else value


def test_serve_gives_the_same_captures_and_cases_as_the_process(llm, client, captures):
    host = Host()
    with serving(EVALSHIFT_SERVE_TOKEN="s3cret") as server:
        exporter = OTLPSpanExporter(
            f"{server.url}/v1/traces",
            headers={"Authorization": "Bearer s3cret"},
            compression=Compression.Gzip,
        )
        host.provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=3))
        with_langchain(llm)
        EvalShiftInstrumentor().instrument()
        with capture.conversation("conv-42"):
            agents.converse(agents.chat_dialogue(), client.chat.completions.create)
        with capture.conversation("held"), capture.agent_session(suite="responses"):
            agents.converse(agents.responses_dialogue(stored=True), client.responses.create)
        with capture.conversation("claude"):
            claude = anthropic.Anthropic(base_url=llm, api_key="test")
            agents.converse(agents.anthropic_dialogue(), claude.messages.create)
        with capture.conversation("hooked"):
            with_langchain(llm)
        with host.tracer.start_as_current_span("GET /chat"), capture.conversation(EMAIL):
            by_hand(f"I am {EMAIL}")
        with_a_sub_agent(host)
        failing()
        lifecycle.finish()
        host.provider.shutdown()
        served = server.stop()

    assert len(captures.all()) == 12
    assert {i: alike(c) for i, c in by_id(served).items()} == {
        i: alike(c) for i, c in by_id(captures).items()
    }
    assert [p.relative_to(served.base) for p in served.paths()] == [
        p.relative_to(captures.base) for p in captures.paths()
    ]
    assert EMAIL not in host.exported_text()
    cases = served.cases("*", "--keep-duplicates")
    assert list(map(alike, cases)) == list(map(alike, captures.cases("*", "--keep-duplicates")))
    assert_support_cases([case for case in cases if case["conversation_id"] == "conv-42"])


def test_one_person_has_one_stand_in_in_all_the_spans_of_a_run():
    host, question = Host(), "Tell Priya (priya.nair@acme.com) that bo.lind@acme.com is away"
    find = capture.tool(lambda name: {"name": "Priya Nair", "email": "priya.nair@acme.com"})
    with capture.agent_session(suite="s", tools=[]):
        record_model_call(model_id="m", input=question, output="")
        find("Priya")
        record_model_call(model_id="m", input=question, output="I told Priya at priya.nair@acme.com.")
    import_(save(requests_of(host.spans())), "--dir", "out")
    first, asked, found, last = Captures("out").one()["trace"]["events"][:4]
    name, address = asked["arguments"]["name"], found["result"]["email"]
    assert name == found["result"]["name"].split()[0] != "Priya"
    assert first["input"].startswith(f"Tell {name} ({address}) that ") and first["input"].count(address) == 1
    assert (last["input"], last["output"]) == (first["input"], f"I told {name} at {address}.")


def test_a_sampled_out_run_is_skipped_and_sends_no_content(client, instrumented):
    host = Host()
    configure(sample_rate=0.0)
    by_hand()
    with capture.agent_session(suite="support"):
        agents.converse(agents.chat_dialogue([fake_llm.QUESTION]), client.chat.completions.create)

    result = json.loads(import_(save(requests_of(host.spans())), "--json").stdout)

    assert (result["written"], result["lost"], result["skipped"]["sampled_out"]["runs"]) == (0, {}, 2)
    assert "A-17" not in host.exported_text()


def test_spans_without_content_give_no_capture_and_name_the_setting(monkeypatch):
    monkeypatch.delenv("EVALSHIFT_EXPORT_CONTENT")
    host = Host()
    by_hand()
    result = import_(save(requests_of(host.spans())), "--dir", "out")
    assert (result.returncode, Captures("out").all()) == (1, [])
    assert "Not written: 1 run (no_content)" in result.stdout
    assert "EVALSHIFT_EXPORT_CONTENT=1" in result.stdout


@pytest.mark.parametrize(
    ("missing", "reason"), [(0, "round_missing"), (1, "round_missing"), (3, "agent_span_missing")]
)
def test_a_run_that_lacks_a_span_is_one_incomplete_capture(missing, reason):
    host = Host()
    by_hand()
    requests = requests_of(host.spans())
    del requests[missing]
    import_(save(requests), "--dir", "out")
    assert gap(Captures("out").one()) == reason


def test_a_sub_agent_that_lacks_a_span_spoils_only_its_own_capture():
    host = Host()
    with_a_sub_agent(host)
    spans = [span for span in host.spans() if span.name != "execute_tool lookup_order"]
    import_(save(requests_of(spans)), "--dir", "out")
    assert (gap(Captures("out").one("lead")), gap(Captures("out").one("helper"))) == (None, "round_missing")


def test_one_record_cut_by_a_length_limit_makes_the_run_no_case():
    host = Host(span_limits=SpanLimits(max_attribute_length=1500))
    by_hand(padding="Let me look. " * 200)
    import_(save(requests_of(host.spans())), "--dir", "out")
    assert {gap(capture) for capture in Captures("out").all()} == {"attribute_truncated"}


def test_a_suite_name_in_a_span_cannot_leave_the_captures_folder(tmp_path):
    host = Host()
    by_hand(suite="../../../up")
    import_(save(requests_of(host.spans())), "--dir", "a/b/out")
    [path] = (tmp_path / "a").rglob("cap_*.json")
    assert path.parent.parent == tmp_path / "a/b/out/captures"


def test_a_run_under_a_server_span_that_goes_on_does_not_wait_for_it(captures):
    host = Host()
    buffer = Buffer(Pipeline(Configuration(sink=FileSink("out"))))
    with host.tracer.start_as_current_span("websocket"):
        by_hand()
        for request in requests_of(host.spans()):
            buffer.add((read_spans(request)), 0)
    buffer.advance(0)
    assert Captures("out").one() == captures.one()
