"""When the receiver lets a trace go. The clock is the test's."""

from collections import OrderedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalshift_otel import MemorySink, stats
from evalshift_otel._internal import limits
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.intake.buffer import LONGEST_SECONDS, Buffer
from evalshift_otel_exporters.intake.serving.keeper import SETTLE_SECONDS
from evalshift_otel_exporters.pipeline import Pipeline
from tests.otlp.support import read_logs, read_spans, recorded, spans_in


class Receiving:
    def __init__(self):
        self.sink, self.now = MemorySink(), 0
        self.pipeline = Pipeline(Configuration(sink=self.sink))
        self.buffer = Buffer(self.pipeline, SETTLE_SECONDS)

    def send(self, *requests):
        for request in requests:
            self.buffer.add([*read_spans(request), *read_logs(request)], self.now)
        return self

    def wait(self, seconds):
        for _ in range(int(seconds)):
            self.now += 1
            self.buffer.advance(self.now)
            self.pipeline.expire(self.now)
        return self

    def files(self):
        return sorted(capture.to_json() for capture in self.sink.captures)


def at_once(requests):
    files = Receiving().send(*requests).wait(SETTLE_SECONDS).files()
    assert len(files) == 2
    return files


def plain_span(trace_id, number, parent="f" * 16):
    span = {"traceId": trace_id, "spanId": f"{number:016x}", "parentSpanId": parent, "name": "SELECT"}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


@pytest.mark.parametrize(
    "names",
    [
        ("otel-genai-openai.events", "otel-genai-openai.events.logs"),
        ("otel-genai-openai.bare",),
        ("openllmetry-anthropic",),
        ("pydantic-ai",),
    ],
)
@settings(max_examples=15)
@given(data=st.data())
def test_any_order_over_some_seconds_and_any_resending_give_the_same_captures(names, data):
    requests, receiving = recorded(*names), Receiving()
    arrivals = [data.draw(st.integers(0, int(SETTLE_SECONDS) - 1)) for _ in requests]
    arrivals += [first + data.draw(st.integers(0, 40)) for first in arrivals]
    for second in range(50):
        receiving.send(*(r for r, at in zip(requests * 2, arrivals, strict=True) if at == second)).wait(1)
    assert receiving.files() == at_once(requests)
    receiving.buffer.advance()
    receiving.pipeline.expire()
    assert (len(receiving.files()), stats()["lost"]) == (2, {})


def test_an_agent_span_may_come_minutes_after_its_children():
    requests = recorded("pydantic-ai")
    children = [request for request in requests if spans_in([request])[0].get("parentSpanId")]
    receiving = Receiving().send(*children).wait(9 * 60)
    assert receiving.files() == []
    assert receiving.send(*requests).wait(SETTLE_SECONDS).files() == at_once(requests)


def test_the_rounds_of_a_loop_may_be_minutes_apart():
    first, *rest = requests = recorded("otel-genai-openai.bare")
    assert Receiving().send(first).wait(4 * 60).send(*rest).wait(SETTLE_SECONDS).files() == at_once(requests)


def first_round_under_a_request():
    requests = recorded("otel-genai-openai.bare")
    [call] = spans_in(requests[:1])
    call["parentSpanId"] = "f" * 16
    return requests, plain_span(call["traceId"], 2**64 - 1, parent="")


def test_a_later_round_waits_for_the_one_before_while_that_waits_for_its_request_span():
    requests, request_span = first_round_under_a_request()
    receiving = Receiving().send(requests[0]).wait(4).send(*requests[1:]).wait(35)
    assert len(receiving.files()) == 1  # The next turn needs neither.
    assert receiving.send(request_span).wait(SETTLE_SECONDS).files() == at_once([*requests, request_span])
    assert (stats()["lost"], stats()["incomplete"]) == ({}, {})


def test_a_loop_whose_request_span_never_comes_is_one_incomplete_capture():
    requests, _ = first_round_under_a_request()
    Receiving().send(*requests[:2]).wait(limits.STRAGGLER_SECONDS)
    assert (stats()["lost"], stats()["incomplete"]) == ({}, {"agent_span_missing": 1})


def test_a_later_round_waits_while_the_request_of_the_round_before_is_busy():
    requests, request_span = first_round_under_a_request()
    receiving = Receiving().send(requests[0]).wait(4).send(*requests[1:])
    for number in range(1, 13):
        receiving.send(plain_span(spans_in(requests)[0]["traceId"], number)).wait(5)
    assert receiving.send(request_span).wait(SETTLE_SECONDS).files() == at_once([*requests, request_span])
    assert (stats()["lost"], bool(receiving.buffer.traces)) == ({}, False)


def test_in_a_host_a_span_costs_no_look_at_the_other_traces():
    class Held(OrderedDict):
        def values(self):
            return (seen.append(trace) or trace for trace in super().values())

    seen, buffer = [], Buffer(Pipeline(Configuration(sink=MemorySink())))
    buffer.traces = Held()
    for number in range(1, 101):
        buffer.add(read_spans(plain_span(f"{number:032x}", 1)), 0)
        buffer.advance(0)
    assert len(seen) <= len(buffer.traces) == 100


def test_calls_that_outlive_their_request_span_are_whole():
    requests, request_span = first_round_under_a_request()
    Receiving().send(request_span).wait(60).send(*requests).wait(SETTLE_SECONDS)
    assert (stats()["written"], stats()["incomplete"]) == (2, {})


def under_a_missing_span():
    requests = recorded("pydantic-ai")
    for span in spans_in(requests):
        span.update(parentSpanId=span.get("parentSpanId") or "f" * 16, traceId="a" * 32, flags=0)
    return requests


def test_a_run_whose_caller_is_in_another_process_does_not_wait_for_it():
    requests = under_a_missing_span()
    for span in spans_in(requests):
        span["flags"] = 0x301 if span["parentSpanId"] == "f" * 16 else 0x101
    assert len(Receiving().send(*requests).wait(SETTLE_SECONDS).files()) == 2


def test_a_run_that_outlives_its_request_does_not_wait_for_it():
    receiving = Receiving().send(plain_span("a" * 32, 2**64 - 1, parent="")).wait(60)
    assert len(receiving.send(*under_a_missing_span()).wait(SETTLE_SECONDS).files()) == 2


def test_a_trace_whose_root_never_comes_is_written_after_a_silence():
    receiving = Receiving().send(*under_a_missing_span()).wait(limits.STRAGGLER_SECONDS - 1)
    assert (len(receiving.files()), len(receiving.wait(1).files())) == (0, 2)


def test_a_trace_that_is_never_silent_is_written_in_the_end():
    receiving = Receiving().send(*under_a_missing_span())
    for number in range(1, int(LONGEST_SECONDS) // 5 + 4):
        receiving.send(plain_span("a" * 32, number)).wait(5)
    assert len(receiving.files()) == 2


def test_traces_that_are_never_whole_cannot_keep_it_full(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_BYTES", 100_000)
    receiving = Receiving().send(*under_a_missing_span())
    receiving.send(*(plain_span(f"{number:032x}", 1) for number in range(1, 100)))
    assert receiving.buffer.is_full
    assert not receiving.wait(2 * SETTLE_SECONDS).buffer.is_full
    assert len(receiving.files()) == 2
