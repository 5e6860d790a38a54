"""The oracle passes what is right, and notices what is wrong."""

import json

import openai
import pytest

import fake_llm
from tests.support import agents, oracle


@pytest.fixture
def recorded(llm, instrumented):
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")
    agents.converse(agents.chat_dialogue([fake_llm.QUESTION]), client.chat.completions.create)
    return llm.exchanges


def test_the_recorded_model_passes_and_one_that_skips_a_tool_fails(captures, recorded):
    assert oracle.verdict(captures, recorded, lambda reply: reply) == "pass"
    assert oracle.verdict(captures, recorded, lambda reply: reply._replace(calls=reply.calls[:1])) == "fail"
    assert len(captures.all()) == 1  # The replay itself is not captured.


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("support agent", "sales agent", "message 0"),
        ("rain in", "sun in", "round 2 to gpt-4o-mini was never sent"),
        ("Look up an order", "Find an order", "tool lookup_order"),
        ('"temperature"', '"tool_choice": "required", "temperature"', "tool_choice"),
        ("has shipped", "is lost", "expects the answer"),
    ],
)
def test_a_case_that_differs_from_what_the_server_saw_is_noticed(captures, recorded, old, new, fault):
    [faults] = oracle.replay(captures, json.loads(json.dumps(recorded).replace(old, new))).faults.values()
    assert fault in "".join(faults)
