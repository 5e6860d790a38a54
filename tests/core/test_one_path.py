"""Every run goes through the sampler, the processor and the exporter, with a host provider or without."""

import json
import threading

import pytest
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

from evalshift_otel import (
    ConversationSampler,
    EvalShiftInstrumentor,
    EvalShiftSpanExporter,
    EvalShiftSpanProcessor,
    FileSink,
    MemorySink,
    capture,
    configure,
    flush_captures,
    stats,
)
from evalshift_otel._internal import lifecycle
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.runtime import Runtime
from tests.support.captures import events, gap
from tests.support.hosts import Host
from tests.support.processes import ROOT, python
from tests.support.recording import ask, run


def spy(monkeypatch, owner, name):
    """What each call was given, and what it returned."""
    calls, original = [], getattr(owner, name)

    def watched(self, *args):
        calls.append((args, result := original(self, *args)))
        return result

    monkeypatch.setattr(owner, name, watched)
    return calls


def chat(question):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.input.messages": json.dumps(
            [{"role": "user", "parts": [{"type": "text", "content": str(question)}]}]
        ),
        "gen_ai.output.messages": '[{"role": "assistant", "parts": [{"type": "text", "content": "ok"}]}]',
        "gen_ai.tool.definitions": "[]",
    }


def third_party_agent(tracer, question):
    with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}):
        tracer.start_span("chat", attributes=chat(question)).end()


def test_with_no_host_provider_the_sampler_decides_and_the_exporter_writes(captures, monkeypatch):
    decisions = spy(monkeypatch, ConversationSampler, "should_sample")
    exports = spy(monkeypatch, EvalShiftSpanExporter, "export")
    EvalShiftInstrumentor().instrument(sample_rate=0.5)
    for number in range(60):
        run(f"secret {number}")

    roots = [result.decision for args, result in decisions if args[2] == "invoke_agent s"]
    kept = sum(decision.is_recording() for decision in roots)
    assert (len(roots), len(exports), len(captures.all())) == (60, kept, kept)
    assert 0 < kept < 60
    assert stats()["skipped"] == {"sampled_out": 60 - kept}
    model, agent = exports[0][0][0]
    assert (model.name, agent.name) == ("chat m", "invoke_agent s")
    assert "secret" not in model.to_json() + agent.to_json()


class Relay(SpanExporter):
    """A user's exporter in front of ours. `pass_on(spans, export)` is what it does."""

    def __init__(self, pass_on):
        self._pass_on, self._inner = pass_on, EvalShiftSpanExporter()

    def export(self, spans):
        self._pass_on(spans, self._inner.export)
        return SpanExportResult.SUCCESS


def relayed(pass_on):
    host = Host()
    host.provider.add_span_processor(EvalShiftSpanProcessor(Relay(pass_on)))
    return host


@pytest.mark.parametrize(
    "pass_on",
    [
        lambda spans, export: export(list(spans)),
        lambda spans, export: [export((span,)) for span in reversed(spans)],
        lambda spans, export: export([*spans, *spans]),
        lambda spans, export: threading.Timer(0.05, export, [spans]).start(),
    ],
    ids=["copied", "one by one", "twice", "later"],
)
def test_any_exporter_may_stand_between_the_processor_and_ours(pass_on, captures):
    host = relayed(pass_on)
    run("ours")
    third_party_agent(host.tracer, "theirs")
    assert flush_captures()
    assert [events(written)[0]["input"][0]["content"] for written in captures.all()] == ["ours", "theirs"]
    assert stats() == {"written": 2, "skipped": {}, "incomplete": {}, "lost": {}}


def test_a_run_that_is_passed_on_in_part_is_no_case(captures):
    relayed(lambda spans, export: export(spans[1:]))
    with capture.agent_session(suite="s"):
        ask("first")
        ask("second")
    assert not flush_captures(0)
    lifecycle.finish()
    assert gap(captures.one()) == "round_missing"


def test_a_run_that_is_never_passed_on_is_counted(captures):
    relayed(lambda spans, export: None)
    run()
    lifecycle.finish()
    assert (captures.all(), stats()["skipped"]) == ([], {"not_exported": 1})


@pytest.mark.parametrize(
    "step", [third_party_agent, lambda t, q: t.start_span("c", attributes=chat(q)).end()]
)
@pytest.mark.parametrize(
    ("sampler", "stock"),
    [
        (None, False),
        (None, True),
        (ConversationSampler(), False),
        (ConversationSampler(), True),
        (ConversationSampler(host=sampling.ALWAYS_OFF), False),
    ],
)
def test_runs_under_one_host_span_each_have_one_draw(sampler, stock, step):
    configure(sink=MemorySink(), sample_rate=0.5)
    host = Host(sampler=sampler)
    processor = SimpleSpanProcessor(EvalShiftSpanExporter()) if stock else EvalShiftSpanProcessor()
    host.provider.add_span_processor(processor)
    with host.tracer.start_as_current_span("batch"):
        for number in range(600):
            step(host.tracer, number)
    lifecycle.finish()
    assert 225 < stats()["written"] < 375  # Six standard deviations; two draws would give 150.
    assert stats()["skipped"] == {"sampled_out": 600 - stats()["written"]}


def test_equal_runs_that_end_at_once_are_one_capture(captures):
    ending, others_done = threading.Barrier(8), threading.Semaphore(0)

    class Slow(FileSink):
        def write(self, envelope):
            for _ in range(7):
                others_done.acquire(timeout=1)
            return super().write(envelope)

    def work():
        with capture.agent_session(suite="s", agent_input="same"):
            ask("same")
            ending.wait()
        others_done.release()

    configure(sink=Slow())
    threads = [threading.Thread(target=work) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(captures.all()), stats()["skipped"]) == (1, {"duplicate": 7})


def test_a_runtime_of_its_own_shares_no_settings_or_duplicates(captures):
    configure(redact=lambda value: 1 / 0)
    for sink in (MemorySink(), MemorySink()):
        with Runtime(Configuration(sink=sink)).in_use():
            run()
        assert len(sink.captures) == 1
    run()
    assert (captures.all(), stats()["lost"]) == ([], {"redactor_failed": 1})


def test_with_the_gate_off_the_controls_load_no_opentelemetry():
    source = """
        import sys
        from evalshift_otel import configure, flush_captures, reset_config, stats

        configure(sample_rate=0.5)
        assert flush_captures() and stats()["written"] == 0
        reset_config()
        assert not [name for name in sys.modules if name.startswith("opentelemetry")]
    """
    python(source, EVALSHIFT_CAPTURE=None)


def test_with_capture_off_little_is_loaded_and_a_late_switch_still_captures(llm, captures):
    pytest.importorskip("langchain_core")
    source = """
        import json, os, sys, httpx
        from langchain_core.language_models import FakeListChatModel
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from evalshift_otel import EvalShiftInstrumentor

        def work(question):
            messages = [{"role": "user", "content": f"hooked {question}"}]
            httpx.post(sys.argv[1] + "/v1/chat/completions", json={"model": "m", "messages": messages})
            FakeListChatModel(responses=["ok"]).invoke(f"langchain {question}")

        trace.set_tracer_provider(TracerProvider())
        EvalShiftInstrumentor().instrument()
        tracer = trace.get_tracer("app")
        with tracer.start_as_current_span("request"):
            work("early")
        print(sum(name.startswith("evalshift_otel") for name in sys.modules))

        os.environ["EVALSHIFT_CAPTURE"] = "1"
        tracer.start_span("chat", attributes=json.loads(sys.argv[2])).end()
        work("late")
    """
    result = python(source, llm, json.dumps(chat("emitted late")), EVALSHIFT_CAPTURE=None)
    assert int(result.stdout) <= 40
    asked = [events(written)[0]["input"][0]["content"] for written in captures.all()]
    assert asked == ["emitted late", "hooked late", "langchain late"]


def test_only_the_public_names_and_the_commands_import_the_instrumentors():
    """import-linter leaves out what is imported for type checkers."""
    lower = [*ROOT.glob("exporters/**/*.py"), *ROOT.glob("src/evalshift_otel/*/**/*.py")]
    importing = [path for path in lower if b"evalshift_otel_instrumentors" in path.read_bytes()]
    assert len(lower) > 50 and [path for path in importing if "cli" not in path.parts] == []
