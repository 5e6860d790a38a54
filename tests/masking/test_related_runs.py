"""A value that one run labels is masked in the captures of the runs around it."""

import openai
import pytest

from evalshift_otel import capture, record_model_call
from fake_llm import Call, Canned, Reply
from tests.support.calls import user
from tests.support.captures import events
from tests.support.loops import aside, says
from tests.support.recording import ask

PASSWORD = "Zebra77x"
QUESTION = f"log me in as ada with {PASSWORD}"
LOGIN = {"type": "function", "function": {"name": "login", "parameters": {"type": "object"}}}


@pytest.fixture
def client(llm, instrumented):
    return openai.OpenAI(base_url=f"{llm}/v1", api_key="test")


def log_in(client, llm, arguments=None, result="ok", answer="Done."):
    arguments = {"password": PASSWORD} if arguments is None else arguments
    llm.script.extend([Canned(Reply("", (Call("call_Xk29fLq0", "login", arguments),), 1, 1)), says(answer)])
    messages = [{"role": "user", "content": QUESTION if arguments else "Reset it"}]
    messages.append(
        client.chat.completions.create(model="m", messages=messages, tools=[LOGIN]).choices[0].message
    )
    messages.append({"role": "tool", "tool_call_id": "call_Xk29fLq0", "content": result})
    client.chat.completions.create(model="m", messages=messages, tools=[LOGIN])


def assert_masked_alike(captures, count):
    assert PASSWORD.encode() not in captures.every_byte()
    stand_ins = [str(written).partition("SECRET_")[2][:16] for written in captures.all()]
    assert len(stand_ins) == count and len(set(stand_ins)) == 1 and all(stand_ins)


def test_side_calls_before_and_after_the_loop(captures, llm, client):
    with capture.agent_session(suite="s"):
        aside(client, f"Classify: {QUESTION}")
        log_in(client, llm)
        aside(client, f"Give a title: {QUESTION}")
    assert_masked_alike(captures, 3)


def test_the_agents_above_the_one_that_labels_it(captures):
    with capture.agent_session(suite="top"):
        ask(QUESTION)
        with capture.agent_session(suite="middle"):
            ask(f"sign in with {PASSWORD}")
            with capture.agent_session(suite="bottom"):
                ask(f"use {PASSWORD}")
                capture.tool(name="login")(lambda password: "ok")(PASSWORD)
    assert_masked_alike(captures, 3)


def test_a_later_turn_of_the_conversation(captures, llm, client):
    with capture.conversation("c"):
        log_in(client, llm)
        aside(client, f"Is {PASSWORD} strong enough?")
    assert_masked_alike(captures, 2)


@pytest.mark.parametrize("source", ["argument", "result"])
def test_a_history_of_text_alone_in_no_named_conversation(captures, llm, client, source):
    if source == "argument":
        log_in(client, llm)
        history = [QUESTION, "Done."]
    else:
        history = ["Reset it", f"Use {PASSWORD} now."]
        log_in(client, llm, {}, f'{{"temporary_password": "{PASSWORD}"}}', history[1])
    roles = ("user", "assistant", "user")
    messages = [{"role": r, "content": text} for r, text in zip(roles, [*history, "Thanks"], strict=True)]
    client.chat.completions.create(model="m", messages=messages)
    assert_masked_alike(captures, 2)


def test_a_stranger_who_also_says_yes_keeps_a_number_that_was_a_pin(captures):
    with capture.agent_session(suite="bank", tools=[]):
        record_model_call(model_id="m", input="yes", output="")
        capture.tool(name="unlock")(lambda pin: "ok")("2500")
    with capture.agent_session(suite="shop", tools=[]):
        record_model_call(model_id="m", input="yes", output="That is 2500 dollars.")
    assert events(captures.one("shop"))[0]["output"] == "That is 2500 dollars."


def test_instructions_that_all_runs_share_carry_no_value_to_a_stranger(captures):
    rule = {"role": "system", "content": "Refund at most 500 dollars."}
    with capture.agent_session(suite="pay", tools=[]):
        record_model_call(model_id="m", input=[rule, user("Pay")], output="")
        capture.tool(name="pay")(lambda cvv: "ok")("500")
    with capture.agent_session(suite="refund", tools=[]):
        record_model_call(model_id="m", input=[rule, user("Refund 600")], output="No.")
    assert events(captures.one("refund"))[0]["input"][0] == rule


def test_the_early_copy_of_a_loop_is_masked_again_once_a_later_round_labels_a_name(captures, llm, client):
    messages = [user("My id is mia_li_3668")]
    for number, result in enumerate(['{"first_name": "Mia", "last_name": "Li"}', "ok"]):
        llm.script.append(Canned(Reply("", (Call(f"call_Xk29fLq{number}", "login", {"n": number}),), 1, 1)))
        reply = client.chat.completions.create(model="m", messages=messages, tools=[LOGIN])
        assert (b"mia_li" in captures.every_byte(), len(captures.all())) == (number == 0, 1)
        messages += (
            reply.choices[0].message,
            {"role": "tool", "tool_call_id": f"call_Xk29fLq{number}", "content": result},
        )
