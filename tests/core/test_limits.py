"""Past a limit a run is dropped whole and counted, and the application notices nothing."""

import asyncio
import gc
import multiprocessing
import os
import time

import pytest

from evalshift_otel import FileSink, capture, configure, stats
from evalshift_otel._internal import lifecycle, limits
from evalshift_otel._internal.bounded import Recent
from tests.support.captures import events, gap, kinds
from tests.support.hosts import Host
from tests.support.processes import python
from tests.support.recording import ask, run, warnings


@capture.tool
def echo(value):
    return value


def nested(depth, width=1):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: "x" * (limits.BYTES_PER_RUN + 1), "too_large"),
        (lambda: "\0" * (limits.BYTES_PER_RUN // 8), "too_large"),  # Small until it is escaped.
        (lambda: [0] * 10**7, "too_large"),
        (lambda: nested(4, width=1000), "too_large"),  # Small in memory, and 10**12 items as JSON.
        (lambda: nested(10_000), "too_deep"),
    ],
    ids=range(5),
)
def test_a_value_past_a_limit_loses_its_run_and_not_the_next(make, reason, captures, caplog):
    value = make()
    with capture.agent_session(suite="s"):
        ask("hi")
        assert echo(value) is value
        ask("hi")
    run("next")
    assert stats() == {"written": 1, "skipped": {}, "incomplete": {}, "lost": {reason: 1}}
    assert len(warnings(caplog)) == 1


def test_a_run_with_too_many_spans_is_dropped_and_the_host_still_gets_them(captures, monkeypatch):
    monkeypatch.setattr(limits, "SPANS_PER_RUN", 10)
    host = Host()
    with capture.agent_session(suite="s"):
        for n in range(30):
            echo(n)
    assert (captures.all(), stats()["lost"], len(host.spans())) == ([], {"too_large": 1}, 31)


@pytest.mark.parametrize(("limit", "value"), [("OPEN_RUNS", 2), ("OPEN_BYTES", 30_000)])
def test_with_too_many_open_runs_the_oldest_is_dropped(limit, value, captures, monkeypatch):
    monkeypatch.setattr(limits, limit, value)

    @capture.agent(suite="s")
    def agent(n):
        ask(str(n) * 10_000)
        yield

    runs = [agent(n) for n in range(3)]
    for step in (next, list):
        for each in runs:
            step(each)
    assert [events(written)[0]["input"][0]["content"][0] for written in captures.all()] == ["1", "2"]
    assert stats()["lost"] == {"too_many_open": 1}


def test_a_task_that_outlasts_the_deadline_makes_the_run_incomplete(captures, monkeypatch):
    monkeypatch.setattr(limits, "STRAGGLER_SECONDS", 0)

    @capture.tool
    async def slow():
        deadline = time.monotonic() + 30
        while not stats()["written"] and time.monotonic() < deadline:
            await asyncio.sleep(0.05)

    async def main():
        with capture.agent_session(suite="s"):
            ask("hi")
            task = asyncio.create_task(slow())
            await asyncio.sleep(0)
        await task

    asyncio.run(main())
    assert gap(captures.one()) == "unfinished"


def test_a_run_still_going_at_exit_is_written_as_incomplete(captures):
    result = python("""
        import threading
        from evalshift_otel import capture
        from tests.support.recording import ask

        @capture.agent(suite="s")
        def agent():
            ask("hi")
            asked.set()
            threading.Event().wait()

        asked = threading.Event()
        threading.Thread(target=agent, daemon=True).start()
        asked.wait()
    """)
    assert gap(captures.one()) == "unfinished"
    assert "unfinished" in result.stderr


def test_a_run_that_the_collector_ends_in_the_middle_of_a_write_is_written_after_it(captures):
    @capture.agent(suite="s")
    def agent():
        ask("collected", requested_tool_calls=[])
        yield

    class Collecting(FileSink):
        def write(self, envelope):
            gc.collect()
            return super().write(envelope)

    configure(sink=Collecting())
    gc.disable()
    try:
        cycle = [agent()]
        next(cycle[0])
        cycle.append(cycle)
        del cycle
        run("written")
    finally:
        gc.enable()
    assert len(captures.all()) == 2


def in_child(n):
    echo("belongs to no run")
    run(f"child {n}")
    os._exit(0 if stats()["written"] == 1 else 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_afresh_and_leaves_open_runs_to_its_parent(captures):
    run("before")
    with capture.conversation("the parent's"), capture.agent_session(suite="parent"):
        children = [multiprocessing.get_context("fork").Process(target=in_child, args=(n,)) for n in range(3)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        ask("hi")
    lifecycle.finish()
    assert [child.exitcode for child in children] == [0] * 3
    assert len({events(written)[0]["metadata"]["evalshift"]["trace_id"] for written in captures.all()}) == 5
    assert {written["conversation_id"] for written in captures.all("s")} == {None}
    assert kinds(captures.one("parent")) == ["model_call"]


def test_a_bounded_mapping_forgets_its_oldest_entries():
    recent = Recent(3, size=10)
    for key, size in zip("abcbd", (1, 1, 1, 1, 1), strict=True):
        recent.put(key, key, size)
    assert recent.values() == ["c", "b", "d"]
    recent.put("e", "e", 9)
    assert recent.values() == ["d", "e"]
