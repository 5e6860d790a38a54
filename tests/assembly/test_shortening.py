"""A flaw costs a run only the rounds from there on."""

import json

import pytest

from evalshift_otel import stats
from evalshift_otel._internal import lifecycle
from evalshift_otel.model.records import Agent, ToolRun
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.assembler import Assembler
from evalshift_otel_exporters.assembly.conclusion import conclude
from evalshift_otel_exporters.assembly.run import Round, Run
from evalshift_otel_exporters.replay.case import decide
from fake_llm import CALLS, Canned
from tests.support import oracle
from tests.support.calls import asks, hooked, user
from tests.support.captures import gap, rounds, shortened
from tests.support.loops import Loop, says

HALF = {"choices": [{"index": 0, "delta": {"content": "Half"}, "finish_reason": "length"}]}
TYPO = CALLS[0]._replace(id="call_Ty29fLq0", name="lookup_ordr")
IMAGE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]


def with_an_image(loop):
    loop.request["messages"][-1]["content"] = IMAGE
    loop.step()


def with_a_built_in_tool(loop):
    loop.step(web_search_options={})


def with_a_cut_reply(loop):
    list(loop.client.chat.completions.create(**loop.request, stream=True))


def test_a_flaw_in_a_later_round_ends_the_case_before_it(client, llm, captures):
    for ending in (with_an_image, with_a_built_in_tool, with_a_cut_reply):
        llm.script.extend(says("Let me check.", call) for call in CALLS)
        llm.script.append(Canned(body=[HALF]) if ending is with_a_cut_reply else says("Done."))
        ending(Loop(client, ending.__name__).step().step())
        lifecycle.finish()
    assert list(map(shortened, captures.all())) == ["non_text", "built_in_tool", "reply_stopped"]
    for case in oracle.assert_replays(captures, llm.exchanges):
        assert (rounds(case), len(case["tool_result_fixtures"])) == ([[call[1:]] for call in CALLS], 1)
    assert (b"AAAA" in captures.every_byte(), stats()["incomplete"]) == (False, {})


def test_a_flaw_in_the_first_round_leaves_no_case(client, captures):
    Loop(client).step(web_search_options={}).step()
    assert gap(captures.one()) == "built_in_tool"


def with_a_typo(client, llm, *before):
    llm.script.extend(says("", call) for call in (*before, TYPO, CALLS[0]))
    loop = Loop(client, execute=lambda **call: "ok")
    for _ in range(len(before) + 1):
        reply = client.chat.completions.create(**loop.request).choices[0].message
        result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "No such thing."}
        loop.request["messages"] += [reply, result]
    loop.step()
    lifecycle.finish()


def test_a_call_to_a_tool_that_was_not_offered_ends_the_case_before_it(client, llm, captures):
    with_a_typo(client, llm, CALLS[1])
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (rounds(case), shortened(captures.one())) == ([[CALLS[1][1:]]], "no_such_tool")


def test_a_first_call_to_a_tool_that_was_not_offered_leaves_no_case(client, llm, captures):
    with_a_typo(client, llm)
    assert (gap(captures.one()), stats()["incomplete"]) == ("no_such_tool", {"no_such_tool": 1})


def test_a_shortened_case_does_not_keep_out_a_whole_one(client, captures):
    with_an_image(Loop(client).step())
    Loop(client).step().step()
    assert list(map(shortened, captures.all())) == ["non_text", None]


def two_rounds(given, repeated, instructions=("You help.", "You help."), **second):
    request = ("get_weather", {"city": "Bern"})
    first, later = ([{"role": "system", "content": text}, user("Rain?")] for text in instructions)
    later += [asks((repeated, *request)), {"role": "tool", "tool_call_id": repeated, "content": "rain"}]
    calls = hooked(first, requests=[(given, *request)], response_id="resp_1"), hooked(later, "Yes.", **second)
    assembler = Assembler()
    [run] = [run for call in calls for run in assembler.accept([call], Settings(store_early=False), 0)]
    return run


@pytest.mark.parametrize(
    ("given", "repeated", "joined"),
    [
        ("call_0", "resp_1:call_0", True),
        ("call_Xk29fLq0", "call_Xk29fLq0__thought__c2ln", True),
        ("call_0", "resp_2:call_0", False),
        ("call_1", "resp_1:call_10", False),
    ],
)
def test_an_id_that_a_framework_lengthened_joins_only_its_own_reply(given, repeated, joined):
    assert len(two_rounds(given, repeated).rounds) == 1 + joined


@pytest.mark.parametrize(("later", "joined"), [("User 1\n\nFiles: a.png", True), ("User 10", False)])
def test_without_ids_instructions_may_gain_lines(later, joined):
    assert len(two_rounds(None, "call_1", ("User 1", later)).rounds) == 1 + joined


def test_the_replay_check_leaves_its_run_as_it_is():
    run = two_rounds("call_0", "call_0", model="larger")
    before = repr(run)
    assert (decide(run).rounds, repr(run)) == (1, before)


def test_a_tool_with_the_id_of_one_rounds_request_is_that_rounds_whatever_the_clocks_say():
    asked = [(f"call_Xk29fLq{n}", "get_weather", {"city": city}) for n, city in enumerate(("Bern", "Oslo"))]
    history = [
        user("Rain?"),
        asks(asked[0]),
        {"role": "tool", "tool_call_id": asked[0][0], "content": "Bern"},
    ]
    calls = hooked(history[:1], requests=asked[:1]), hooked(history, requests=asked[1:])
    tools = [
        ToolRun(name=name, call_id=call_id, result=arguments["city"], start=calls[1].end + n)
        for n, (call_id, name, arguments) in enumerate(asked)
    ]
    run = conclude(Run(rounds=[Round(call) for call in calls], others=tools))
    assert ([[tool.result for tool in r.tools] for r in run.rounds], run.others) == ([["Bern"], ["Oslo"]], [])


def test_a_call_written_as_text_is_refused_though_only_the_agent_lists_the_tools():
    text = json.dumps({"name": CALLS[0].name, "arguments": CALLS[0].args})
    call = hooked([user("Where is A-17?")], text, parent_id=2**40)
    agent, call.tools = Agent(span_id=call.parent_id, tools=call.tools), None
    [run] = Assembler().accept([agent, call], Settings(), 0)
    assert decide(run).flaw.name == "tool_call_as_text"
