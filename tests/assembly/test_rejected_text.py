"""A reply in words or in JSON that a framework rejects is never expected, though its run was over."""

import asyncio
import contextlib

import pytest
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from evalshift_otel import capture, stats
from evalshift_otel_exporters import runtime
from fake_llm import CALLS
from tests.assembly.test_redactors import SECRET, hide
from tests.assembly.test_structured import INSTRUCTOR
from tests.support import agents
from tests.support.calls import user
from tests.support.captures import events, gap, shortened
from tests.support.loops import says

GUESS, SURE, JSON = "I guess it rains.", "It rains.", '{"rain": true}'
FEEDBACK = "Validation feedback:\nLook it up.\n\nFix the errors and try again."


def run_validated(llm, *replies):
    llm.script.extend(replies)
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=f"{llm}/v1", api_key="test"))
    agent = Agent(model, tools=[agents.get_weather], retries=3)

    @agent.output_validator
    def no_guesses(text):
        if "guess" in text:
            raise ModelRetry("Look it up.")
        return text

    assert asyncio.run(agent.run("Rain?")).output == SURE


def outcomes(captures):
    """By the last reply of each capture: why it gives no case, or a shorter one."""
    return {events(c, "model_call")[-1]["output"]: gap(c) or shortened(c) for c in captures.all()}


def chat(client, llm, reply, *messages):
    llm.script.append(says(reply))
    client.chat.completions.create(model="m", messages=messages)


def said(text):
    return {"role": "assistant", "content": text}


@pytest.mark.parametrize("marked", [False, True])
def test_each_rejected_text_gives_no_case(marked, llm, captures):
    with capture.agent_session(suite="s") if marked else contextlib.nullcontext():
        run_validated(llm, says(GUESS), says("Another guess."), says("", CALLS[1]), says(SURE))
    assert runtime.current().flush(5)
    assert outcomes(captures) == {GUESS: "reply_rejected", "Another guess.": "reply_rejected", SURE: None}
    assert (len(captures.all()), len(captures.cases())) == (3, 1)
    assert stats()["incomplete"] == {"reply_rejected": 2}


@pytest.mark.parametrize(("marked", "last_kept"), [(False, GUESS), (True, "")])
def test_a_text_rejected_after_a_tool_round_is_not_expected(marked, last_kept, llm, captures):
    with capture.agent_session(suite="s") if marked else contextlib.nullcontext():
        run_validated(llm, says("", CALLS[1]), says(GUESS), says(SURE))
    assert runtime.current().flush(5)
    assert outcomes(captures) == {last_kept: "reply_rejected", SURE: None}


def test_a_text_is_stored_when_its_call_returns_and_nothing_waits(client, llm, captures):
    chat(client, llm, GUESS, user("Rain?"))
    assert (outcomes(captures), runtime.current().pipeline.waiting) == ({GUESS: None}, False)


@pytest.mark.parametrize("words", ["Fix the errors and try again.", f"Why does it say {FEEDBACK}"])
def test_a_person_who_asks_for_a_fix_rejects_nothing(words, client, llm, captures):
    chat(client, llm, GUESS, user("Rain?"))
    chat(client, llm, SURE, user("Rain?"), said(GUESS), user(words))
    assert outcomes(captures) == {GUESS: None, SURE: None}


@pytest.mark.parametrize(
    "words",
    [
        "Thanks! Now help me fix the errors in main.ts",
        "Can you recall the function that parses dates?",
        "Correct your JSON habits, and fix your mistakes.",
        f"What does this log mean?\n{INSTRUCTOR}",
    ],
)
def test_a_person_who_goes_on_after_a_json_reply_gives_two_cases(words, client, llm, captures):
    chat(client, llm, JSON, user("Rain?"))
    chat(client, llm, SURE, user("Rain?"), said(JSON), user(words))
    assert (outcomes(captures), len(captures.cases())) == ({JSON: None, SURE: None}, 2)


@pytest.mark.parametrize("echo", [[], [said(JSON)], [said('{ "rain":true }')]])
@pytest.mark.parametrize(
    "words",
    [
        INSTRUCTOR,
        "Validation Errors found:\nrain\nRecall the function correctly, fix the errors found in the",
        "Recall the function correctly, fix the errors, exceptions found\nrain",
        "Validation Error found:\nrain\nGenerate a response that fixes these errors",
        "Correct your JSON ONLY RESPONSE, based on the following errors:\nrain",
        "Correct the following JSON response, based on the errors given below:\n\nJSON:\n{}",
        FEEDBACK,
    ],
)
def test_json_is_rejected_in_a_frameworks_words_though_nothing_waits(words, echo, client, llm, captures):
    chat(client, llm, JSON, user("Rain?"))
    assert not runtime.current().pipeline.waiting
    chat(client, llm, SURE, user("Rain?"), *echo, user(words))
    assert ([gap(written) for written in captures.all()], stats()["written"]) == (["reply_rejected", None], 2)


def test_a_retry_in_the_models_own_role_rejects_the_json(client, llm, captures):
    chat(client, llm, JSON, user("Rain?"))
    chat(client, llm, SURE, user("Rain?"), said(INSTRUCTOR))
    assert (gap(captures.all()[0]), captures.cases()) == ("reply_rejected", [])


def test_a_retry_rejects_only_the_json_that_had_its_instructions(client, llm, captures):
    for document in ("Bern", "Oslo"):
        chat(client, llm, JSON, {"role": "system", "content": document}, user("Rain?"))
    chat(client, llm, SURE, {"role": "system", "content": "Oslo"}, user("Rain?"), user(INSTRUCTOR))
    assert [gap(written) for written in captures.all()] == [None, "reply_rejected", None]


def test_only_the_rejected_reply_of_that_conversation_loses_its_case(client, llm, captures):
    for conversation, reply in [("a", GUESS), ("b", GUESS), ("b", "No.")]:
        with capture.conversation(conversation):
            chat(client, llm, reply, user("Rain?"))
    with capture.conversation("b"):
        chat(client, llm, SURE, user("Rain?"), said(GUESS), user(FEEDBACK))
    refused = [(c["conversation_id"], events(c)[0]["output"]) for c in captures.all() if gap(c)]
    assert (refused, len(captures.all())) == ([("b", GUESS)], 4)


def test_a_rejection_counts_after_a_failed_run_with_that_prompt(client, llm, captures):
    llm.script.append(says("<think>"))
    client.chat.completions.create(model="m", messages=[user("Rain?")])
    chat(client, llm, GUESS, user("Rain?"))
    chat(client, llm, SURE, user("Rain?"), said(GUESS), user(FEEDBACK))
    assert outcomes(captures)[GUESS] == "reply_rejected"


def test_the_replacement_is_masked_as_the_first_capture_was(client, llm, captures):
    with capture.agent_session(suite="private", redact=hide):
        chat(client, llm, GUESS, user(SECRET))
    chat(client, llm, SURE, user(SECRET), said(GUESS), user(FEEDBACK))
    replaced = captures.one("private")
    assert (gap(replaced), SECRET in str(replaced)) == ("reply_rejected", False)


def test_a_rejected_text_counts_once_and_keeps_out_no_later_answer(client, llm, captures):
    chat(client, llm, GUESS, user("Rain?"))
    chat(client, llm, SURE, user("Rain?"), said(GUESS), user(FEEDBACK))
    chat(client, llm, "Yes.", user("Rain?"))
    assert outcomes(captures) == {GUESS: "reply_rejected", SURE: None, "Yes.": None}
    assert stats()["written"] == 3
