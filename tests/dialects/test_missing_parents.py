"""Traces that lack a span above their model calls."""

from dataclasses import replace

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import set_span_in_context

from evalshift_otel import EvalShiftSpanExporter, stats
from tests.dialects.replay import load, refusals, span, stories, write
from tests.dialects.test_conventions import chat

MISSING = 99


def test_a_reply_that_a_guardrail_blocked_is_no_case_wherever_the_file_ends(captures):
    spans = load("openinference-agents.tripped")
    for end in range(1, len(spans)):
        write(spans[:end], captures, suite=f"first{end}")
    assert "agent_span_missing" in refusals()
    assert stories(captures) == []


def test_the_steps_of_a_graph_are_no_case_without_it(captures):
    write([each for each in load("openinference-langchain") if each.parent_id], captures)
    assert (refusals(), stories(captures)) == ({"agent_span_missing": 2}, [])


@pytest.mark.parametrize(
    "name", ["pydantic-ai", "google-adk", "openinference-langchain", "openinference-agents", "vercel-ai"]
)
def test_a_whole_agent_under_a_missing_span_gives_its_cases(name, captures):
    write([replace(s, parent_id=s.parent_id or MISSING, has_local_parent=True) for s in load(name)], captures)
    assert (refusals(), len(stories(captures))) == ({}, 2)


@pytest.mark.parametrize(("is_local", "refused"), [(True, {"agent_span_missing": 1}), (False, {})])
def test_a_line_of_parents_is_followed_only_within_its_process(is_local, refused, captures):
    client = span({}, parent=MISSING, has_local_parent=True)
    server = span({}, number=2, parent=1, has_local_parent=is_local)
    write([client, server, span(chat(), number=3, parent=2, has_local_parent=True)], captures)
    assert (stats()["written"], refusals()) == (1, refused)


@pytest.mark.parametrize(("ended", "refused"), [(False, {"agent_span_missing": 1}), (True, {})])
def test_behind_a_stock_processor_a_parent_that_ended_earlier_is_not_missing(ended, refused):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(EvalShiftSpanExporter()))
    tracer = provider.get_tracer("app")
    request = tracer.start_span("request")
    if ended:
        request.end()
    tracer.start_span("chat", set_span_in_context(request), attributes=chat()).end()
    provider.shutdown()
    assert (stats()["written"], refusals()) == (1, refused)
