"""Every recording, through the real `evalshift-otel import` and the real evalshift CLI."""

import json

import pytest

import fake_llm
from tests.dialects.replay import NAMES, files, import_
from tests.support.captures import assert_support_cases, events, rounds

BOTH_TURNS = [
    "google-adk",
    "google-adk.events",
    *("google-adk.legacy", "google-adk.legacy-stream"),
    *("langfuse", "langfuse.langchain", "langfuse.responses", "langfuse.stream"),
    *("langsmith", "langsmith.anthropic", "langsmith.langchain", "langsmith.responses", "langsmith.stream"),
    "openinference-agents",
    "openinference-agents.stored",
    "openinference-langchain",
    "openinference-langchain.genai",
    "openinference-langchain.retrieval",
    "openinference-langchain.unnamed",
    "openinference-openai",
    "openinference-openai.genai",
    "openllmetry-langchain",
    "otel-genai-langchain",
    "otel-genai-langchain.retrieval",
    "otel-genai-openai",
    "otel-genai-openai.events",
    "pydantic-ai",
    "pydantic-ai.responses",
    "strands-agents",
    "strands-agents.attrs",
]
BOTH_TURNS_WITHOUT_CONVERSATION = [
    *("litellm", "litellm.anthropic", "litellm.stream"),
    "openinference-openai.stored",
    "openllmetry-anthropic",
    "openllmetry-openai",
    "openllmetry-openai.indexed",
    "openllmetry-openai.responses",
    "otel-genai-openai.bare",
    "otel-genai-openai.responses",
    "vercel-ai",
    "vercel-ai.legacy",
    "vercel-ai.legacy-stream",
    "vercel-ai.stream",
]
LONG_HISTORY = [
    "google-adk.long",
    "openinference-langchain.long-nolimit",
    "openinference-openai.genai-long",
    "openinference-openai.long",
    "openinference-openai.long-nolimit",
    "openllmetry-anthropic.long",
    "otel-genai-openai.long",
    "pydantic-ai.long",
    "strands-agents.long",
]
ALL_PINS = {"tool_choice", "parallel_tool_calls", "response_format"}
# The pins that reach the case, and whether the tools are still strict.
PINNED = {
    "google-adk.pinned": (set(), False),
    "langfuse.pinned": ({"response_format"}, False),
    "langsmith.pinned": (ALL_PINS, False),
    "litellm.pinned": (ALL_PINS, False),
    "openinference-langchain.pinned": (ALL_PINS, True),
    "openinference-openai.pinned": (ALL_PINS, True),
    "strands-agents.pinned": (set(), False),
    "vercel-ai.legacy-pinned": ({"tool_choice"}, True),
    "vercel-ai.pinned": (set(), True),
}
NO_CASE = {
    "anthropic-native": {"tools_unknown"},
    "anthropic-native.default": {"no_content"},
    "anthropic-native.long": {"tools_unknown"},
    "anthropic-native.loop": {"tools_unknown"},
    "anthropic-native.manual": {"tools_unknown"},
    "anthropic-native.pinned": {"schema_unknown"},
    "google-adk.default": {"no_content"},
    "google-adk.legacy-schema": {"schema_unknown"},
    "langfuse.stored": {"history_unknown"},
    "litellm.stored": {"unreadable"},
    "openinference-agents.chat": {"tools_unknown"},
    "openinference-langchain.long": {"attributes_evicted"},
    "otel-genai-openai.pinned": {"schema_unknown"},
    "openllmetry-anthropic.pinned": {"schema_unknown"},
    "openllmetry-openai.stored": {"history_unknown", "first_round_missing"},
    "otel-genai-openai.stored": {"history_unknown", "first_round_missing"},
    "strands-agents.default": {"tools_unknown"},
    "strands-agents.default-long": {"tools_unknown"},
    **{name: {"no_content"} for name in NAMES if name.endswith((".off", "-off"))},
}
FAILED = {"pydantic-ai.pinned": "output retries", "openinference-agents.tripped": "tripwire"}
OTHERS = ["openinference-agents.guardrail", "openinference-agents.handoff"]
OTHERS += ["openinference-smolagents", "openinference-smolagents.code"]


def imported(name):
    """Import a recording, and return the reasons given for runs that are no case."""
    report = import_(*files(name))
    return {*report["incomplete"], *report["lost"]}


def assert_first_turn(case, answer=fake_llm.ANSWER):
    assert case["inputs"] == {"input": fake_llm.QUESTION}
    assert case["history"][0]["content"].startswith(fake_llm.SYSTEM)
    assert rounds(case) == [[(call.name, call.args) for call in fake_llm.CALLS]]
    assert case["expected"] == {"final_output": answer}


def tools_of(captures):
    [sidecar] = captures.base.glob("toolsets/*.json")
    return {tool["name"]: tool for tool in json.loads(sidecar.read_bytes())["tools"]}


def test_every_recording_has_one_asserted_outcome():
    groups = [BOTH_TURNS, BOTH_TURNS_WITHOUT_CONVERSATION, LONG_HISTORY, PINNED, NO_CASE, FAILED, OTHERS]
    assert sorted(name for group in groups for name in group) == NAMES


@pytest.mark.parametrize("name", BOTH_TURNS + BOTH_TURNS_WITHOUT_CONVERSATION)
def test_a_conversation_gives_its_two_cases(name, captures):
    assert imported(name) == set()
    assert_support_cases(captures.cases(), conversation="conv-42" if name in BOTH_TURNS else None)
    calls = [call for capture in captures.all() for call in events(capture, "model_call")]
    assert [(call["input_tokens"], call["output_tokens"]) for call in calls] == [
        (120, 32),
        (180, 14),
        (210, 4),
    ]
    assert {call["model_id"] for call in calls} <= {"gpt-4o-mini", "claude-haiku-4-5", "gemini-2.5-flash"}
    weather = tools_of(captures)["get_weather"]
    assert weather["description"] == "Current weather in a city."
    assert weather["input_schema"]["properties"]["city"]["type"] == "string"
    assert [call["arguments"] for call in events(captures.all()[0], "tool_call")] == [
        call.args for call in fake_llm.CALLS
    ]


@pytest.mark.parametrize("name", LONG_HISTORY)
def test_a_long_history_is_kept_whole(name, captures):
    assert imported(name) == set()
    [case] = captures.cases()
    assert_first_turn(case)
    assert [message["content"] for message in case["history"][1:]] == [f"history {n:02}" for n in range(60)]


@pytest.mark.parametrize("name", PINNED)
def test_the_settings_that_an_emitter_records_are_kept(name, captures):
    assert imported(name) == set()
    [case] = captures.cases()
    # Where the span shows a forced tool call, the case ends on it.
    assert_first_turn(case, "" if "tool_choice" in PINNED[name][0] else fake_llm.ANSWER)
    config = events(captures.one(), "model_call")[0]["metadata"].get("generation_config", {})
    assert (config.keys() & ALL_PINS, "strict" in tools_of(captures)["lookup_order"]) == PINNED[name]


@pytest.mark.parametrize("name", NO_CASE)
def test_what_cannot_be_replayed_gives_no_case_and_says_why(name, captures):
    assert imported(name) == NO_CASE[name]
    if NO_CASE[name] == {"no_content"}:
        assert captures.all() == []
    else:
        assert captures.all()
        assert captures.cases() == []


@pytest.mark.parametrize("name", FAILED)
def test_a_failed_run_is_written_with_its_error_and_gives_no_case(name, captures):
    assert imported(name) == set()
    [error] = events(captures.one("support"), "error")
    assert FAILED[name] in error["message"]
    assert captures.cases() == []


def test_pydantic_ais_output_schema_and_strict_tools_are_kept(captures):
    imported("pydantic-ai.pinned")
    config = events(captures.one(), "model_call")[0]["metadata"]["generation_config"]
    assert config["response_format"]["json_schema"]["schema"]["required"] == ["verdict_text"]
    assert tools_of(captures)["lookup_order"]["strict"]


def test_guardrails_become_events_and_a_blocked_answer_no_case(captures):
    imported("openinference-agents.guardrail")
    verdicts = [[(e["name"], e["verdict"]) for e in events(c, "guardrail")] for c in captures.all()]
    assert verdicts == [
        [("on_topic", "pass"), ("no_pleasantries", "pass")],
        [("on_topic", "pass"), ("no_pleasantries", "fail")],
    ]
    [case] = captures.cases()
    assert_first_turn(case)


def test_a_hand_off_gives_each_agent_its_own_case(captures):
    assert imported("openinference-agents.handoff") == set()
    assert captures.one("support")["parent_capture_id"] == captures.one("triage")["capture_id"]
    assert [rounds(case) for case in captures.cases("triage")] == [[[("transfer_to_support", {})]]]
    [case] = captures.cases("support")
    assert_first_turn(case)


@pytest.mark.parametrize(
    ("name", "document"),
    [
        (
            "openinference-langchain",
            {"id": "f1", "content": "rain in Zürich", "metadata": {"source": "radar"}},
        ),
        ("otel-genai-langchain", {"id": "f1", "score": None}),
    ],
)
def test_a_retrieval_becomes_an_event_inside_its_tool(name, document, captures):
    imported(f"{name}.retrieval")
    [retrieval] = events(captures.all()[0], "retrieval")
    assert (retrieval["query"], retrieval["documents"]) == ("Zürich", [document])
    assert retrieval["metadata"]["evalshift"]["parent_call_id"] == "call_weather"
