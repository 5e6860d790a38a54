"""A run recorded by hand expects only what it shows the model to have done."""

from dataclasses import dataclass, field

import pytest

from evalshift_otel import capture, record_model_call
from fake_llm import ANSWER, CALLS
from tests.support import agents
from tests.support.calls import asks, user
from tests.support.captures import events, gap, rounds, shortened

ORDER, WEATHER = CALLS
lookup_order, get_weather = (capture.tool(agents.FUNCTIONS[call.name]) for call in CALLS)
audit = capture.tool(name="audit")(lambda: "logged")
PROMPT = [user("Where is A-17?")]


def session():
    return capture.agent_session(suite="s", tools=agents.CHAT_TOOLS)


def said(prompt, output="", **more):
    record_model_call(model_id="m", input=prompt, output=output, **more)


@pytest.mark.parametrize("requested", [None, [{"name": ORDER.name, "arguments": ORDER.args}]])
def test_a_run_that_ends_on_a_tool_expects_that_tool_and_keeps_its_result(requested, captures):
    with session():
        said(PROMPT, "Let me check.", requested_tool_calls=requested)
        lookup_order(**ORDER.args)
    [case] = captures.cases()
    assert (rounds(case), len(case["tool_result_fixtures"])) == ([[ORDER[1:]]], 1)


@pytest.mark.parametrize("own", ["not offered", "inside a tool", "in the question", "not in the next prompt"])
def test_a_tool_that_the_application_ran_itself_is_not_expected(own, captures):
    @capture.tool(name="lookup_order")
    def look_up(order_id):
        return get_weather("Oslo") if own == "inside a tool" else "shipped"

    with session():
        prompt = [user(f"{get_weather('Oslo')}. Where is A-17?")] if own == "in the question" else PROMPT
        said(prompt)
        result = look_up(**ORDER.args)
        if own == "not offered":
            audit()
        elif own == "not in the next prompt":
            get_weather("Oslo")
            prompt = [*prompt, asks(ORDER), {"role": "tool", "tool_call_id": ORDER.id, "content": result}]
        said(prompt, ANSWER)
    [case] = captures.cases()
    assert (rounds(case), case["expected"]) == ([[ORDER[1:]]], {"final_output": ANSWER})
    assert case["tool_result_fixtures"][0][0]["result"] == result


def test_one_call_recorded_after_its_loop_expects_the_tools_before_it(captures):
    with session():
        lookup_order(**ORDER.args)
        audit()
        said(PROMPT, ANSWER)
    assert rounds(captures.cases()[0]) == [[ORDER[1:]]]


@pytest.mark.parametrize("result", ["ok", "", 7, {"items": 1}])
def test_a_result_that_is_only_part_of_a_word_of_the_question_does_not_hide_its_tool(result, captures):
    with session():
        capture.tool(name=ORDER.name)(lambda order_id: result)(**ORDER.args)
        said([user("Look for A-17.")], ANSWER)
    assert rounds(captures.cases()[0]) == [[ORDER[1:]]]


def test_a_one_word_result_that_the_user_may_have_said_by_chance_gives_no_case(captures):
    with session():
        capture.tool(name=ORDER.name)(lambda order_id: "shipped")(**ORDER.args)
        said([user("Has A-17 shipped yet?")], ANSWER)
    assert (captures.cases(), gap(captures.one())) == ([], "requests_unknown")


@pytest.mark.parametrize("ids", [(None, None), ("call_a", "call_b")])
def test_reworded_results_are_replayed_as_sent_though_the_requests_have_no_ids(ids, captures):
    told = [
        (call_id, "get_weather", {"city": city}) for call_id, city in zip(ids, ("Bern", "Oslo"), strict=True)
    ]
    sent = [{"role": "tool", "tool_call_id": i, "content": f"{args['city']}: wet"} for i, _, args in told]
    with session():
        said(PROMPT, requested_tool_calls=[{"name": name, "arguments": args} for _, name, args in told])
        get_weather("Oslo"), get_weather("Bern")
        said([*PROMPT, asks(*told), *sent], ANSWER, requested_tool_calls=[])
    [fixtures] = captures.cases()[0]["tool_result_fixtures"]
    assert [fixture["result"] for fixture in fixtures] == ["Bern: wet", "Oslo: wet"]


def test_a_tool_that_the_model_may_know_by_another_name_gives_no_case(captures):
    with session():
        said(PROMPT)
        audit()
        said(PROMPT, ANSWER)
    assert (gap(captures.one()), captures.cases()) == ("tools_unknown", [])


def test_an_answer_in_words_is_not_expected_of_a_forced_round(captures):
    forced = {"generation_config": {"tool_choice": "required"}}
    with session():
        said(PROMPT, requested_tool_calls=[{"name": ORDER.name, "arguments": ORDER.args}], **forced)
        lookup_order(**ORDER.args)
        said(PROMPT, ANSWER, requested_tool_calls=[], **forced)
    [case] = captures.cases()
    assert (rounds(case), case["tool_result_fixtures"]) == ([[ORDER[1:]]], None)


def test_results_that_nothing_ties_to_their_calls_stay_as_they_were_recorded(captures):
    cities = ("Bern", "Oslo")
    with session():
        said(PROMPT, requested_tool_calls=[{"name": "get_weather", "arguments": {"city": c}} for c in cities])
        sent = [{"role": "tool", "content": f"Note: {get_weather(city)}"} for city in reversed(cities)]
        said([*PROMPT, *sent], ANSWER, requested_tool_calls=[])
    [fixtures] = captures.cases()[0]["tool_result_fixtures"]
    assert [fixture["result"] for fixture in fixtures] == ["rain in Bern", "rain in Oslo"]


def test_calls_that_are_recorded_after_their_tools_are_one_prompt(captures):
    with session():
        result = {"role": "tool", "tool_call_id": WEATHER.id, "content": get_weather(**WEATHER.args)}
        said([*PROMPT, asks(WEATHER), result])
        said([*PROMPT, asks(WEATHER), result, {"role": "assistant", "content": ANSWER}], ANSWER)
    [case] = captures.cases()
    assert (rounds(case), case["expected"]) == ([[WEATHER[1:]]], {"final_output": ANSWER})


def test_hundreds_of_tools_that_ran_in_reverse_order_answer_their_own_requests(captures):
    asked = [{"name": "get_weather", "arguments": {"city": str(n)}, "call_id": f"c{n}"} for n in range(300)]
    with session():
        said(PROMPT, requested_tool_calls=asked)
        for request in reversed(asked):
            get_weather(**request["arguments"])
    assert all(e["call_id"] == f"c{e['arguments']['city']}" for e in events(captures.one(), "tool_call"))


@pytest.mark.parametrize("rounds_before", [0, 1])
@pytest.mark.parametrize("reply", ["JSON", "forced call"])
def test_a_reply_that_the_next_prompt_rejects_is_not_expected(reply, rounds_before, captures):
    words = "Validation Error found:\ncity\nRecall the function correctly, fix the errors"
    prompt, forced = PROMPT, {"tool_choice": "required"} if reply == "forced call" else None
    with session():
        if rounds_before:
            said(prompt, generation_config=forced)
            result = {"role": "tool", "tool_call_id": ORDER.id, "content": lookup_order(**ORDER.args)}
            prompt = [*prompt, asks(ORDER), result]
        if forced:
            said(prompt, generation_config=forced)
            retry = [asks(WEATHER), {"role": "tool", "tool_call_id": WEATHER.id, "content": words}]
        else:
            said(prompt, "{}")
            retry = [{"role": "assistant", "content": "{}"}, user(words)]
        said([*prompt, *retry], ANSWER, generation_config=forced)
    assert (gap(captures.one()) or shortened(captures.one())) == "reply_rejected"
    assert list(map(rounds, captures.cases())) == [[[ORDER[1:]]]] * rounds_before


def test_a_request_that_only_the_next_prompt_shows_is_expected(captures):
    with session():
        said(PROMPT, "Let me check.")
        said([*PROMPT, asks(ORDER), {"role": "tool", "tool_call_id": ORDER.id, "content": "shipped"}], ANSWER)
    [case] = captures.cases()
    assert (rounds(case), case["expected_no_tools"]) == ([[ORDER[1:]]], False)


def test_a_result_whose_request_nothing_shows_gives_no_case(captures):
    with session():
        said(PROMPT)
        said([*PROMPT, {"role": "tool", "content": "shipped"}], ANSWER)
    assert (gap(captures.one()), captures.cases()) == ("requests_unknown", [])


def test_the_history_of_another_prompt_is_not_taken_for_requests(captures):
    history = [*PROMPT, asks(ORDER), {"role": "tool", "tool_call_id": ORDER.id, "content": "shipped"}]
    with session():
        said([user("Is 'Thanks' rude?")], "No.")
        said([*history, user("Thanks")], "Welcome.")
    [case] = captures.cases()
    assert (rounds(case), case["expected"]) == ([], {"final_output": "No."})


LATE = [{"role": "developer", "content": "Be brief."}, user("Well?")]


@pytest.mark.parametrize("result", [None, "shipped"])
def test_only_the_late_instructions_of_a_prompt_are_rewritten(result, captures):
    start = [{"role": "system", "content": "You help."}, {"role": "developer", "content": "Be kind."}]
    start += [{**PROMPT[0], "name": "ann", "sent": 5}, asks(ORDER), {"role": "tool", "content": result}]
    with session():
        said([*start, *LATE, {"role": "system", "content": "No lists."}], ANSWER)
    [call] = events(captures.one(), "model_call")
    quoted = [user("<system>\nBe brief.\n</system>"), user("Well?\n\n<system>\nNo lists.\n</system>")]
    assert (call["input"], gap(captures.one())) == ([*start, *quoted], None)


def test_a_redactor_that_goes_by_keys_finds_them_where_late_instructions_are_quoted(captures):
    def redact(value):
        if isinstance(value, dict):
            return {key: "?" if key == "diagnosis" else redact(item) for key, item in value.items()}
        return list(map(redact, value)) if isinstance(value, list) else value

    with capture.agent_session(suite="s", tools=agents.CHAT_TOOLS, redact=redact):
        said([*PROMPT, asks(ORDER), {"role": "tool", "content": {"diagnosis": "lupus"}}, *LATE], ANSWER)
    assert gap(captures.one()) is None
    assert b"lupus" not in captures.every_byte()


def test_a_hidden_message_stays_masked_where_late_instructions_are_quoted(captures):
    @dataclass
    class Said:
        role: str
        content: str = field(repr=False)

    with session():
        said([Said("user", "open sesame"), *LATE], ANSWER)
    [call] = events(captures.one(), "model_call")
    assert call["input"][1] == user("<system>\nBe brief.\n</system>")
    assert b"sesame" not in captures.every_byte()


def test_a_rejection_under_a_later_prompt_leaves_the_first_answer_its_case(captures):
    with session():
        said(PROMPT, ANSWER)
        said([user("A title?")], "{}")
        said([user("A title?"), user("Correct your JSON response: {}")], '{"title": "A-17"}')
    assert captures.cases()[0]["expected"] == {"final_output": ANSWER}
