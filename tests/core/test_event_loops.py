"""An event loop never waits for a disk or a sink that is slow."""

import asyncio
import threading

import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from evalshift_otel import EvalShiftSpanExporter, FileSink, capture, configure, flush_captures, stats
from evalshift_otel._internal import lifecycle, limits
from tests.core.test_one_path import third_party_agent
from tests.support.hosts import Host
from tests.support.processes import python
from tests.support.recording import ask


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
