"""Structured output is stored at once, and a reply that the application rejects is never expected."""

import asyncio
import contextlib
import signal

import openai
import pydantic
import pytest
import tenacity

from evalshift_otel import MemorySink, capture, configure, flush_captures, record_model_call, stats
from evalshift_otel._internal import lifecycle, limits
from evalshift_otel_exporters import runtime
from fake_llm import ANSWER, CALLS, Call
from tests.assembly.test_redactors import SECRET, hide
from tests.support import agents, oracle
from tests.support.calls import user
from tests.support.captures import events, gap, rounds, shortened
from tests.support.loops import Loop, aside, forced_loop, says
from tests.support.processes import python

NAMED = {"type": "function", "function": {"name": "lookup_order"}}
INVALID, VALID = (says("", Call(f"c{n}", "lookup_order", {"order_id": n})) for n in ("?", "A-17"))
INSTRUCTOR = "Validation Error found:\norder_id\nRecall the function correctly, fix the errors"


def counts(written=1, **others):
    return {"written": written, "skipped": {}, "incomplete": {}, "lost": {}, **others}


def extract(client, text, choice=NAMED):
    aside(client, text, tools=agents.CHAT_TOOLS, tool_choice=choice)


@pytest.mark.parametrize("choice", [NAMED, "required"])
def test_a_forced_call_is_a_case_when_it_returns_and_is_stored_only_once(choice, client, llm, captures):
    llm.script.append(VALID)
    extract(client, "A-17, please", choice)
    [path] = captures.paths()
    written = path.stat().st_mtime_ns
    lifecycle.finish()
    assert (path.stat().st_mtime_ns, stats(), shortened(captures.one())) == (written, counts(), None)
    oracle.assert_replays(captures, llm.exchanges)


@pytest.mark.parametrize("death", ["os._exit(0)", "os.kill(os.getpid(), signal.SIGTERM)"])
def test_forced_calls_survive_a_sudden_end(death, llm, captures):
    program = f"""
import os, signal, openai, evalshift_otel
evalshift_otel.EvalShiftInstrumentor().instrument()
client = openai.OpenAI(base_url="{llm}/v1", api_key="test")
tools = {agents.CHAT_TOOLS}
for n in range(20):
    messages = [dict(role="user", content=str(n))]
    client.chat.completions.create(model="m", messages=messages, tools=tools, tool_choice="required")
{death}
"""
    assert python(program, check=False).returncode in (0, -signal.SIGTERM)
    assert [gap(written) for written in captures.all()] == [None] * 20


def test_stored_runs_make_room_without_a_loss_and_before_any_other(client, captures, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_RUNS", 3)
    loop = Loop(client).step()
    for number in range(8):
        extract(client, str(number))
    loop.step()
    assert (stats(), len(captures.all())) == (counts(9), 9)


def test_a_forced_loop_is_whole_after_each_round_and_ends_as_one_case(client, llm, captures):
    for number, _ in enumerate(forced_loop(client, llm), 1):
        assert flush_captures()
        assert len(events(captures.one(), "model_call")) == number
    lifecycle.finish()
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (len(rounds(case)), stats()) == (3, counts())


def test_on_an_event_loop_the_last_revision_stays(llm, captures):
    async def main():
        with openai.OpenAI(base_url=f"{llm}/v1", api_key="test") as client:
            list(forced_loop(client, llm))

    asyncio.run(main())
    assert flush_captures()
    assert (len(events(captures.one(), "model_call")), stats()) == (3, counts())


def test_a_repeated_forced_loop_is_one_duplicate(client, llm, captures):
    for _ in range(2):
        list(forced_loop(client, llm))
    assert (len(events(captures.one(), "model_call")), stats()) == (3, counts(skipped={"duplicate": 1}))


def test_a_memory_sink_holds_only_the_last_revision(client, llm):
    configure(sink=(sink := MemorySink()))
    list(forced_loop(client, llm))
    assert [sum(e.type == "model_call" for e in c.trace.events) for c in sink.captures] == [3]


def test_a_custom_sink_gets_each_revision_under_one_id(client, llm):
    class Log(list):
        write = list.append

    configure(sink=(log := Log()))
    llm.script.append(VALID)
    Loop(client).step(tool_choice="required").step()
    assert [(envelope.provisional, envelope.revision) for envelope in log] == [(True, 0), (False, 1)]
    assert (log[0].capture_id, stats()) == (log[1].capture_id, counts())
    assert b"revision" not in log[1].to_json()


def test_what_was_stored_before_a_marked_run_took_over_is_masked_anew_and_no_case(client, llm, captures):
    steps = forced_loop(client, llm, question=SECRET)
    next(steps)
    with capture.agent_session(suite="pay", redact=hide):
        list(steps)
    assert [len(events(captures.one(suite), "model_call")) for suite in ("default", "pay")] == [1, 3]
    assert (SECRET.encode() in captures.every_byte(), stats()) == (False, counts(2, incomplete={"moved": 1}))
    assert [len(rounds(case)) for case in captures.cases()] == [3]


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        (NAMED, INSTRUCTOR),
        (NAMED, "The id must be known"),
        ("required", "Bad.\n\nFix the errors and try again."),
        ("required", '{"error": "No such id"}'),
    ],
)
def test_a_rejected_reply_gives_no_case(choice, complaint, marked, client, llm, captures):
    def extract_twice():
        Loop(client, execute=lambda **call: complaint).step(tool_choice=choice).step(tool_choice=choice)

    llm.script.extend([INVALID, VALID])
    (capture.agent(suite="s")(extract_twice) if marked else extract_twice)()
    assert (gap(captures.one()), stats()) == ("reply_rejected", counts(incomplete={"reply_rejected": 1}))


def test_a_rejected_run_does_not_keep_out_a_good_one_with_its_prompt(client, llm, captures):
    llm.script.extend([INVALID, VALID, VALID])
    Loop(client, execute=lambda **call: INSTRUCTOR).step(tool_choice=NAMED).step(tool_choice=NAMED)
    Loop(client).step(tool_choice=NAMED)
    assert [rounds(case) for case in captures.cases()] == [[[("lookup_order", {"order_id": "A-17"})]]]


def test_a_reply_rejected_in_a_later_round_ends_the_case_before_it(client, llm, captures):
    answers = iter(["rain", "Fix the errors and try again.", "ok"])
    llm.script.extend([says("", CALLS[1]), INVALID, VALID])
    loop = Loop(client, execute=lambda **call: next(answers))
    for _ in range(3):
        loop.step(tool_choice="required")
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (rounds(case), shortened(captures.one())) == ([[CALLS[1][1:]]], "reply_rejected")


@pytest.mark.parametrize(
    ("options", "reply", "echo"),
    [
        ({"tools": agents.CHAT_TOOLS, "tool_choice": NAMED}, INVALID, []),
        ({"response_format": {"type": "json_object"}}, says("{}"), [{"role": "assistant", "content": "{}"}]),
        ({}, says("```json\n{}\n```"), [{"role": "assistant", "content": "```json\n{}\n```"}]),
    ],
)
def test_a_reply_rejected_in_a_user_message_gives_no_case(options, reply, echo, client, llm, captures):
    llm.script.extend([reply, reply])
    for messages in ([user("Extract")], [user("Extract"), *echo, user(INSTRUCTOR)]):
        client.chat.completions.create(model="m", messages=messages, **options)
    assert [gap(written) for written in captures.all()] == ["reply_rejected", None]


def test_a_structured_reply_that_the_agent_asks_for_again_leaves_no_event(client, llm, captures):
    llm.script.extend([INVALID, VALID])
    with capture.agent_session(suite="s"):
        extract(client, "A-17, please")
        extract(client, "A-17, please")
    assert events(captures.one())[0]["requested_tool_calls"][0]["arguments"] == {"order_id": "A-17"}


def test_an_answer_that_pydantic_ai_rejects_ends_the_case_before_it(llm, captures):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=f"{llm}/v1", api_key="test"))
    answers = [says("", Call(f"a{n}", "final_result", {"response": n})) for n in ("many", 7)]
    llm.script.extend([says("", CALLS[1]), *answers])
    agent = Agent(model, output_type=int, tools=[agents.get_weather])
    assert asyncio.run(agent.run("How many days of rain?")).output == 7
    assert (len(events(captures.one(), "model_call")), shortened(captures.one())) == (1, "reply_rejected")


def test_a_tool_that_fails_in_a_free_loop_is_no_rejection(client, captures):
    Loop(client, execute=lambda **call: "Error: down. Please fix your mistakes.").step().step()
    assert events(captures.one(), "model_call")[-1]["output"] == ANSWER


@pytest.mark.parametrize("error", ['{"error": "Down"}', "Down.\n\nFix the errors and try again."])
def test_a_tool_that_fails_in_a_forced_loop_and_is_called_again_is_no_rejection(error, client, llm, captures):
    results = iter([error, "shipped", "ok"])
    llm.script.extend([VALID, VALID, says("", CALLS[1])])
    loop = Loop(client, execute=lambda **call: next(results))
    for _ in range(3):
        loop.step(tool_choice="required")
    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (len(rounds(case)), shortened(captures.one())) == (3, None)


@pytest.mark.parametrize("conversation", [None, "c1"])
def test_a_structured_reply_that_is_discarded_in_silence_gives_way_to_the_next(
    conversation, client, llm, captures
):
    llm.script.extend([INVALID, INVALID, VALID] if conversation is None else [INVALID, VALID])
    with capture.conversation(conversation) if conversation else contextlib.nullcontext():
        while llm.script:
            aside(client, "A-17, please", tools=agents.CHAT_TOOLS[:1], tool_choice=NAMED)
    lifecycle.finish()
    assert events(captures.one())[0]["requested_tool_calls"][0]["arguments"] == {"order_id": "A-17"}
    assert stats() == counts(skipped={"duplicate": 1 if conversation else 2})


def retried(agent, *arguments):
    """The application rejects a reply outside the run, and runs the agent again."""
    for attempt in tenacity.Retrying(stop=tenacity.stop_after_attempt(3)):
        with attempt:
            assert "?" not in agent(*arguments)


def order_in(client, text):
    options = {"tools": agents.CHAT_TOOLS[:1], "tool_choice": NAMED}
    reply = client.chat.completions.create(model="m", messages=[user(text)], **options)
    return reply.choices[0].message.tool_calls[0].function.arguments


@pytest.mark.parametrize("conversation", [None, "c1"])
def test_a_marked_run_that_is_retried_keeps_the_last_reply(conversation, client, llm, captures):
    llm.script.extend([INVALID, INVALID, VALID] if conversation is None else [INVALID, VALID])
    with capture.conversation(conversation) if conversation else contextlib.nullcontext():
        retried(capture.agent(suite="s")(lambda text: order_in(client, text)), "A-17, please")
    for _ in ("as it returns", "after the exit"):
        assert [rounds(case) for case in captures.cases()] == [[[("lookup_order", {"order_id": "A-17"})]]]
        assert stats() == counts(skipped={"duplicate": 1 if conversation else 2})
        lifecycle.finish()


@pytest.mark.parametrize(
    ("conversation", "question", "kept"), [(None, "Which?", [1]), ("c1", "Yes", [0, 1]), (None, None, [0, 1])]
)
def test_by_hand_the_last_reply_is_kept_of_runs_that_are_duplicates(conversation, question, kept, captures):
    replies = ['{"id": "?"}', '{"id": "A-17"}']
    for reply in replies:
        with capture.agent_session(suite="s", conversation_id=conversation):
            record_model_call(model_id="m", input=question and [user(question)], output=reply, tools=[])
    assert sorted(events(written)[0]["output"] for written in captures.all()) == [replies[n] for n in kept]


def test_the_side_call_of_a_retried_run_names_a_parent_that_exists(client, llm, captures):
    @capture.agent(suite="s")
    def agent():
        order = order_in(client, "I am asking about A-17, and would be glad of an answer today.")
        aside(client, order)
        return order

    llm.script.extend([INVALID, says("Title"), VALID, says("Title")])
    retried(agent)
    parents = [written["parent_capture_id"] for written in captures.all() if written["suite"] == "s_side"]
    assert parents == [captures.one("s")["capture_id"]] * 2


def test_a_marked_run_that_waits_for_a_retry_counts_its_input_as_memory(client, llm, captures, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_BYTES", 100_000)
    llm.script.append(VALID)
    capture.agent(suite="s")(lambda document: order_in(client, "A-17, please"))("word " * 40_000)
    assert (runtime.current().pipeline.waiting, stats()) == (False, counts())


@pytest.mark.parametrize(("text", "choice"), [("I would rather chat.", "required"), (" ", "auto")])
def test_a_model_that_gives_up_does_not_make_a_case_that_expects_no_tools(
    text, choice, client, llm, captures
):
    llm.script.append(says(text))
    extract(client, "A-17, please", choice)
    assert gap(captures.one()) == "reply_stopped"


def test_json_that_pydantic_ais_validator_rejects_is_not_expected(llm, captures):
    from pydantic_ai import Agent, ModelRetry, PromptedOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=f"{llm}/v1", api_key="test"))
    llm.script.extend([says("", CALLS[1]), says('{"response": 99}'), says('{"response": 7}')])
    agent = Agent(model, output_type=PromptedOutput(int), tools=[agents.get_weather])

    @agent.output_validator
    def at_most_a_week(days):
        if days > 7:
            raise ModelRetry("Too many.")
        return days

    assert asyncio.run(agent.run("How many days of rain?")).output == 7
    assert shortened(captures.all()[0]) == "reply_rejected"


def test_an_answer_that_langchain_rejects_in_the_applications_own_words_gives_no_case(llm, captures):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy
    from langchain_openai import ChatOpenAI
    from pydantic import create_model

    llm.script.extend(says("", Call(f"a{n}", "Rain", {"days": n})) for n in ("many", 7))
    model = ChatOpenAI(model="m", base_url=f"{llm}/v1", api_key="test")
    answer = ToolStrategy(create_model("Rain", days=int), handle_errors="Give a number.")
    create_agent(model, [agents.get_weather], response_format=answer).invoke({"messages": [user("Rain?")]})
    assert gap(captures.one()) == "reply_rejected"


def count_items(shelf: int) -> str:
    """Count the items on a shelf."""
    return str(pydantic.create_model("Row", count=int)(count="unreadable"))


def with_langchain(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", base_url=url, api_key="test")
    create_agent(model, [count_items]).invoke({"messages": [user("How many?")]})


def with_pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="test"))
    asyncio.run(Agent(model, tools=[count_items]).run("How many?"))


@pytest.mark.parametrize("ask", [with_langchain, with_pydantic_ai])
@pytest.mark.parametrize(
    ("arguments", "reason"),
    [({"shelf": "top"}, "reply_rejected"), ({}, "reply_rejected"), ({"shelf": 13}, None)],
    ids=["wrong type", "missing", "the tool's own data is invalid"],
)
def test_only_arguments_that_a_framework_refuses_give_no_case(arguments, reason, ask, llm, captures):
    llm.script.extend([says("", Call("a", "count_items", arguments)), says("I cannot tell.")])
    ask(f"{llm}/v1")
    assert gap(captures.one()) == reason
