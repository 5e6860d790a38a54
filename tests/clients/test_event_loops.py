"""An event loop never waits for a disk or a sink that is slow."""

import asyncio
import threading

import openai
import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from evalshift_otel import (
    EvalShiftSpanExporter,
    FileSink,
    MemorySink,
    capture,
    configure,
    flush_captures,
    stats,
)
from evalshift_otel._internal import lifecycle, limits
from evalshift_otel_exporters.sinks import off_loop
from tests.clients.test_early_copies import ASKING
from tests.core.test_one_path import third_party_agent
from tests.support.hosts import Host
from tests.support.loops import Loop
from tests.support.processes import python
from tests.support.recording import ask, run


@capture.agent(suite="s")
async def agent(question):
    await asyncio.sleep(0)
    ask(question)


@pytest.fixture
def disk(monkeypatch, captures):
    """Writes hang until this is set."""
    back = threading.Event()
    back.is_reached = threading.Event()

    class Hanging(FileSink):
        def write(self, envelope):
            back.is_reached.set()
            assert back.wait(60)
            return super().write(envelope)

    monkeypatch.setattr(limits, "LOOP_WAIT_SECONDS", 0.05)
    configure(sink=Hanging(captures.base))
    yield back
    back.set()


def serve(requests):
    async def main():
        await asyncio.gather(*(agent(f"question {n}") for n in range(requests)))

    asyncio.run(main())


def test_on_a_healthy_disk_the_file_exists_when_the_run_returns(captures):
    async def main():
        for number in range(1, 20):
            await agent(str(number))
            assert len(captures.paths()) == number

    asyncio.run(main())


def test_runs_return_while_the_disk_hangs_and_are_stored_when_it_is_back(disk, captures):
    serve(50)
    assert (captures.all(), flush_captures(0.01)) == ([], False)
    disk.set()
    assert flush_captures()
    assert (len(captures.all()), stats()["written"], stats()["lost"]) == (50, 50, {})


def test_behind_a_stock_processor_a_thread_that_waits_for_the_disk_holds_up_no_loop(disk, captures):
    host = Host(make_global=False)
    host.provider.add_span_processor(SimpleSpanProcessor(EvalShiftSpanExporter()))
    waiting = threading.Thread(target=third_party_agent, args=(host.tracer, "on a thread"))
    waiting.start()
    assert disk.is_reached.wait(60)

    async def main():
        third_party_agent(host.tracer, "on the loop")

    serving = threading.Thread(target=asyncio.run, args=(main(),))
    serving.start()
    serving.join(10)
    assert not serving.is_alive()
    disk.set()
    waiting.join()
    assert flush_captures() and len(captures.all()) == 2


def test_what_piles_up_behind_a_hung_disk_is_bounded_and_counted(disk, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_RUNS", 5)
    monkeypatch.setattr(limits, "EXIT_SECONDS", 0.01)
    serve(8)
    assert stats()["lost"] == {"sink_stalled": 3}
    lifecycle.finish()
    assert stats()["lost"] == {"sink_stalled": 8}


def test_what_a_slow_sink_has_yet_to_take_is_stored_at_exit(captures):
    python("""
        import asyncio, time
        from evalshift_otel import FileSink, capture, configure
        from tests.support.recording import run

        class Slow(FileSink):
            def write(self, envelope):
                time.sleep(0.2)
                return super().write(envelope)

        async def main():
            for question in "abc":
                run(question)

        configure(sink=Slow())
        asyncio.run(main())
    """)
    assert len(captures.all()) == 3


@pytest.fixture
def held_up(monkeypatch):
    """A sink whose first write hangs until `go` is set."""

    class HeldUp(MemorySink):
        is_reached, go = threading.Event(), threading.Event()

        def write(self, envelope):
            if not self.is_reached.is_set():
                self.is_reached.set()
                assert self.go.wait(60)
            super().write(envelope)

    monkeypatch.setattr(limits, "LOOP_WAIT_SECONDS", 0.05)
    configure(sink=(sink := HeldUp()))
    yield sink
    sink.go.set()


def test_a_thread_waits_for_its_own_write_and_not_for_the_queue(held_up):
    serve(150)
    assert held_up.is_reached.wait(60)
    asyncio.run(asyncio.to_thread(run, "on a thread"))
    assert [envelope.trace.events[0].input[0]["content"] for envelope in held_up.captures] == ["on a thread"]
    held_up.go.set()
    assert (flush_captures(), len(held_up.captures)) == (True, 151)


def test_a_loop_that_begins_in_the_queue_and_ends_on_a_thread_is_one_run(held_up, instrumented, llm):
    serve(1)
    assert held_up.is_reached.wait(60)

    async def main():
        loop = Loop(client).step()
        await asyncio.to_thread(loop.step)

    with openai.OpenAI(base_url=f"{llm}/v1", api_key="test") as client:
        asyncio.run(main())
    [envelope] = held_up.captures
    assert [event.type for event in envelope.trace.events].count("model_call") == 2


def test_a_loop_neither_masks_a_large_table_nor_waits_for_that(captures, monkeypatch):
    table = "\n".join(f"user{n}@bluefox.com,+1 415 867 {n % 10_000:04}" for n in range(14_000))
    threads, loop_went_on = set(), threading.Event()

    def redact(value):
        threads.add(threading.current_thread())
        assert loop_went_on.wait(60)
        return value

    async def main():
        monkeypatch.setattr(off_loop.OffLoop, "_patient_from", 0.0)
        await agent(table)
        loop_went_on.set()

    monkeypatch.setattr(limits, "LOOP_WAIT_SECONDS", 0.05)
    configure(redact=redact)
    asyncio.run(main())
    assert off_loop.OffLoop._patient_from == 0.0  # Any wait would have drawn on it.
    assert (flush_captures(), len(captures.all())) == (True, 1)
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize("start", ["asyncio.run(main())", "ask(0)"])
def test_exit_is_bounded_whatever_the_sink_does_and_counts_what_is_left(llm, start):
    program = f"""
import asyncio, atexit, threading
atexit.register(lambda: print(evalshift_otel.stats()["lost"]))
{ASKING}
from evalshift_otel._internal import limits
from tests.support.recording import run

class Hanging:
    def write(self, envelope):
        threading.Event().wait()

async def main():
    run()
    ask(0)

limits.EXIT_SECONDS = 0.2
evalshift_otel.configure(sink=Hanging())
{start}
"""
    assert python(program, llm).stdout == f"{{'sink_stalled': {1 + ('main' in start)}}}\n"


def test_a_run_that_does_not_wait_starts_no_thread():
    program = (
        "import threading; from tests.support.recording import run; run(); print(threading.active_count())"
    )
    assert python(program).stdout == "1\n"


def test_a_write_that_ends_after_the_time_at_exit_is_not_lost(disk, captures, monkeypatch):
    monkeypatch.setattr(limits, "EXIT_SECONDS", 0.01)
    serve(3)
    assert disk.is_reached.wait(60)
    lifecycle.finish()
    disk.set()
    flush_captures()
    assert (len(captures.all()), stats()["written"], stats()["lost"]) == (1, 1, {"sink_stalled": 2})


def test_a_loop_whose_end_is_abandoned_at_exit_takes_its_early_copy_with_it(
    instrumented, llm, captures, monkeypatch
):
    go = threading.Event()

    async def main():
        await agent("holds up the queue")
        loop.step()

    monkeypatch.setattr(limits, "LOOP_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(limits, "EXIT_SECONDS", 0.01)
    configure(redact=lambda value: value if "holds up" not in str(value) or go.wait(60) else None)
    with openai.OpenAI(base_url=f"{llm}/v1", api_key="test") as client:
        loop = Loop(client).step()
        [early] = captures.paths()
        asyncio.run(main())
    lifecycle.finish()
    go.set()
    flush_captures()
    assert (early.exists(), stats()["lost"]) == (False, {"sink_stalled": 1})


def test_exit_is_bounded_although_the_disk_hangs_under_the_default_sink():
    python("""
        import asyncio, os, threading
        from evalshift_otel._internal import limits
        from tests.support.recording import run

        async def main():
            run("hangs")

        run("stored")
        limits.EXIT_SECONDS = 0.2
        os.stat = os.access = lambda *_, **__: threading.Event().wait()
        asyncio.run(main())
    """)
