"""A case is kept, shortened or refused by whether replay sends what the application sent."""

import copy
import json
import random

import openai
import pytest

from evalshift_otel import capture, record_model_call, stats
from evalshift_otel._internal import lifecycle
from fake_llm import ANSWER, THANKS, Call, Canned, Reply
from tests.support import agents, oracle
from tests.support.captures import events, gap, kinds, rounds, shortened

ORDER = Call("call_Hq3xT8", "lookup_order", {"order_id": "A-17"})
WEATHER = Call("call_Zp9wK2", "get_weather", {"city": "Bern"})
LOOP = [("", ORDER), ("", WEATHER), (ANSWER,)]
PROMPT = [{"role": "system", "content": "You help."}, {"role": "user", "content": "Where is A-17?"}]
ONE_TOOL = agents.CHAT_TOOLS[:1]
TOOLS = {name: capture.tool(function) for name, function in agents.FUNCTIONS.items()}


def unchanged(request):
    return None


def setting(**settings):
    return lambda request: request.update(settings)


def adding(role, text="Be brief."):
    return lambda request: request["messages"].append({"role": role, "content": text})


def editing(position, **fields):
    return lambda request: request["messages"][position].update(fields)


def trimming(request):
    del request["messages"][2:4]


def correcting_arguments(request):
    request["messages"][-2]["tool_calls"][0]["function"]["arguments"] = '{"city": "Basel"}'


@pytest.fixture(params=["hooked", "by hand"])
def agent(request, llm):
    """Runs a loop against scripted replies. `change` edits the request of round `at`, or of the last."""
    by_hand = request.param == "by hand"
    if not by_hand:
        request.getfixturevalue("instrumented")
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")

    def send(request):
        message = client.chat.completions.create(**request).choices[0].message
        if by_hand:
            record_model_call(
                model_id=request["model"],
                input=request["messages"],
                tools=request["tools"],
                generation_config=request,
                output=message.content,
                requested_tool_calls=message.tool_calls or [],
            )
        return message

    def run(replies=LOOP, change=unchanged, *, at=None, messages=PROMPT, runs_last_tools=True, **settings):
        request = {"model": "m", "messages": copy.deepcopy(messages), "tools": agents.CHAT_TOOLS, **settings}
        with capture.agent_session(suite="s"):
            for number, (text, *calls) in enumerate(replies, 1):
                llm.script.append(Canned(Reply(text, tuple(calls), 20, 5)))
                if number == (at or len(replies)):
                    change(request)
                request["messages"].append(send(request).model_dump(exclude_none=True))
                for call in calls if runs_last_tools or number < len(replies) else ():
                    result = json.dumps(TOOLS[call.name](**call.args))
                    request["messages"].append({"role": "tool", "tool_call_id": call.id, "content": result})
        lifecycle.finish()

    return run


def assert_ends_on_request(captures, llm, *calls):
    [case] = oracle.assert_replays(captures, llm.exchanges, suite="s")
    assert rounds(case) == [[call[1:]] for call in calls]
    assert len(case["tool_result_fixtures"] or ()) == len(calls) - 1


@pytest.mark.parametrize(
    "change", [unchanged, setting(tool_choice="auto", parallel_tool_calls=True, max_tokens=50)]
)
def test_a_loop_that_replay_reproduces_is_kept_whole(change, agent, captures, llm):
    agent(change=change)
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (len(case["tool_result_fixtures"]), case["expected"]) == (2, {"final_output": ANSWER})


CHANGES = [
    (setting(tools=ONE_TOOL), "tools_changed"),
    (setting(tools=[]), "tools_changed"),
    (setting(tool_choice={"type": "allowed_tools", "mode": "auto", "tools": ONE_TOOL}), "tools_changed"),
    (setting(tool_choice="none"), "settings_changed"),
    (setting(temperature=1.5), "settings_changed"),
    (setting(response_format={"type": "json_object"}), "settings_changed"),
    (setting(model="larger"), "settings_changed"),
    (adding("system"), "prompt_changed"),
    (adding("developer"), "prompt_changed"),
    (editing(0, content="You sell."), "prompt_changed"),
    (editing(3, content="It was lost, found and sent again. " * 9), "prompt_changed"),
    (trimming, "prompt_changed"),
    (correcting_arguments, "prompt_changed"),
]


def test_a_case_ends_before_the_first_round_that_replay_would_send_otherwise(agent, captures, llm):
    for number, (change, _) in enumerate(CHANGES):
        agent(change=change, messages=[PROMPT[0], {"role": "user", "content": f"Question {number}"}])
    assert [shortened(capture) for capture in captures.all()] == [reason for _, reason in CHANGES]
    for case in oracle.assert_replays(captures, llm.exchanges):
        assert rounds(case) == [[ORDER[1:]], [WEATHER[1:]]]
        assert (len(case["tool_result_fixtures"]), case["expected"]) == (1, {"final_output": ""})
    assert stats()["incomplete"] == {}


def test_whatever_changes_in_whichever_round_the_case_replays_as_it_happened(agent, captures, llm):
    draw = random.Random(7)
    changes = [
        unchanged,
        adding("user"),
        adding("assistant"),
        editing(-1, content="{}"),
        editing(1, content="Hi"),
    ]
    changes += [change for change, _ in CHANGES]
    for run in range(20):
        replies = []
        for number in range(draw.randint(2, 4)):
            cities = draw.sample(["Bern", "Oslo", "Rome"], draw.randint(1, 2))
            calls = [Call(f"call_Kx{run}r{number}{city}", "get_weather", {"city": city}) for city in cities]
            replies.append((draw.choice(["", "One moment.", "Then Oslo."]), *calls))
        change = draw.choice([c for c in changes if c is not correcting_arguments])
        messages = [PROMPT[0], {"role": "user", "content": f"Question {run}"}]
        agent([*replies, (ANSWER,)], change, at=draw.randint(2, len(replies) + 1), messages=messages)
    cases = oracle.assert_replays(captures, llm.exchanges)
    assert len(cases) >= 20
    assert {len(rounds(case)) for case in cases} >= {1, 2, 3}


def test_a_forced_first_round_is_a_case_of_its_own_that_a_wrong_tool_fails(agent, captures, llm):
    agent([("", ORDER), (ANSWER,)], setting(tool_choice="auto"), tool_choice="required")
    assert_ends_on_request(captures, llm, ORDER)
    assert oracle.verdict(captures, llm.exchanges, lambda reply: reply._replace(calls=(WEATHER,))) == "fail"


@pytest.mark.parametrize("agent", ["hooked"], indirect=True)
def test_a_forced_loop_is_not_asked_for_a_round_after_its_last(agent, captures, llm):
    agent(LOOP[:2], tool_choice="required")
    assert_ends_on_request(captures, llm, ORDER, WEATHER)
    assert shortened(captures.one()) is None


@pytest.mark.parametrize("agent", ["hooked"], indirect=True)
def test_a_request_that_is_approved_elsewhere_is_a_case_of_that_round(agent, captures, llm):
    agent([("Let me refund that.", ORDER)], runs_last_tools=False)
    assert_ends_on_request(captures, llm, ORDER)
    assert (shortened(captures.one()), events(captures.one())[-1]["text"]) == ("unanswered_request", "")


@pytest.mark.parametrize("words", ["Let me look up A-17.", "I pick BERN at random."])
def test_words_beside_a_call_do_not_end_the_case(words, agent, captures, llm):
    agent([(words, ORDER), *LOOP[1:]])
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (len(rounds(case)), shortened(captures.one())) == (2, None)


@pytest.mark.parametrize("role", ["system", "developer"])
@pytest.mark.parametrize("position", [3, 4])
def test_instructions_in_the_middle_of_a_prompt_reach_replay_in_their_place(
    role, position, agent, captures, llm
):
    messages = [*PROMPT, {"role": "assistant", "content": "Who asks?"}, {"role": "user", "content": "Ada."}]
    messages.insert(position, {"role": role, "content": "Ada is verified."})
    agent(messages=messages)
    [case] = oracle.assert_replays(captures, llm.exchanges)
    sent = [*(message["content"] for message in case["history"]), case["inputs"]["input"]]
    assert "<system>\nAda is verified.\n</system>" in sent[3]
    assert (sent[-1][:4], len(rounds(case))) == ("Ada.", 2)


@pytest.mark.parametrize("ids", [["call_0", "call_0"], ["a" * 41, "b"], ["srvtoolu_1", "b"]])
def test_call_ids_in_the_history_become_ones_that_every_provider_takes(ids, llm, captures, instrumented):
    messages = list(PROMPT)
    for call_id, call in zip(ids, (ORDER, WEATHER), strict=True):
        asked = {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
        messages.append({"role": "assistant", "tool_calls": [asked]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": f"From {call.name}."})
    messages.append({"role": "user", "content": THANKS})
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")
    client.chat.completions.create(model="m", messages=messages, tools=agents.CHAT_TOOLS)
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert [m["tool_call_id"] for m in case["history"] if m["role"] == "tool"] == ["call_1", "call_2"]


def test_a_prompt_that_ends_with_the_start_of_the_answer_is_refused(agent, captures):
    agent([(ANSWER,)], messages=[*PROMPT, {"role": "assistant", "content": "In short,"}])
    assert (gap(captures.one()), captures.cases()) == ("no_question", [])


def test_a_result_that_the_application_rewords_is_replayed_as_it_was_sent(agent, captures, llm):
    agent(change=editing(-1, content="No forecast today."))
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert case["tool_result_fixtures"][1][0]["result"] == "No forecast today."


def test_calls_that_share_an_id_are_replayed_with_their_own_results(agent, captures, llm):
    agent([("", ORDER._replace(id="call_0"), WEATHER._replace(id="call_0")), (ANSWER,)])
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert case["tool_result_fixtures"][0][1]["result"] == "rain in Bern"


@pytest.mark.parametrize(("arguments", "reason"), [({}, None), ({"task": "Refund half."}, "no_question")])
def test_an_agent_that_was_briefed_in_the_hand_off_gives_no_case(
    arguments, reason, llm, captures, instrumented
):
    llm.script.append(Canned(Reply("", (Call(ORDER.id, "transfer_to_billing", arguments),), 20, 5)))
    create = openai.OpenAI(base_url=f"{llm}/v1", api_key="test").chat.completions.create
    hand_off = create(model="m", messages=PROMPT, tools=ONE_TOOL).choices[0].message
    done = {"role": "tool", "tool_call_id": ORDER.id, "content": "ok"}
    create(model="m", messages=[{"role": "system", "content": "You bill."}, PROMPT[1], hand_off, done])
    assert gap(captures.one("billing")) == reason


def test_a_tool_whose_result_ends_the_run_is_the_cases_last_round(llm, captures, instrumented):
    llm.script.append(Canned(Reply("", (ORDER,), 20, 5)))
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")
    with capture.agent_session(suite="s"):
        client.chat.completions.create(model="m", messages=PROMPT, tools=agents.CHAT_TOOLS)
        TOOLS["lookup_order"]("A-17")
    assert kinds(captures.one()) == ["model_call", "tool_call"]
    assert [event["type"] for event in captures.one()["later_events"]] == ["tool_result"]
    assert_ends_on_request(captures, llm, ORDER)


def by_hand(prompt, output="", calls=()):
    requested = [{"name": call.name, "arguments": call.args, "call_id": call.id} for call in calls]
    record_model_call(model_id="m", input=prompt, output=output, requested_tool_calls=requested)
    for call in calls:
        TOOLS[call.name](**call.args)


USE = {"type": "tool_use", "id": ORDER.id, "name": ORDER.name, "input": ORDER.args}
RESULT = {"type": "tool_result", "tool_use_id": ORDER.id, "content": "shipped"}
ITEMS = [
    {"type": "function_call", "call_id": ORDER.id, "name": ORDER.name, "arguments": ORDER.text},
    {"type": "function_call_output", "call_id": ORDER.id, "output": "shipped"},
]
BRIEF = {"type": "text", "text": "Be brief."}


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (None, None),
        (PROMPT, None),
        ("The order has shipped.", None),
        ([*PROMPT, {"role": "user", "content": "Observation: shipped"}], None),
        ([*PROMPT, *ITEMS], None),
        ([*PROMPT, *ITEMS, {"role": "developer", "content": "Be brief."}], "prompt_changed"),
        ([*PROMPT, {"role": "assistant", "content": [USE]}, {"role": "user", "content": [RESULT]}], None),
        (
            [*PROMPT, {"role": "assistant", "content": [USE]}, {"role": "user", "content": [RESULT, BRIEF]}],
            "prompt_changed",
        ),
    ],
)
def test_by_hand_only_a_difference_that_the_prompts_show_counts(second, reason, captures):
    with capture.agent_session(suite="s", tools=agents.CHAT_TOOLS):
        by_hand(PROMPT, calls=[ORDER])
        by_hand(second, ANSWER)
    assert shortened(captures.one()) == reason
    assert captures.cases()[0]["expected"] == {"final_output": "" if reason else ANSWER}


def test_by_hand_a_prompt_may_already_hold_its_own_reply(captures):
    messages = list(PROMPT)
    with capture.agent_session(suite="s", tools=agents.CHAT_TOOLS):
        for call in (ORDER, WEATHER):
            asked = {"id": call.id, "name": call.name, "arguments": call.args}
            messages.append({"role": "assistant", "tool_calls": [asked]})
            by_hand(messages, calls=[call])
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "done"})
        by_hand([*messages, {"role": "assistant", "content": ANSWER}], ANSWER)
    [case] = captures.cases()
    assert (len(case["tool_result_fixtures"]), case["expected"]) == (2, {"final_output": ANSWER})


def test_by_hand_the_answer_to_a_second_prompt_is_not_expected_of_the_first(captures):
    with capture.agent_session(suite="s", tools=[]):
        by_hand("Classify: where is A-17?", "order_status")
        by_hand("Answer: where is A-17?", ANSWER)
    [case] = oracle.assert_replays(captures)
    assert (case["expected"], shortened(captures.one())) == (
        {"final_output": "order_status"},
        "several_prompts",
    )


def test_by_hand_the_tools_of_a_second_prompt_are_not_expected_of_the_first(captures):
    with capture.agent_session(suite="s", tools=agents.CHAT_TOOLS):
        by_hand("Classify: where is A-17?", "order_status")
        by_hand(PROMPT, calls=[ORDER])
    assert (gap(captures.one()), captures.cases()) == ("several_prompts", [])


def test_by_hand_a_prompt_with_results_of_tools_that_were_not_recorded_is_refused(captures):
    with capture.agent_session(suite="s", tools=agents.CHAT_TOOLS):
        by_hand([*PROMPT, *ITEMS], ANSWER)
    assert (gap(captures.one()), captures.cases()) == ("no_question", [])
