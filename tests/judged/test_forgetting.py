"""A loop is one whole case although its agent clears old results, or has a nonce in its instructions."""

import json
import random
import uuid

import anthropic
import openai
import pytest

import evalshift_otel as otel
from evalshift_otel import capture, record_model_call
from evalshift_otel._internal import lifecycle
from evalshift_otel.format.envelope import REPEATED_BYTES
from fake_llm import Call
from tests.support import agents
from tests.support.calls import asks, user
from tests.support.captures import events, rounds, shortened
from tests.support.loops import says


def call_of(number):
    return Call(f"call_Xk29fLq{number}aZr7", "get_weather", {"city": f"City {number}"})


@pytest.fixture(params=["hooked", "by hand"])
def loop(request, llm):
    """Runs a loop. `system` gives each round's instructions, and from round 8 `note` replaces old results."""
    if request.param == "hooked":
        request.getfixturevalue("instrumented")
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")
    get_weather = capture.tool(name="get_weather")(lambda city: f"Rain in {city}.")

    def run(length, system=lambda number: "Be brief.", note=None, answer="Done."):
        messages = [user("Fix the bug.")]
        with capture.agent_session(suite="s", tools=agents.CHAT_TOOLS):
            for number in range(length + 1):
                for old in messages[2:-4:2] if note and number >= 7 else ():
                    old["content"] = note
                prompt = [{"role": "system", "content": system(number)}, *messages]
                text, calls = (answer, []) if number == length else ("", [call_of(number)])
                if request.param == "hooked":
                    llm.script.append(says(text, *calls))
                    client.chat.completions.create(model="m", messages=prompt, tools=agents.CHAT_TOOLS)
                else:
                    asked = [{"name": call.name, "arguments": call.args} for call in calls]
                    record_model_call(model_id="m", input=prompt, output=text, requested_tool_calls=asked)
                for call in calls:
                    result = {"role": "tool", "tool_call_id": call.id, "content": get_weather(**call.args)}
                    messages += [asks(call), result]
        lifecycle.finish()

    return run


@pytest.mark.parametrize("note", ["[cleared]", "[Old tool result content cleared]"])
def test_a_loop_that_clears_old_results_is_whole_with_the_results_as_first_sent(note, loop, captures):
    loop(12, note=note)
    [case] = captures.cases()
    assert (len(rounds(case)), case["expected"]) == (12, {"final_output": "Done."})
    assert [f["result"] for [f] in case["tool_result_fixtures"]] == [f"Rain in City {n}." for n in range(12)]


@pytest.mark.parametrize(
    ("instructions", "reason"),
    [
        (["cch=1a2b3; Be brief.", "cch=fadec; Be brief.", "cch=40417; Be brief."], None),
        ([f"Request {uuid.UUID(int=7**n)}." for n in (40, 41, 42)], None),
        (["It is 9:59.", "It is 10:00.", "It is 10:01."], None),
        ([f"Now: 2026-05-01T12:00:0{n}.{n}17Z" for n in range(3)], None),
        (["Balance: 100.50", "Balance: 100.50", "Balance: 20.00"], "prompt_changed"),
        (["cch=1a2b3; Be brief.", "cch=1a2b4; Be brief.", "cch=1a2b5; Be kind."], "prompt_changed"),
    ],
)
def test_instructions_may_differ_in_ids_and_times_alone(instructions, reason, loop, captures):
    loop(2, instructions.__getitem__)
    assert shortened(captures.one()) == reason


def test_a_case_ends_before_a_reply_that_uses_what_replay_never_shows(loop, captures):
    loop(3, lambda number: f"Ticket T-{min(number, 1)}0417.", answer="See T-10417.")
    loop(8, note="[saved as out_4411]", answer="It is in out_4411.")
    assert [(len(events(c, "model_call")), shortened(c)) for c in captures.all()] == [
        (3, "prompt_changed"),
        (8, "prompt_changed"),
    ]


def test_a_long_loop_with_a_nonce_in_its_first_system_block_is_whole_and_small(llm, captures, instrumented):
    client, messages, draw = (
        anthropic.Anthropic(base_url=llm, api_key="test"),
        [user("Fix it.")],
        random.Random(3),
    )
    tools = [{"name": "get_weather", "input_schema": {"type": "object"}}]
    for number in range(31):
        llm.script.append(says("", call_of(number)) if number < 30 else says("Done."))
        header = f"x-anthropic-billing-header: cc_version=2.1.3; cch={draw.getrandbits(20):05x};"
        system = [{"type": "text", "text": text} for text in (header, "Be brief.")]
        reply = client.messages.create(
            model="m", max_tokens=99, system=system, messages=messages, tools=tools
        )
        result = {"type": "tool_result", "tool_use_id": call_of(number).id, "content": "word " * 1000}
        messages += [{"role": "assistant", "content": reply.content}, user([result])]
    lifecycle.finish()
    [case], data = captures.cases(), captures.paths()[0].read_bytes()
    assert (len(rounds(case)), case["expected"]) == (30, {"final_output": "Done."})
    prompts = [call["input"] for call in events(otel.load_capture(data), "model_call")]
    assert [len(prompt) for prompt in prompts] == list(range(2, 64, 2))
    assert prompts[-1][0]["content"].startswith(header)
    assert len(data) < REPEATED_BYTES + 3 * len(json.dumps(prompts[-1]))
