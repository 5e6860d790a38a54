"""How an unmodified application's calls become runs."""

import asyncio
import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from evalshift_otel import capture, configure, flush_captures, record_model_call, stats
from evalshift_otel._internal import lifecycle, limits
from fake_llm import ANSWER, CALLS, QUESTION, THANKS, Call, Canned
from tests.support import agents
from tests.support.captures import assert_support_captures, events, gap, kinds, rounds
from tests.support.hosts import Host
from tests.support.loops import Loop, aside, results, says


def test_a_loop_is_written_at_its_answer_and_a_flush_does_not_end_it(client, captures):
    loop = Loop(client).step()
    assert flush_captures()
    assert (len(events(captures.one(), "model_call")), stats()["written"]) == (1, 0)  # Its early copy.
    loop.step()
    assert len(events(captures.one())) == 6


@pytest.mark.parametrize(("text", "choice"), [("", "auto"), ("Let me check.", "auto"), ("Here:", "required")])
def test_a_loop_that_falls_silent_is_a_case_with_no_answer(text, choice, client, llm, captures, monkeypatch):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.2)
    llm.script.append(says(text, *CALLS))
    Loop(client).step(tool_choice=choice)
    deadline = time.monotonic() + 30
    while not stats()["written"] and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (kinds(captures.one()), events(captures.one())[-1]["text"]) == (["model_call", "final_output"], "")


def test_an_earlier_rounds_words_never_become_the_answer(client, llm, captures):
    llm.script.extend([says("Let me check.", *CALLS), says("", CALLS[0])])
    Loop(client).step().step()
    lifecycle.finish()
    assert events(captures.one(), "final_output")[0]["text"] == ""


def test_a_later_round_whose_first_was_never_seen_is_never_written(client, llm, captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_CAPTURE", "0")
    loop = Loop(client).step()
    monkeypatch.setenv("EVALSHIFT_CAPTURE", "1")
    llm.script.append(says("", CALLS[0]))
    loop.step().step()
    assert (captures.all(), stats()["lost"]) == ([], {"first_round_missing": 1})


def test_two_users_who_say_yes_at_once_get_their_own_cases(client, captures):
    loops = {}
    for user in ("ada", "bob"):
        with capture.conversation(user):
            loops[user] = Loop(client, "yes", execute=lambda user=user, **call: user).step()
    for user in ("bob", "ada"):
        with capture.conversation(user):
            loops[user].step()
        flush_captures()
    assert [(w["conversation_id"], results(w)) for w in captures.all()] == [
        ("bob", ["bob"] * 2),
        ("ada", ["ada"] * 2),
    ]


def test_loops_that_differ_only_in_their_instructions_are_told_apart(client, captures):
    loops = [Loop(client, "yes", system=user, execute=lambda user=user, **call: user).step() for user in "ab"]
    for loop in reversed(loops):
        loop.step()
    assert [(events(w)[0]["input"][0]["content"], results(w)) for w in captures.all()] == [
        ("b", ["b", "b"]),
        ("a", ["a", "a"]),
    ]


def test_loops_that_cannot_be_told_apart_are_incomplete(client, captures):
    configure(dedup=False)
    for loop in [Loop(client, "yes").step(temperature=heat) for heat in (0, 1)]:
        loop.step()
    assert [gap(written) for written in captures.all()] == ["ambiguous_loop"] * 2


def test_the_same_trace_settles_a_doubt(client, captures):
    configure(dedup=False)
    tracer = Host().tracer
    Loop(client, "yes").step(temperature=0)
    with tracer.start_as_current_span("request"):
        Loop(client, "yes").step(temperature=1).step()
    found = [(gap(w), events(w)[0]["metadata"]["generation_config"]) for w in captures.all()]
    assert found == [(None, {"temperature": 0}), (None, {"temperature": 1})]  # The first is an early copy.


def test_calls_that_share_an_id_keep_their_own_results(client, llm, captures):
    llm.script.append(says("", *[Call("call_0", "get_weather", {"city": city}) for city in ("Bern", "Oslo")]))
    Loop(client).step().step()
    assert results(captures.one()) == ['"rain in Bern"', '"rain in Oslo"']
    assert len({event["call_id"] for event in events(captures.one(), "tool_result")}) == 2


def test_results_that_come_with_the_users_next_message_end_one_turn_and_begin_another(client, captures):
    loop = Loop(client).step()
    loop.step(messages=[*loop.request["messages"], {"role": "user", "content": THANKS}])
    first, second = captures.all()
    assert (kinds(first), kinds(second)) == (["model_call", "tool_call", "tool_call"], ["model_call"])


def test_sampling_keeps_or_drops_a_loop_whole(client, captures):
    configure(sample_rate=0.5)
    for n in range(40):
        Loop(client, str(n)).step().step()
    assert {len(events(written)) for written in captures.all()} == {6}
    assert stats()["written"] + stats()["skipped"]["sampled_out"] == 40


@pytest.mark.parametrize("question", [QUESTION, THANKS])
def test_a_classifier_and_a_title_are_side_calls(question, client, llm, captures):
    with capture.agent_session(suite="s", conversation_id="c1"):
        llm.script.append(says("", Call("c", "label", {})))
        aside(client, "Classify: " + "long " * 99, tools=agents.CHAT_TOOLS[:1], tool_choice="required")
        agents.converse(agents.chat_dialogue([question]), client.chat.completions.create)
        history = [*llm.requests[-1]["messages"], {"role": "assistant", "content": "Done."}]
        client.chat.completions.create(
            model="small", messages=[*history, {"role": "user", "content": "Title?"}]
        )
    calls = events(captures.one("s"), "model_call")
    assert calls[0]["input"][-1]["content"] == question
    assert {call["model_id"] for call in calls} == {"gpt-4o-mini"}
    assert [(path.parent.name) for path in captures.paths("s_side")] == ["s_side"] * 2


def test_without_tools_the_longest_prompt_is_the_agents(client, captures):
    with capture.agent_session(suite="s"):
        for prompt in ("Classify", "The long and real question", "Title?"):
            aside(client, prompt)
    assert events(captures.one("s"))[0]["input"][0]["content"] == "The long and real question"


def test_a_model_call_inside_a_tool_is_a_side_call(client, captures):
    summarise = capture.tool(name="lookup_order")(lambda: aside(client, "Summarise " * 99) or "summary")
    with capture.agent_session(suite="s"):
        Loop(
            client, execute=lambda name, arguments: summarise() if name == "lookup_order" else "rain"
        ).step().step()
    assert results(captures.one("s")) == ["summary", "rain"]
    assert kinds(captures.one("s_side")) == ["model_call"]


def test_two_turns_in_one_run_are_two_captures_with_their_own_tools(client, captures):
    tools = {name: capture.tool(function) for name, function in agents.FUNCTIONS.items()}

    def execute(name, arguments):
        return json.dumps(tools[name](**json.loads(arguments)))

    with capture.agent_session(suite="s"):
        agents.converse(agents.chat_dialogue(execute=execute), client.chat.completions.create)
    assert_support_captures(captures.all("s"))
    assert results(captures.all()[0])[0] == {"order_id": "A-17", "status": "shipped"}


@pytest.mark.parametrize("fails", [False, True])
def test_a_result_is_what_the_model_was_sent(fails, client, captures):
    @capture.tool
    def lookup_order():
        if fails:
            raise OSError("MARKER")
        return "MARKER"

    def execute(name, arguments):
        with contextlib.suppress(OSError):
            name == "lookup_order" and lookup_order()
        return "withheld"

    with capture.agent_session(suite="s"):
        Loop(client, execute=execute).step().step()
    assert events(captures.one(), "tool_result")[0]["error" if fails else "result"] == "withheld"
    assert b"MARKER" not in captures.every_byte()


def test_a_reply_that_the_agent_rejects_and_asks_for_again_leaves_no_event(client, llm, captures):
    with capture.agent_session(suite="s"):
        loop = Loop(client).step()
        llm.script.append(says("Rejected."))
        client.chat.completions.create(**loop.request)
        loop.step()
    assert [call["output"] for call in events(captures.one(), "model_call")] == ["", ANSWER]


def test_within_a_run_trimmed_history_shortens_the_case_and_loses_no_round(client, captures):
    with capture.agent_session(suite="s"):
        loop = Loop(client).step()
        loop.step(messages=[{"role": "user", "content": "(summary)"}, *loop.request["messages"][2:]])
    assert events(captures.one())[-1]["metadata"]["evalshift"]["shortened"]["reason"] == "prompt_changed"


@pytest.mark.parametrize("rounds_before", [0, 1])
def test_a_hand_off_is_a_capture_of_its_own(rounds_before, client, llm, captures):
    llm.script.extend([*[says("", *CALLS)] * rounds_before, says("", Call("t", "transfer_to_billing", {}))])
    with capture.conversation("c1"):
        loop = Loop(client, execute=lambda **call: "ok")
        for _ in range(rounds_before + 1):
            loop.step(
                tools=[*agents.CHAT_TOOLS, {"type": "function", "function": {"name": "transfer_to_billing"}}]
            )
        loop.step(messages=[{"role": "system", "content": "You bill."}, *loop.request["messages"][1:]])
    first, second = captures.one("default"), captures.one("billing")
    assert (second["parent_capture_id"], second["conversation_id"]) == (first["capture_id"], None)
    # Replay would give the second agent none of what the first had looked up.
    assert (gap(first), gap(second)) == (None, "no_question" if rounds_before else None)


@pytest.mark.parametrize("call_id", ["call_Xk29fLq0aZr7", "call_0"])
def test_a_banks_transfer_is_no_hand_off(call_id, client, llm, captures):
    llm.script.append(says("", Call(call_id, "transfer_to_savings", {"amount": 50})))
    tools = [{"type": "function", "function": {"name": "transfer_to_savings"}}]
    with capture.conversation("c1"):
        loop = Loop(client, system="You are a bank's assistant. Balance: $100.", execute=lambda **call: "ok")
        loop.step(tools=tools)
        system = {"role": "system", "content": "You are a bank's assistant. Balance: $50."}
        loop.step(tools=tools, messages=[system, *loop.request["messages"][1:]])
    assert (captures.one()["suite"], gap(captures.one()), stats()["lost"]) == ("default", None, {})


@pytest.mark.parametrize(("system", "tools"), [("You are the billing agent.", 1), ("Refund what is due.", 2)])
def test_a_hand_off_has_other_tools_or_mostly_other_instructions(system, tools, client, llm, captures):
    llm.script.append(says("", Call("t", "transfer_to_billing", {})))
    offered = [agents.CHAT_TOOLS[0], {"type": "function", "function": {"name": "transfer_to_billing"}}]
    loop = Loop(client, system="You are the triage agent.", execute=lambda **call: "ok").step(tools=offered)
    messages = [{"role": "system", "content": system}, *loop.request["messages"][1:]]
    llm.script.append(says("Refunded."))
    loop.step(tools=offered[:tools], messages=messages)
    assert captures.one("billing")["parent_capture_id"] == captures.one("default")["capture_id"]


def test_a_call_recorded_by_hand_too_is_one_event_with_the_hooks_fields(client, captures):
    with capture.agent_session(suite="s"):
        reply = client.chat.completions.create(model="real", messages=[{"role": "user", "content": "hi"}])
        record_model_call(model_id="guess", input="hi", output=reply.choices[0].message.content, cost_usd=2)
    [event] = events(captures.one())
    assert (event["model_id"], event["input_tokens"], event["cost_usd"]) == ("real", 180, 2)


def assert_nobody_has_anothers_events(captures):
    assert len(captures.all()) == 100
    for written in captures.all():
        for call in events(written, "model_call"):
            user = call["input"][0]["content"]
            assert {m["content"] for m in call["input"] if m["role"] in ("system", "tool")} == {user}
        assert results(written) in ([user] * 2, [])
    assert stats() == {"written": 100, "skipped": {}, "incomplete": {}, "lost": {}}


def dialogue_of(n):
    return agents.chat_dialogue(["yes", THANKS], system=f"user {n}", execute=lambda **call: f"user {n}")


def test_fifty_conversations_in_threads(client, captures):
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda n: agents.converse(dialogue_of(n), client.chat.completions.create), range(50)))
    assert_nobody_has_anothers_events(captures)


def test_fifty_conversations_in_asyncio(llm, captures):
    async def main():
        async with openai.AsyncOpenAI(base_url=f"{llm}/v1", api_key="test") as client:
            await asyncio.gather(
                *(agents.converse_async(dialogue_of(n), client.chat.completions.create) for n in range(50))
            )

    asyncio.run(main())
    assert_nobody_has_anothers_events(captures)


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("failures", [1, 2])
def test_a_round_that_gets_an_error_with_status_200_and_is_sent_again(
    failures, marked, client, llm, captures
):
    with capture.agent_session(suite="s") if marked else contextlib.nullcontext():
        loop = Loop(client).step()
        for _ in range(failures):
            llm.script.append(Canned(body={"error": {"code": 502, "message": "Provider returned error"}}))
            assert not client.chat.completions.create(**loop.request).choices
        loop.step()
    [case] = captures.cases()
    assert ([call["output"] for call in events(captures.one(), "model_call")][1:], len(rounds(case))) == (
        [ANSWER],
        1,
    )
    assert stats() == {"written": 1, "skipped": {}, "incomplete": {}, "lost": {}}


@pytest.mark.parametrize("place", ["arguments", "result"])
def test_a_password_that_a_later_round_reveals_leaves_the_early_copy_at_once(place, client, llm, captures):
    secret = {"password": "tulip-Harbour7"}
    revealing = Call("c2", "lookup_order", secret if place == "arguments" else {"order_id": "2"})
    llm.script.extend(says("", call) for call in (CALLS[0], revealing, CALLS[1]))
    answers = iter(["ok", json.dumps(secret) if place == "result" else "ok", "ok"])
    loop = Loop(client, "Let me in with tulip-Harbour7", execute=lambda **call: next(answers)).step()
    assert b"tulip-Harbour7" in captures.every_byte()
    for _ in range(1 if place == "arguments" else 2):
        loop.step()
    assert (len(captures.all()), b"tulip-Harbour7" in captures.every_byte()) == (1, False)
