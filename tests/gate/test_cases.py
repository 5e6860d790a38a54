"""Which rounds of which captures the gate replays."""

import pytest

from evalshift_otel import capture, record_model_call
from evalshift_otel.cli.gate.cases import Round, suite_of
from evalshift_otel.cli.gate.replay import _reply_limit
from evalshift_otel.cli.promotion.forecast import by_suite
from tests.cli.tools import BASE, model_call, tool, tool_loop, write


def read(today=None):
    return suite_of("support", by_suite(str(BASE))["support"], today)


def shape(case):
    return [[call.name for call in calls] or answer for calls, answer in case.rounds]


def test_a_hand_recorded_run_that_ends_on_a_tool_has_one_round():
    @capture.tool
    def refund(order: str):
        return "done"

    @capture.agent(suite="support", tools=[refund])
    def agent(question):
        record_model_call(model_id="gpt-a", input=question, output="On it.")
        refund("A-17")
        return "Refunded, says the program."

    agent("Refund A-17")
    [case] = read().cases
    assert (shape(case), case.results) == ([["refund"]], [])


def test_the_answer_is_the_models_and_not_what_the_program_made_of_it():
    write("cap_1", [model_call(output={"label": "spam"}), {"type": "final_output", "text": "Filed."}])
    assert read().cases[0].rounds == [Round([], '{"label":"spam"}')]


def test_replay_ends_at_a_round_without_its_result():
    second = [model_call(None, "", [("pay", "c2")]), tool("pay", "c2")[0], model_call(None, "Paid")]
    write("cap_1", tool_loop("Whole"))
    write("cap_2", [*tool_loop("Cut")[:-1], *second])
    assert [shape(case) for case in read().cases] == [[["look"], "Done"], [["look"], ["pay"]]]


def test_a_turn_that_was_recorded_without_history_gets_the_earlier_turns():
    for number, question in enumerate(["I am Al", "Who am I?"]):
        write(f"cap_{number}", [model_call(question)], conversation_id="c", turn_index=number)
    assert [message.text for message in read().cases[1].messages] == ["I am Al", "Hi", "Who am I?"]


def test_repeats_and_stray_files_are_not_untested_traffic_but_failed_runs_are():
    write("cap_1", [model_call()])
    path = write("cap_2", [model_call()])
    path.with_name("notes.json").write_text("[]")
    write("cap_3", [model_call(), {"type": "error", "message": "Timed out"}])
    write("cap_4", [model_call({"topic": "variables of a template"})])
    suite = read()
    assert (len(suite.cases), suite.captures) == (1, 4)
    assert {reason.name for reason in suite.left_out} == {"run_failed", "own_variables"}


@pytest.mark.parametrize(
    ("models", "today", "expected"),
    [
        (["old"] * 30 + ["gpt-a-2024-08-06", "gpt-a"] * 6, None, ("gpt-a", 12, 30, 0)),
        (["gpt-a", "gpt-a", "fallback"] * 5, None, ("gpt-a", 10, 0, 5)),
        (["gpt-a", "gpt-a", "fallback"] * 5, "groq/fallback", ("groq/fallback", 5, 10, 0)),
        (["gpt-a"] * 3, "azure/prod", ("azure/prod", 3, 0, 0)),
    ],
)
def test_only_the_runs_of_todays_model_are_cases(models, today, expected):
    for number, model in enumerate(models):
        write(f"cap_{number}", [model_call(f"Question {number}", model_id=model)])
    suite = read(today)
    assert (suite.model, len(suite.cases), suite.set_aside, suite.left_out.total()) == expected


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"output_tokens": 6000}, 9000),
        ({"output": "word " * 6000}, 15003),
        ({"output_tokens": 6000, "metadata": {"generation_config": {"max_tokens": 8192}}}, 8192),
        ({"output_tokens": 12_000}, 16_384),
        ({"output_tokens": 10, "metadata": {"generation_config": {"max_tokens": 64000}}}, 4096),
    ],
)
def test_the_reply_limit_has_room_for_the_recorded_reply(fields, limit):
    write("cap_1", [model_call(**fields)])
    assert _reply_limit(read().cases[0]) == limit
