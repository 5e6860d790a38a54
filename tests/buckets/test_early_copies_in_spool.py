"""The early copy of a loop reaches the bucket only if its process never finished the loop."""

import json
import os

import openai
import pytest

from evalshift_otel import MemorySink, configure, flush_captures, stats
from evalshift_otel._internal import lifecycle
from evalshift_otel_exporters.sinks.buckets import spool
from tests.buckets import agent
from tests.buckets.servers import PATIENT, backlog
from tests.buckets.test_revisions import calls_in
from tests.clients.test_early_copies import ASKING, IN_A_POOL, TERMINATED
from tests.support.loops import Loop
from tests.support.processes import python


@pytest.fixture
def client(instrumented, llm):
    with openai.OpenAI(base_url=f"{llm}/v1", api_key="test") as client:
        yield client


def spooled(captures):
    return list(captures.base.rglob("*.entry"))


def test_a_loop_that_ends_is_uploaded_once_and_replaces_nothing(s3, client, captures):
    loop = Loop(client).step()
    assert (flush_captures(30), len(spooled(captures)), s3.proxy.seen) == (True, 1, [])
    loop.step()
    assert (flush_captures(30), spooled(captures), calls_in(s3)) == (True, [], [2])
    assert [upload.headers["If-None-Match"] for upload in s3.capture_uploads()] == ["*"]


def test_another_process_sends_it_only_once_its_own_is_dead(s3, start, llm):
    waiting = start(ASKING + "ask(0); print('asked'); input()", llm)
    assert waiting.stdout.readline() == "asked\n"
    assert (flush_captures(30), s3.tree()) == (True, {})
    agent.ask("wakes the uploader")
    assert (flush_captures(30), calls_in(s3)) == (True, [1])
    waiting.kill()
    waiting.wait()
    assert (flush_captures(30), calls_in(s3)) == (True, [1, 1])


def test_a_pools_parent_sends_what_its_terminated_workers_left(s3, llm, captures):
    python(PATIENT + IN_A_POOL, llm)
    assert (calls_in(s3), spooled(captures)) == ([1] * 40, [])


def test_a_listing_is_whole_although_another_thread_adopts_the_same_copies(s3, llm, monkeypatch):
    python(TERMINATED, llm, check=False)

    def as_second(source, target):
        os.rename(source, target)  # The other thread's move.
        os.rename(source, target)

    monkeypatch.setattr(os, "replace", as_second)
    assert backlog(s3.uri)[1] == 5


def test_the_whole_loop_replaces_a_copy_that_was_sent_while_its_process_lived(s3, client, captures):
    loop = Loop(client).step()
    [copy] = spooled(captures)
    copy.rename(copy.parents[2] / copy.name)  # As another process does on a file system without locks.
    assert (flush_captures(30), calls_in(s3)) == (True, [1])
    loop.step()
    assert (flush_captures(30), calls_in(s3)) == (True, [2])


@pytest.mark.parametrize("moves", [0, 1, 2])
def test_a_kill_while_the_loop_ends_leaves_exactly_one_entry(moves, s3, llm, captures):
    killed = f"""
ask(0)
moves = iter(range({moves}))
sys.addaudithook(lambda event, _: event == "os.rename" and next(moves, None) is None and os._exit(0))
"""
    python(ASKING + killed, llm)
    assert len(spool.captures_among(map(str, spooled(captures)))) == 1
    configure(sink=os.environ["EVALSHIFT_CAPTURE_STORE"])
    assert (flush_captures(30), calls_in(s3)) == (True, [1])


def test_a_run_that_is_lost_leaves_nothing_in_the_spool(s3, client, captures):
    configure(redact=lambda value: 1 / 0 if "shipped" in str(value) else value)
    loop = Loop(client).step()
    assert len(spooled(captures)) == 1
    loop.step()
    lifecycle.finish()
    assert (spooled(captures), s3.tree(), stats()["lost"]) == ([], {}, {"redactor_failed": 1})


def test_no_early_copy_stays_in_the_spool_if_the_loop_ends_in_another_sink(s3, client, captures):
    loop = Loop(client).step()
    configure(sink=(sink := MemorySink()))
    loop.step()
    assert (spooled(captures), len(sink.captures)) == ([], 1)


def test_the_early_copies_of_a_killed_process_are_shown_as_waiting(s3, llm):
    python(TERMINATED, llm, check=False)
    assert backlog(os.environ["EVALSHIFT_CAPTURE_STORE"])[1] == 5


def test_erasing_reaches_waiting_rejected_and_early_entries(s3, client, captures):
    s3.proxy.answer = lambda request: 503
    for question in ("ada 1", "ada 2", "bob"):
        agent.ask(question)
    spool.set_aside(str(min(spooled(captures))))
    Loop(client, "ada 3").step()
    assert spool.erase(str(captures.base), lambda capture: "ada " in json.dumps(capture)) == 3
    assert [b"bob" in path.read_bytes() for path in spooled(captures)] == [True]
    s3.proxy.answer = None
