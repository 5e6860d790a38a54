"""No finished call waits in memory alone, and no version that could not be written leaves a wrong case."""

import resource
import signal
from contextlib import contextmanager
from functools import wraps

import openai
import pytest

from evalshift_otel import FileSink, MemorySink, configure, reset_config, stats
from evalshift_otel._internal import lifecycle
from fake_llm import Call, Canned
from tests.support import agents
from tests.support.captures import events, gap
from tests.support.loops import Loop, says
from tests.support.processes import python

ASKING = f"""
import multiprocessing, os, signal, sys, openai, evalshift_otel
evalshift_otel.EvalShiftInstrumentor().instrument()

def ask(number):
    with openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="test") as client:
        messages = [dict(role="user", content=f"Where is order {{number}}?")]
        client.chat.completions.create(model="m", messages=messages, tools={agents.CHAT_TOOLS})
"""
IN_A_POOL = ASKING + "with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(ask, range(40))"
TERMINATED = ASKING + "list(map(ask, range(5))); os.kill(os.getpid(), signal.SIGTERM)"


def counts(written=1, **others):
    return {"written": written, "skipped": {}, "incomplete": {}, "lost": {}, **others}


def calls_in(captures):
    return [len(events(written, "model_call")) for written in captures.all()]


@contextmanager
def full_disk():
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_pool_that_terminates_its_workers_keeps_every_run(llm, captures):
    python(IN_A_POOL, llm)
    assert [gap(written) for written in captures.all()] == [None] * 40


def test_a_plain_sigterm_leaves_a_case_of_each_waiting_loop(llm, captures):
    assert python(TERMINATED, llm, check=False).returncode == -signal.SIGTERM
    assert [bool(case["expected_tools"]) for case in captures.cases()] == [True] * 5


def test_the_whole_loop_replaces_its_early_copy_and_is_counted_once(client, captures):
    loop = Loop(client).step()
    assert (calls_in(captures), stats()) == ([1], counts(0))
    loop.step()
    assert (calls_in(captures), stats()) == ([2], counts())


@pytest.mark.parametrize(
    ("change", "left"),
    [(reset_config, [2]), (lambda: configure(sink=MemorySink()), [])],
    ids=["reset", "sink"],
)
def test_no_early_copy_stays_if_the_settings_change_between_rounds(client, captures, change, left):
    loop = Loop(client).step()
    change()
    loop.step()
    assert calls_in(captures) == left


@pytest.mark.parametrize("base", [MemorySink, FileSink])
def test_a_sink_of_the_users_own_gets_only_the_whole_loop(client, base):
    seen = []

    class Own(base):
        def write(self, envelope):
            seen.append((envelope.provisional, envelope.revision))
            return super().write(envelope)

    configure(sink=Own())
    Loop(client).step().step()
    assert seen == [(False, 0)]


def test_a_decorated_write_is_called_and_gets_only_the_whole_loop(client):
    seen = []

    class Own(FileSink):
        @wraps(FileSink.write)
        def write(self, envelope):
            seen.append(envelope.revision)
            return super().write(envelope)

    configure(sink=Own())
    Loop(client).step().step()
    assert seen == [0]


def test_a_sink_that_stands_in_for_ours_gets_no_early_copy(client, captures):
    class Proxy:
        def __getattr__(self, name):
            return getattr(FileSink(), name)

    configure(sink=Proxy())
    loop = Loop(client).step()
    assert calls_in(captures) == []
    loop.step()
    assert calls_in(captures) == [2]


def test_a_repeated_loop_leaves_no_early_copy_behind(client, captures):
    first, second = Loop(client).step(), Loop(client).step()
    second.step(), first.step()
    third = Loop(client).step()
    assert calls_in(captures) == [2]
    third.step()
    lifecycle.finish()
    assert (calls_in(captures), stats()) == ([2], counts(skipped={"duplicate": 2}))


@pytest.mark.parametrize("fails_on", ["Where", "shipped"])
def test_a_run_that_is_lost_takes_its_early_copy_with_it(client, captures, fails_on):
    def redact(value):
        if fails_on in str(value):
            raise ValueError
        return value

    configure(redact=redact)
    loop = Loop(client, "Where is it?").step()
    assert len(captures.all()) == (fails_on == "shipped")
    loop.step()
    assert (captures.all(), stats()) == ([], counts(0, lost={"redactor_failed": 1}))


def test_a_value_that_a_result_reveals_is_masked_although_the_next_call_fails(client, llm, captures):
    loop = Loop(client, "Is Zebrafish77x right?").step()
    loop.request["messages"][-1]["content"] = '{"password": "Zebrafish77x"}'
    llm.script.append(Canned(status=400))
    with pytest.raises(openai.BadRequestError):
        loop.step()
    assert ["Zebrafish77x" in path.read_text() for path in captures.paths()] == [False]


def test_a_rejected_reply_is_no_case_although_the_disk_is_too_full_for_its_revision(client, llm, captures):
    llm.script.extend(says("", Call(f"call_Xk29fLq{n}", "lookup_order", {"order_id": n})) for n in "?7")
    loop = Loop(client).step(tool_choice="required")
    assert [gap(written) for written in captures.all()] == [None]
    loop.request["messages"][-1]["content"] = (
        "Validation Error found:\norder_id\nRecall the function correctly, fix the errors"
    )
    with full_disk():
        loop.step(tool_choice="required")
        lifecycle.finish()
    assert (captures.all(), stats()["lost"]) == ([], {"sink_failed": 1})


def test_a_loop_whose_early_copy_failed_is_not_lost_if_its_end_is_written(client, captures):
    with full_disk():
        loop = Loop(client).step()
    loop.step()
    assert (calls_in(captures), stats()) == ([2], counts())
