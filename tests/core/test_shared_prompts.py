"""Rounds share the messages that they have in common, and each is still recorded as it was sent."""

from dataclasses import dataclass, field

import pytest

from evalshift_otel import capture, record_model_call
from tests.support.captures import events


def recorded_prompts(captures, messages, *changes):
    with capture.agent_session(suite="s", tools=[]):
        record_model_call(model_id="m", input=messages, output="One.")
        for change in changes:
            change()
            record_model_call(model_id="m", input=messages, output="More.")
    calls = events(captures.one(), "model_call") + captures.one().get("later_events", [])
    return [call["input"] for call in calls]


def test_a_message_that_is_changed_in_place_between_calls_is_recorded_both_ways(captures):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": [{"text": "Hi."}]}]
    prompts = recorded_prompts(captures, messages, lambda: messages[1]["content"][0].update(text="Bye."))
    assert [prompt[1]["content"] for prompt in prompts] == [[{"text": "Hi."}], [{"text": "Bye."}]]


def test_a_value_that_refuses_to_be_compared_loses_no_run(captures):
    class Array:
        __hash__ = None

        def __eq__(self, other):
            raise ValueError("ambiguous")

        def __repr__(self):
            return "array"

    messages = [{"role": "user", "content": "Hi.", "vector": Array()}]
    first, second = recorded_prompts(captures, messages, lambda: None)
    assert first == second == [{"role": "user", "content": "Hi.", "vector": "array"}]


def test_shared_and_new_messages_are_masked_alike(captures):
    messages = [{"role": "user", "content": "I am ada@example.com."}]
    first, second, third = recorded_prompts(
        captures, messages, lambda: messages.append(dict(messages[0])), lambda: messages.pop(0)
    )
    assert "ada@" not in str(first)
    assert second == first * 2 and third == first


class AnyCase(str):
    __hash__ = None

    def __eq__(self, other):
        return self.lower() == other.lower()


@pytest.mark.parametrize(
    ("old", "new", "written"), [(1, True, "True"), (1, 1.0, "1.0"), ("hi", AnyCase("HI"), "'HI'")]
)
def test_a_value_that_only_compares_equal_to_the_last_is_recorded_as_it_is(captures, old, new, written):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": [{"value": old}]}]
    prompts = recorded_prompts(captures, messages, lambda: messages[1]["content"][0].update(value=new))
    assert [repr(prompt[1]["content"][0]["value"]) for prompt in prompts] == [repr(old), written]


def test_a_field_that_only_a_later_prompt_hides_is_masked(captures):
    @dataclass
    class Login:
        word: str = field(repr=False)

    messages = [{"role": "user", "content": {"word": "hunter22"}}]
    prompts = recorded_prompts(captures, messages, lambda: messages[0].update(content=Login("hunter22")))
    assert "hunter22" not in str(prompts)
