"""Every client, framework and dialect gives cases that replay as they happened."""

import asyncio

import openai
import pytest

from evalshift_otel import capture, configure
from evalshift_otel._internal import lifecycle
from fake_llm import CALLS, QUESTION, SYSTEM, Call, Canned, Reply
from tests.dialects.replay import NAMES, files, import_
from tests.frameworks import unmodified_app
from tests.support import agents, oracle
from tests.support.captures import assert_support_cases, events, gap, rounds

APPS = [name for name in vars(unmodified_app) if name.startswith("with_")]
FUNCTIONS = list(agents.FUNCTIONS.values())
BOTH_CALLS = [call[1:] for call in CALLS]


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test")


def in_a_new_loop(app, *arguments):
    """Frameworks' `run_sync` use the thread's event loop, and leave it open."""
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    try:
        app(*arguments)
    finally:
        loop.close()
        asyncio.set_event_loop(None)
    lifecycle.finish()


@pytest.mark.parametrize("app", APPS)
def test_an_unmodified_application_replays_as_it_happened(app, llm, captures, instrumented):
    with capture.conversation("conv-42"):
        in_a_new_loop(getattr(unmodified_app, app), llm)
    assert_support_cases(oracle.assert_replays(captures, llm.exchanges))


def stream_langgraph(provider, llm, first_call):
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model
    from langchain_core.tools import StructuredTool, ToolException

    def track_parcel(order_id: str) -> str:
        """Ask the carrier where a parcel is."""
        raise ToolException("The carrier does not answer.")

    llm.script.extend(Canned(Reply("Let me check.", calls, 120, 9)) for calls in ((first_call,), CALLS))
    model = init_chat_model(f"{provider}:model", base_url=f"{llm}/v1" if provider == "openai" else llm)
    failing = StructuredTool.from_function(track_parcel, handle_tool_error=True)
    agent = create_agent(model, [*FUNCTIONS, failing], system_prompt=SYSTEM)
    list(agent.stream({"messages": [("user", QUESTION)]}, stream_mode="messages"))


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_streamed_langgraph_agent_that_narrates_and_has_a_failing_tool_replays_whole(
    provider, llm, captures, instrumented
):
    fails = Call("call_Vb82Lq", "track_parcel", {"order_id": "A-17"})
    stream_langgraph(provider, llm, fails)
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (rounds(case), len(case["tool_result_fixtures"])) == ([[fails[1:]], BOTH_CALLS], 2)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_arguments_that_langgraph_refuses_are_never_expected(provider, llm, captures, instrumented):
    stream_langgraph(provider, llm, Call("call_Vb82Lq", "lookup_order", {"order": "A-17"}))
    assert (gap(captures.one()), captures.cases()) == ("reply_rejected", [])


def run_openai_agents(url, build):
    from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool

    provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(base_url=f"{url}/v1"))
    support = Agent(name="support", instructions=SYSTEM, tools=list(map(function_tool, FUNCTIONS)))
    Runner.run_sync(build(support), QUESTION, run_config=RunConfig(model_provider=provider))


def test_openai_agents_forces_only_the_first_round_so_the_case_ends_there(llm, captures, instrumented):
    def forced(agent):
        agent.model_settings.tool_choice = "required"
        return agent

    in_a_new_loop(run_openai_agents, llm, forced)
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (rounds(case), case["tool_result_fixtures"]) == ([BOTH_CALLS], None)


def test_both_agents_of_a_hand_off_replay_as_they_happened(llm, captures, instrumented):
    def triage(agent):
        return agent.clone(name="triage", instructions="You route.", tools=[], handoffs=[agent])

    llm.script.extend(
        Canned(Reply("", calls, 120, 9))
        for calls in ((Call("call_Rt51Km", "transfer_to_support", {}),), CALLS)
    )
    in_a_new_loop(run_openai_agents, llm, triage)
    cases = oracle.assert_replays(captures, llm.exchanges)
    assert sorted(map(rounds, cases)) == [[BOTH_CALLS], [[("transfer_to_support", {})]]]


def test_pydantic_ais_structured_output_ends_the_case(llm, captures, instrumented):
    from pydantic_ai import Agent

    final = Call("call_Fn70Ws", "final_result", {"response": True})
    llm.script.extend(Canned(Reply("", calls, 120, 9)) for calls in (CALLS, (final,)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", f"{llm}/v1")
        agent = Agent("openai-chat:gpt-4o-mini", instructions=SYSTEM, tools=FUNCTIONS, output_type=bool)
    in_a_new_loop(capture.agent(suite="s")(agent.run_sync), QUESTION)
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (rounds(case), len(case["tool_result_fixtures"])) == ([BOTH_CALLS, [final[1:]]], 1)


def test_every_recording_of_another_emitter_replays_as_its_spans_show(captures):
    configure(dedup=False, max_captures=None)
    for name in NAMES:
        import_(*files(name))
    whole = [
        capture["capture_id"]
        for capture in captures.all()
        if not (gap(capture) or events(capture, "error")) and events(capture, "model_call")[0]["toolset_ref"]
    ]
    assert [case["id"] for case in oracle.assert_replays(captures)] == whole
    assert len(whole) > 70
