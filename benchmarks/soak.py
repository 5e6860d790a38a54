"""`python -m benchmarks.soak [SCENARIO...]`: memory over many runs, and the limits, under a memory cap."""

import contextvars
import logging
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import workloads

CAP = 2**30


class Nowhere:
    def write(self, envelope):
        return None


def to_files(otel):
    agent, make_input = workloads.build(otel, workloads.SMALL)
    return 100_000, lambda n: agent(*make_input(n))


def all_different(otel):
    otel.configure(sink=Nowhere())
    agent = otel.capture.agent(suite="s", tools=[])(
        lambda n: otel.record_model_call(model_id="m", input=str(n))
    )
    return 1_000_000, agent


def never_ending(otel, size=1000, count=100_000):
    def begin(n):
        otel.capture.agent_session(suite="s", tools=[]).__enter__()
        otel.record_model_call(model_id="m", input=f"{n} {'x' * size}")

    return count, begin


def never_ending_of_1_mb(otel):
    count, begin = never_ending(otel, size=10**6, count=3000)
    return count, lambda n: contextvars.Context().run(begin, n)


def responses(otel, output, count):
    """The real client, with each reply held by its server."""
    import httpx2
    import openai

    otel.EvalShiftInstrumentor().instrument(sink=Nowhere())
    ids = iter(range(count))
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, json={"id": f"r{next(ids)}", "output": [output]})
    )
    client = openai.OpenAI(
        api_key="test", base_url="http://127.0.0.1/v1", http_client=httpx2.Client(transport=transport)
    )
    return count, lambda n: client.responses.create(model="m", input=f"{n} {'x' * 20_000}")


def unanswered_loops(otel):
    return responses(otel, {"type": "function_call", "call_id": "c", "name": "t", "arguments": "{}"}, 50_000)


def held_history(otel):
    return responses(otel, {"type": "message", "content": [{"type": "output_text", "text": "ok"}]}, 50_000)


def one_value(otel, value):
    tool = otel.capture.tool(lambda: value)
    return 4, otel.capture.agent(suite="s")(lambda n: tool())


def text_of_200_mb(otel):
    return one_value(otel, "x" * 200 * 10**6)


def a_trillion_items(otel):
    return one_value(otel, [[[[0] * 1000] * 1000] * 1000] * 1000)


def a_million_spans(otel):
    tool = otel.capture.tool(lambda: None)
    return 4, otel.capture.agent(suite="s")(lambda n: any(tool() for _ in range(250_000)))


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def soak(scenario):
    os.environ["EVALSHIFT_CAPTURE"] = "1"
    logging.getLogger("evalshift").setLevel(logging.ERROR)
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    import evalshift_otel as otel

    count, step = scenario(otel)
    levels, started = [], time.process_time()
    for n in range(count):
        step(n)
        if (n + 1) % (count // 4) == 0:
            levels.append(f"{resident():.0f}")
    each, stats = (time.process_time() - started) / count * 1e3, otel.stats()
    outcome = ", ".join(
        f"{runs:,} {name}" for name, runs in {"written": stats["written"], **stats["lost"]}.items() if runs
    )
    cells = (scenario.__name__.replace("_", " "), f"{count:,}", ", ".join(levels), f"{each:.2f}", outcome)
    print(f"| {' | '.join(cells)} |", flush=True)
    otel.configure(sink=Nowhere())  # What is still open ends at exit.


SCENARIOS = [
    to_files,
    all_different,
    never_ending,
    never_ending_of_1_mb,
    unanswered_loops,
    held_history,
    text_of_200_mb,
    a_trillion_items,
    a_million_spans,
]

if __name__ == "__main__":
    print("| Scenario | Runs | Resident MiB after each quarter | CPU per run, ms | Outcome |")
    print("|---|--:|---|--:|---|", flush=True)
    for scenario in [globals()[name] for name in sys.argv[1:]] or SCENARIOS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["EVALSHIFT_DIR"] = folder
            process = multiprocessing.Process(target=soak, args=(scenario,))
            process.start()
            process.join()
            assert process.exitcode == 0
