"""Third-party spans in the application's own process. The instrumentors are in the `emitters` group."""

import sys
from importlib.metadata import distributions
from itertools import product
from pathlib import Path

import pytest

from fake_llm import ANSWER
from tests.support.captures import assert_support_cases, events, gap
from tests.support.processes import run

INSTALLED = {distribution.name.replace("_", "-") for distribution in distributions()}
PACKAGES = {
    "pydantic-ai": "pydantic-ai-slim",
    "otel-genai-openai": "opentelemetry-instrumentation-genai-openai",
    "otel-genai-langchain": "opentelemetry-instrumentation-genai-langchain",
    "openinference-openai": "openinference-instrumentation-openai",
    "openinference-langchain": "openinference-instrumentation-langchain",
    "openinference-agents": "openinference-instrumentation-openai-agents",
    "openllmetry-openai": "opentelemetry-instrumentation-openai",
    "openllmetry-anthropic": "opentelemetry-instrumentation-anthropic",
}
NAME_THE_CONVERSATION = (
    "pydantic-ai",
    "otel-genai-langchain",
    "openinference-langchain",
    "openinference-agents",
)
ANTHROPIC_CONTENT = {"ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content"}


def live(emitter, *arguments, **settings):
    package = PACKAGES.get(emitter, "anthropic")
    assert package in INSTALLED, f"{package} is not installed. Run these tests with `make test-emitters`."
    return run(sys.executable, Path(__file__).with_name("live_app.py"), emitter, *arguments, **settings)


def usage(captures):
    """The input tokens of each model call of each capture."""
    return [[call["input_tokens"] for call in events(capture, "model_call")] for capture in captures.all()]


@pytest.mark.parametrize(
    ("emitter", "wiring"),
    [*product(PACKAGES, ["batch", "hooks"]), *product(["pydantic-ai"], ["processor", "hooks+batch"])],
)
def test_each_turn_is_one_capture_and_each_request_one_call(emitter, wiring, llm, captures):
    result = live(emitter, wiring, llm)
    assert "evalshift-otel" not in result.stderr
    assert usage(captures) == [[120, 180], [210]]
    assert [len(events(capture, "tool_call")) for capture in captures.all()] == [2, 0]
    assert_support_cases(
        captures.cases(), conversation="conv-42" if emitter in NAME_THE_CONVERSATION else None
    )


@pytest.mark.parametrize("content", [{}, ANTHROPIC_CONTENT], ids=["default", "content"])
def test_our_hooks_supply_what_the_anthropic_clients_spans_lack(content, llm, captures):
    assert live("anthropic", "hooks", llm, **content).stderr == ""
    assert usage(captures) == [[120, 180], [210]]
    assert_support_cases(captures.cases(), conversation=None)


def test_the_anthropic_tool_runner_is_one_case_with_our_hooks(llm, captures):
    assert live("anthropic-runner", "hooks", llm).stderr == ""
    assert usage(captures) == [[120, 180]]
    [case] = captures.cases()
    assert case["expected"] == {"final_output": ANSWER}


@pytest.mark.parametrize("wiring", ["processor", "batch"])
def test_the_anthropic_clients_spans_alone_are_captured_without_a_toolset(wiring, llm, captures):
    assert "tools_unknown" in live("anthropic", wiring, llm, **ANTHROPIC_CONTENT).stderr
    assert usage(captures) == [[120, 180], [210]]
    assert captures.cases() == []


def test_content_that_the_anthropic_client_shortened_is_incomplete(llm, captures):
    limit = {"ANTHROPIC_OPEN_TELEMETRY_TRACES_MAX_CONTENT_BYTES": "350"}
    live("anthropic", "processor", llm, **ANTHROPIC_CONTENT, **limit)
    assert {gap(capture) for capture in captures.all()} == {"content_shortened"}


@pytest.mark.parametrize(
    "emitter",
    ["anthropic", "otel-genai-openai", "openinference-openai", "openllmetry-openai", "openllmetry-anthropic"],
)
def test_the_first_words_of_an_abandoned_stream_are_no_answer(emitter, llm, captures):
    result = live(emitter, "processor", llm, "abandon", **ANTHROPIC_CONTENT)
    assert all(events(capture, "error") for capture in captures.all())
    assert captures.all() or "evalshift-otel" in result.stderr


@pytest.mark.parametrize("emitter", ["pydantic-ai", "otel-genai-openai", "openinference-openai"])
def test_a_length_limit_on_the_real_sdk_gives_no_case_and_is_named(emitter, llm, captures):
    result = live(emitter, "processor", llm, OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=40)
    assert "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT" in result.stderr
    assert captures.cases() == []
