"""`{agent}` in the suite's name gives each agent a suite, with no code change."""

import pytest

from evalshift_otel import capture, reset_config
from evalshift_otel.model.records import Agent, Source
from evalshift_otel.model.toolsets import NO_TOOLS
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.agents import MOST_AGENTS
from evalshift_otel_exporters.assembly.assembler import Assembler
from tests.support.calls import hooked, user
from tests.support.captures import events
from tests.support.loops import Loop, aside
from tests.support.processes import python

SERVICE = """
import sys, time, openai, evalshift_otel
evalshift_otel.EvalShiftInstrumentor().instrument()
client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="test")

def ask(system, text):
    messages = [dict(role="system", content=f"{time.time()} {system}"), dict(role="user", content=text)]
    return client.chat.completions.create(model="m", messages=messages)

def route(name):
    ask(f"{name} writes. Route it.", "Hi")

def summarise(name):
    ask(f"{name} wrote. Summarise it.", "Hi")

class Critic:
    def run(self):
        messages = [dict(role="user", content=str(time.time()))]
        return client.chat.completions.create(model="m", messages=messages)

def handle(name):
    route(name)
    ask(f"Greet {name}", "Hi")
    ask(f"Answer {name}", "Hi")
    [summarise(name) for _ in range(2)]
    Critic().run()

handle("Ada")
handle("Bob")
"""


@pytest.fixture
def split(monkeypatch):
    monkeypatch.setenv("EVALSHIFT_SUITE", "shop_{agent}")
    reset_config()


def agents_by_suite(captures):
    return {w["suite"]: events(w)[0]["metadata"]["evalshift"]["agent"] for w in captures.all()}


def test_calls_without_tools_go_by_the_functions_that_made_them_in_every_process(split, llm, captures):
    for _ in range(2):
        python(SERVICE, llm)
    suites = {suite.replace("Critic_", "") for suite in agents_by_suite(captures)}  # Unknown to Python 3.10.
    names = ("route_ask", "summarise_ask", "handle_ask", "handle_ask_2", "handle_run")
    assert (suites, len(captures.all())) == ({f"shop_app_{name}" for name in names}, 24)


def test_an_agent_with_tools_goes_by_them_whatever_their_order_and_its_prompt(split, client, captures):
    loop = Loop(client, system="Ada")
    loop.request["tools"] = loop.request["tools"][::-1]
    loop.step().step()
    Loop(client, system="Bob").step().step()
    assert (list(agents_by_suite(captures)), len(captures.all())) == (["shop_get_weather_and_1_more_6158"], 2)


def test_without_the_placeholder_agents_share_a_suite_but_are_still_named(client, captures):
    Loop(client).step().step()
    assert agents_by_suite(captures) == {"default": "get_weather_and_1_more_6158"}


def test_a_suite_given_in_code_stays_and_its_side_calls_are_split(split, client, captures):
    def title():
        aside(client, "Title?")

    with capture.agent_session(suite="pay"):
        Loop(client).step().step()
        title()
    assert agents_by_suite(captures) == {
        "pay": "pay",
        "shop_test_agent_names_title_aside_side": "test_agent_names_title_aside",
    }


def suite_of(assembler, records, **settings):
    [run] = assembler.accept(records, Settings(**settings), 0)
    return run.destination.suite


@pytest.mark.parametrize(
    ("name", "origin", "suite"),
    [
        ("Billing Agent", "", "shop_Billing_Agent"),
        ("LangGraph", "POST /orders/17/chat", "shop_POST_orders_chat"),
        ("", "GET /users/ada@example.org/cart?name=Ada", "shop_GET_users_cart"),
        ("../x", "", "shop____x"),
        ("", "", "shop_default"),
    ],
)
@pytest.mark.parametrize("setting", ["suite", "forced_suite"])
def test_an_agent_span_names_it_unless_that_is_a_frameworks_stock_name(name, origin, suite, setting):
    agent = Agent(name=name, origin=origin, span_id=-5, source=Source.THIRD_PARTY)
    call = hooked([user("Hi")], "Hello", tools=NO_TOOLS, parent_id=agent.span_id)
    assert suite_of(Assembler(), [agent, call], **{setting: "shop_{agent}"}) == suite


def test_the_number_of_suites_is_bounded():
    assembler = Assembler()
    calls = [hooked([user("Hi")], "Hello", tools=NO_TOOLS, origin=f"job{n % 100}") for n in range(101)]
    suites = [suite_of(assembler, [call], suite="{Agent}") for call in calls]
    assert (len(set(suites)), suites[-2:]) == (MOST_AGENTS + 1, ["other", "job0"])
