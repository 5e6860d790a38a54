"""Two calls are one run only if nothing that they show disagrees."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalshift_otel import capture, configure, record_model_call, stats
from evalshift_otel._internal import lifecycle
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.assembler import Assembler
from evalshift_otel_exporters.replay.case import decide
from fake_llm import ANSWER, CALLS, Call
from tests.support import agents, oracle
from tests.support.calls import asks, hooked, user
from tests.support.captures import events, gap, shortened
from tests.support.loops import Loop, aside, elsewhere, results, says

IDS = ("call_Xk29fLq0aZr7", "call_8uWm3Tn5bYc1", "call_Pq74dHs6eVg2")


def balance(call_id, text=""):
    return says(text, Call(call_id, "lookup_order", {"order_id": "mine"}))


def customer(client, name, **options):
    return Loop(client, "My balance?", execute=lambda **call: f"{name}'s balance", **options)


@pytest.mark.parametrize(
    ("ids", "instructions"),
    [(IDS, "ab"), (IDS, "aa"), (("call_7", "call_8"), "aa"), (("call_0", "call_0"), "ab"), (("", ""), "ab")],
)
def test_one_customers_first_round_is_never_joined_to_anothers_second(
    ids, instructions, client, llm, captures
):
    llm.script.extend([balance(ids[0]), balance(ids[1])])
    customer(client, "Ada", system=instructions[0]).step()
    with elsewhere():
        other = customer(client, "Bob", system=instructions[1]).step()
    other.step()
    lifecycle.finish()
    assert (shortened(captures.one()), stats()["lost"]) == ("unanswered_request", {"first_round_missing": 1})
    assert b"Bob" not in captures.every_byte()


@pytest.mark.parametrize("ids", [IDS, ("call_0",) * 3])
def test_equal_prompts_at_once_are_each_joined_by_their_ids_or_their_words(ids, client, llm, captures):
    configure(dedup=False)
    names = ("Ada", "Bob", "Cy")
    llm.script.extend(
        balance(call_id, f"Checking, {name}.") for call_id, name in zip(ids, names, strict=True)
    )
    for loop in reversed([customer(client, name).step() for name in names]):
        loop.step()
    assert [(gap(w), events(w)[0]["output"], results(w)) for w in captures.all()] == [
        (None, f"Checking, {name}.", [f"{name}'s balance"]) for name in reversed(names)
    ]


def test_an_abandoned_loop_does_not_spoil_later_ones(client, llm, captures):
    configure(dedup=False)
    for number in range(5):
        llm.script.append(balance(f"call_{number + 10}", f"Attempt {number}"))
        loop = customer(client, number).step()
        if number:
            loop.step()
    early_copy, *whole = [(gap(w), results(w)) for w in captures.all()]
    assert (early_copy, whole) == ((None, []), [(None, [f"{n}'s balance"]) for n in range(1, 5)])


def test_a_distinctive_id_joins_rounds_whose_instructions_differ(client, llm, captures):
    llm.script.append(balance(IDS[0]))
    loop = customer(client, "Ada", system="It is morning.").step()
    loop.step(messages=[{"role": "system", "content": "It is noon."}, *loop.request["messages"][1:]])
    assert (shortened(captures.one()), stats()["lost"]) == ("prompt_changed", {})


@pytest.mark.parametrize("first_id", [IDS[0], "call_0"])
def test_a_round_that_the_framework_adds_ends_the_case_before_it(first_id, client, llm, captures):
    llm.script.extend([says("", CALLS[1]), balance(first_id)])
    loop = Loop(client).step().step()
    added = {"id": "own", "type": "function", "function": {"name": "load_memory", "arguments": "{}"}}
    loop.request["messages"] += [
        {"role": "assistant", "tool_calls": [added]},
        {"role": "tool", "tool_call_id": "own", "content": "nothing"},
    ]
    loop.step()
    written = captures.one()
    assert (len(events(written, "model_call")), shortened(written), stats()["lost"]) == (
        2,
        "prompt_changed",
        {},
    )
    oracle.assert_replays(captures, llm.exchanges)


def test_results_for_a_conversation_that_the_provider_holds_are_lost_for_that_reason(client, captures):
    result = {"type": "function_call_output", "call_id": "c1", "output": "x"}
    client.responses.create(model="m", conversation="conv_1", input=[result])
    assert stats()["lost"] == {"history_lost": 1}


@pytest.mark.parametrize("model", ["small", "large"])
def test_a_hooked_call_and_one_by_hand_that_ask_for_different_tools_are_two(model, client, llm, captures):
    with capture.agent_session(suite="s"):
        llm.script.append(says("", Call("r", "route", {"to": "orders"})))
        aside(client, "Route this", tools=agents.CHAT_TOOLS[:1], tool_choice="required")
        record_model_call(
            model_id=model,
            input=[user("Where is A-17?")],
            output="",
            tools=agents.CHAT_TOOLS,
            requested_tool_calls=[{"name": "lookup_order", "arguments": {"order_id": "A-17"}}],
        )
    asked = {w["suite"]: events(w)[0]["requested_tool_calls"][0]["name"] for w in captures.all()}
    assert asked == {"s": "lookup_order", "s_side": "route"}


def assembled(calls):
    assembler = Assembler()
    runs = [run for call in calls for run in assembler.accept([call], Settings(store_early=False), 0)]
    return [run for run in runs + assembler.accept([], Settings(), math.inf) if not run.lost]


@pytest.mark.parametrize("in_history", [(None, None), ("fc_1", "fc_2")])
@pytest.mark.parametrize("order", [1, -1])
def test_history_calls_without_the_ids_of_their_results_are_paired_by_the_reply(in_history, order):
    cities = {"call_a": "Bern", "call_b": "Oslo"}
    first = hooked([user("Rain?")], requests=[(i, "get_weather", {"city": c}) for i, c in cities.items()])
    history = [
        user("Rain?"),
        asks(*[(i, "get_weather", {"city": c}) for i, c in zip(in_history, cities.values(), strict=True)]),
        *[{"role": "tool", "tool_call_id": i, "content": c} for i, c in cities.items()][::order],
    ]
    later = [*history, {"role": "assistant", "content": ANSWER}, user("Thanks")]
    loop, next_turn = assembled([first, hooked(history, ANSWER), hooked(later, "Welcome")])
    assert [(tool.arguments["city"], tool.result) for tool in loop.rounds[0].tools] == [
        ("Bern",) * 2,
        ("Oslo",) * 2,
    ]
    assert (len(loop.rounds), decide(loop).shortened) == (2, None)
    assert {call["id"] for call in next_turn.first.input[1]["tool_calls"]} == set(cities)


ID_STYLES = {
    "random": lambda rng, user, round_: f"call_{rng.getrandbits(96):x}",
    "counted": lambda rng, user, round_: f"call_{user}{round_}",
    "repeated": lambda rng, user, round_: "call_0",
    "none": lambda rng, user, round_: None,
}


def rounds_of(number, rng, style, own_instructions, speaks):
    """One user's calls. All ask the same and get the same requests, but each has results of their own."""
    messages = [
        {"role": "system", "content": f"user {number}" if own_instructions else "any"},
        user("Balance?"),
    ]
    for round_ in range(rng.randint(1, 3)):
        request = (ID_STYLES[style](rng, number, round_), "get_weather", {"city": str(round_)})
        text = f"user {number}" if speaks else ""
        yield list(messages), text, [request]
        result = {"role": "tool", "tool_call_id": request[0], "content": f"user {number}"}
        messages += [{**asks(request), "content": text}, result]
    yield messages, f"user {number}", []


@given(
    seed=st.integers(),
    processes=st.integers(1, 3),
    style=st.sampled_from(sorted(ID_STYLES)),
    own_instructions=st.booleans(),
    speaks=st.booleans(),
)
def test_users_with_one_question_never_share_a_case(seed, processes, style, own_instructions, speaks):
    rng = random.Random(seed)
    pending = [list(rounds_of(n, rng, style, own_instructions, speaks)) for n in range(1, 9)]
    lengths, seen = sorted(map(len, pending)), [[] for _ in range(processes)]
    while pending := [rounds for rounds in pending if rounds]:
        rng.choice(seen).append(hooked(*rng.choice(pending).pop(0)))

    cases = [run for calls in seen for run in assembled(calls) if not run.flaws]
    for run in cases:
        held = [(r.call.input, r.call.output, [tool.result for tool in r.tools]) for r in run.rounds]
        assert sum(f"user {number}" in repr(held) for number in range(1, 9)) <= 1
    if processes == 1:
        assert sorted(len(run.rounds) for run in cases if not decide(run).shortened) == lengths
