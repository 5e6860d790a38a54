"""With capture on or off, the host's pipeline gets the same spans of its own."""

import json
import random
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

from evalshift_otel import (
    ConversationSampler,
    EvalShiftInstrumentor,
    EvalShiftSpanExporter,
    EvalShiftSpanProcessor,
    FileSink,
    capture,
    configure,
    reset_config,
    stand_in_redactor,
    stats,
)
from tests.support.captures import Captures, events, gap, kinds
from tests.support.hosts import Host
from tests.support.processes import python
from tests.support.recording import ask, run, warnings

OURS = "evalshift_otel"
UNSAMPLED = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-00"}


@capture.tool
def lookup(text):
    with trace.get_tracer_provider().get_tracer("app").start_as_current_span("query"):
        return text


def turn(text="hi", **options):
    with capture.agent_session(suite="s", agent_input=text, **options):
        requested = [{"name": "lookup", "arguments": {"text": text}}]
        ask(text, "", tools=[lookup], requested_tool_calls=requested, input_tokens=5)
        lookup(text)
        ask(text, "done", tools=[lookup], requested_tool_calls=[])


@pytest.mark.parametrize(
    "order", ["host", "host instrument", "instrument host", "instrument host instrument", "run host"]
)
def test_we_join_the_hosts_provider_whenever_it_appears(order, captures, caplog):
    for step in order.split():
        if step == "host":
            host = Host(resource=Resource({"service.version": "1.2"}))
        elif step == "run":
            run(suite="early")
        else:
            EvalShiftInstrumentor().instrument()
    turn(conversation_id="c1")

    model, tool, _, agent = host.spans(OURS)
    [query] = host.spans("app")
    assert [span.name for span in (agent, model, tool)] == ["invoke_agent s", "chat m", "execute_tool lookup"]
    assert agent.attributes["gen_ai.conversation.id"] == "c1"
    assert model.attributes["gen_ai.usage.input_tokens"] == 5
    assert (query.parent.span_id, tool.parent.span_id) == (tool.context.span_id, agent.context.span_id)
    assert dict(query.attributes) == {}
    assert captures.one("s")["code_version"] == "1.2"
    assert (
        events(captures.one("s"))[0]["metadata"]["evalshift"]["trace_id"] == f"{agent.context.trace_id:032x}"
    )
    assert warnings(caplog) == []


def test_with_no_provider_we_set_none_and_inject_no_traceparent(captures):
    headers = {}
    with capture.agent_session(suite="s"):
        propagate.inject(headers)
    assert headers == {}
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    assert len(captures.all()) == 1


def test_a_provider_that_is_not_the_sdks_still_gives_a_capture(captures, instrumented):
    trace.set_tracer_provider(trace.NoOpTracerProvider())
    turn()
    assert len(events(captures.one())) == 4


def test_a_given_provider_is_the_only_one_joined(captures):
    chosen, other = Host(make_global=False), Host()
    EvalShiftInstrumentor().instrument(tracer_provider=chosen.provider)
    turn()
    assert (len(chosen.spans(OURS)), other.spans(OURS), len(captures.all())) == (4, [], 1)
    assert len(other.provider._active_span_processor._span_processors) == 1


@pytest.mark.parametrize("sampler", [sampling.ALWAYS_OFF, sampling.DEFAULT_ON, ConversationSampler()])
def test_a_host_that_samples_nothing_starves_no_capture_and_exports_nothing(sampler, captures):
    host = Host(sampler=sampler)
    token = context.attach(propagate.extract(UNSAMPLED))
    turn()
    context.detach(token)
    assert host.spans() == []
    assert len(events(captures.one())) == 4


class OnlyNamed(sampling.Sampler):
    def __init__(self, prefix):
        self.prefix = prefix

    def should_sample(self, parent_context, trace_id, name, kind=None, attributes=None, links=None):
        chosen = sampling.ALWAYS_ON if name.startswith(self.prefix) else sampling.ALWAYS_OFF
        return chosen.should_sample(parent_context, trace_id, name)

    def get_description(self):
        return "OnlyNamed"


@pytest.mark.parametrize("root", [sampling.TraceIdRatioBased(0.5), OnlyNamed("query"), OnlyNamed("invoke")])
def test_the_hosts_spans_are_sampled_exactly_as_without_us(root, monkeypatch):
    host = Host(sampler=sampling.ParentBased(root))
    seen = []
    for gate in ("0", "1"):
        monkeypatch.setenv("EVALSHIFT_CAPTURE", gate)
        random.seed(1)
        for n in range(20):
            turn(str(n))
        seen.append(([span.context for span in host.spans("app")], random.random()))
        host.exporter.clear()
    assert seen[0] == seen[1]
    assert stats()["written"] == 20


def test_a_run_that_is_sampled_out_keeps_its_spans_unless_our_sampler_stands_alone(captures):
    configure(sample_rate=0.0)
    host = Host()
    turn()
    alone = Host(make_global=False, sampler=ConversationSampler())
    EvalShiftInstrumentor().instrument(tracer_provider=alone.provider)
    turn()
    assert (len(host.spans(OURS)), alone.spans(), captures.all()) == (4, [], [])
    assert stats()["skipped"] == {"sampled_out": 2}


def test_an_installed_samplers_rate_is_the_rate(captures):
    Host(sampler=ConversationSampler(0.4, host=sampling.ALWAYS_OFF))
    for name in ("c1", "conv-42"):
        turn(conversation_id=name)
    assert captures.one()["conversation_id"] == "conv-42"


def test_no_content_is_on_any_span(captures):
    host = Host()
    with pytest.raises(ValueError), capture.agent_session(suite="s", conversation_id="MARKER@example.com"):
        ask("MARKER", "MARKER", requested_tool_calls=[{"name": "lookup", "arguments": {"text": "MARKER"}}])
        lookup("MARKER")
        raise ValueError("MARKER")
    agent = host.spans(OURS)[-1]
    assert "MARKER" not in host.exported_text()
    assert (agent.attributes["error.type"], agent.status.is_ok, agent.events) == ("ValueError", False, ())
    assert agent.attributes["gen_ai.conversation.id"] == captures.one()["conversation_id"]


def test_content_is_exported_masked_when_asked_for(monkeypatch):
    monkeypatch.setenv("EVALSHIFT_EXPORT_CONTENT", "1")
    host = Host()
    turn("Mail ada@example.com", conversation_id="bob@example.com")
    model, tool, *_ = host.spans(OURS)
    masked = stand_in_redactor("Mail ada@example.com")
    expected = [{"role": "user", "parts": [{"type": "text", "content": masked}]}]
    assert json.loads(model.attributes["gen_ai.input.messages"]) == expected
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"text": masked}
    assert "example.com" not in host.exported_text()


@pytest.mark.parametrize("limit", ["OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=8", "OTEL_ATTRIBUTE_COUNT_LIMIT=0"])
def test_span_limits_change_nothing_in_a_capture(limit, captures, monkeypatch):
    monkeypatch.setenv(*limit.split("="))
    Host()
    run("a long question", suite="a_long_suite", conversation_id="planner:session-1")
    assert captures.paths("a_long_suite")[0].parent.name == "conv_e1961a13f5bd6642"
    assert events(captures.one())[0]["input"][0]["content"] == "a long question"


def test_two_runs_under_one_server_span_are_each_written_as_they_end(captures, instrumented):
    with Host().tracer.start_as_current_span("websocket"):
        turn("one")
        assert len(captures.all()) == 1
        turn("two")
        assert len(captures.all()) == 2


def test_the_hosts_span_stays_current_and_baggage_set_in_a_run_stays_set(captures):
    @capture.agent(suite="s")
    def agent():
        capture.tool(name="t")(lambda: trace.get_current_span().set_attribute("order", 17))()
        context.attach(baggage.set_baggage("tenant", "acme"))

    host = Host()
    with host.tracer.start_as_current_span("request"):
        agent()
        ask("outside the run")
        assert baggage.get_baggage("tenant") == "acme"
    tool, run_span, request = host.spans()
    assert dict(request.attributes) == {"order": 17}
    assert (tool.parent, run_span.parent) == (run_span.context, request.context)


def test_a_storage_fault_never_fails_the_hosts_flush(captures):
    captures.base.write_text("a file where the folder should be")
    host = Host()
    run()
    assert stats()["lost"] == {"sink_failed": 1}
    assert host.provider.force_flush()


def test_a_host_span_left_open_does_not_hold_the_run(captures, instrumented):
    host = Host()
    with capture.agent_session(suite="s"):
        host.tracer.start_span("connection")
    assert len(captures.all()) == 1


def test_a_host_span_stays_current_across_a_generators_yield(captures):
    host = Host()

    @capture.agent(suite="s")
    def agent():
        with host.tracer.start_as_current_span("stream") as span:
            yield
            assert trace.get_current_span() is span

    assert len(list(agent())) == len(captures.all()) == 1
    assert dict(context.get_current()) == {}


def test_baggage_names_the_conversation(captures):
    token = context.attach(baggage.set_baggage("session.id", "c1"))
    run()
    context.detach(token)
    assert captures.one()["conversation_id"] == "c1"


def test_a_disabled_sdk_captures_nothing_and_says_so_once(captures, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "True")
    run("one")
    run("two")
    assert captures.all() == []
    [warning] = warnings(caplog)
    assert "OTEL_SDK_DISABLED" in warning


def test_suppression_is_honoured_and_covers_our_own_writes(captures):
    class Recording(FileSink):
        def write(self, envelope):
            run("from the sink")
            return super().write(envelope)

    configure(sink=Recording())
    with suppress_instrumentation():
        run("suppressed")
    run("kept")
    assert len(captures.all()) == 1


@pytest.mark.faults
@pytest.mark.parametrize("method", ["on_start", "on_end"])
def test_a_host_processor_that_raises_on_our_spans_does_not_reach_the_application(method):
    Host().provider.add_span_processor(type("Broken", (SpanProcessor,), {method: lambda *_, **__: 1 / 0})())
    assert capture.agent(suite="s")(lambda: "result")() == "result"
    assert stats()["written"] + sum(stats()["lost"].values()) == 1


def test_a_second_instrument_applies_its_options_and_a_wrong_one_does_not_raise(
    captures, caplog, instrumented
):
    EvalShiftInstrumentor().instrument(sample_rate=0.0)
    EvalShiftInstrumentor().instrument(sample_rate="all")
    run()
    assert captures.all() == []
    assert "wrong option" in warnings(caplog)[0]


@pytest.mark.parametrize("stock", [SimpleSpanProcessor, BatchSpanProcessor, EvalShiftSpanProcessor])
def test_a_hand_wired_exporter_never_writes_a_run_twice(stock, captures, caplog):
    configure(dedup=False)
    host = Host()
    host.provider.add_span_processor(stock(EvalShiftSpanExporter()))
    turn()
    host.provider.shutdown()
    assert stats() == {"written": 1, "skipped": {}, "incomplete": {}, "lost": {}}


@pytest.fixture
def exported(captures, monkeypatch):
    """The spans of one run with their content, and its capture."""
    monkeypatch.setenv("EVALSHIFT_EXPORT_CONTENT", "1")
    host = Host()
    turn(conversation_id="c1")
    return host.spans(), captures.one()


def export(batches):
    with tempfile.TemporaryDirectory() as base:
        reset_config()
        configure(sink=FileSink(base))
        exporter = EvalShiftSpanExporter()
        for batch in batches:
            exporter.export(batch)
        exporter.shutdown()
        return Captures(base).one()


@given(data=st.data())
def test_any_span_order_and_batching_gives_the_same_envelope(exported, data):
    spans, expected = exported
    batches = [[]]
    for span in data.draw(st.permutations(spans)):
        batches[-1].append(span)
        if data.draw(st.booleans()):
            batches.append([])
    assert export(batches) == expected


def test_a_span_that_a_batch_processor_dropped_makes_the_run_incomplete(exported):
    spans, _ = exported
    written = export([[span for span in spans if span is not spans[-2]]])
    assert (kinds(written)[-1], gap(written)) == ("error", "round_missing")


def test_the_counts_are_a_metric_on_a_meter_provider_that_comes_late():
    result = python("""
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from tests.support.recording import run

        run()
        metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
        run()
        run("lost", redact=lambda value: 1 / 0)
        lost, metric = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        assert (lost.name, lost.data.data_points[0].value) == ("evalshift.runs.lost", 1)
        print(metric.name, sorted((*p.attributes.values(), p.value) for p in metric.data.data_points))
    """)
    expected = [("lost", "redactor_failed", 1), ("skipped", "duplicate", 1), ("written", "stored", 1)]
    assert result.stdout == f"evalshift.runs {expected}\n"
