"""`python -m benchmarks.soak [SCENARIO...]`: memory over many runs, and the limits, under a memory cap."""

import contextvars
import itertools
import logging
import multiprocessing
import os
import resource
import sys
import tempfile
from collections import deque
from pathlib import Path

from benchmarks import workloads
from evalshift_otel._internal import limits

CAP = 2**30


class Nowhere:
    def write(self, envelope):
        return None


def to_files(otel):
    agent, make_input = workloads.build(otel, workloads.SMALL)
    return 20_000, lambda n: agent(*make_input(n))


def all_different(otel):
    otel.configure(sink=Nowhere())
    agent = otel.capture.agent(suite="s", tools=[])(
        lambda n: otel.record_model_call(model_id="m", input=str(n))
    )
    return 160_000, agent


def never_ending(otel, size=1000, count=40_000):
    # One that is dropped ends when it is collected, so each is held until long after it is given up.
    sessions = deque(maxlen=2 * limits.OPEN_RUNS)

    def begin(n):
        sessions.append(otel.capture.agent_session(suite="s", tools=[]))
        sessions[-1].__enter__()
        otel.record_model_call(model_id="m", input=f"{n} {'x' * size}")

    return count, lambda n: contextvars.Context().run(begin, n)


def never_ending_of_1_mb(otel):
    return never_ending(otel, size=10**6, count=3000)


def client_of(otel, reply):
    """The real client, whose server gives this reply to everything."""
    import httpx2
    import openai

    otel.EvalShiftInstrumentor().instrument(sink=Nowhere())
    ids = itertools.count()
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json={"id": f"r{next(ids)}", **reply}))
    return openai.OpenAI(
        api_key="test", base_url="http://127.0.0.1/v1", http_client=httpx2.Client(transport=transport)
    )


def responses(otel, output):
    """Each reply is held by its server."""
    create = client_of(otel, {"output": [output]}).responses.create
    return lambda n: create(model="m", input=f"{n} {'x' * 20_000}")


def unanswered_loops(otel):
    return 20_000, responses(otel, {"type": "function_call", "call_id": "c", "name": "t", "arguments": "{}"})


def held_history(otel):
    return 16_000, responses(otel, {"type": "message", "content": [{"type": "output_text", "text": "ok"}]})


def tool_calls(otel, texts, choice="auto"):
    """Each prompt is `texts(n)`, and each reply calls a tool."""
    call = {"id": "c", "type": "function", "function": {"name": "t", "arguments": "{}"}}
    reply = {"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    create = client_of(otel, {"choices": [reply]}).chat.completions.create
    tools = [{"type": "function", "function": {"name": "t", "parameters": {"type": "object"}}}]

    def ask(n):
        # As `messages`, the client's own pass over them would take most of the time.
        body = {"messages": [{"role": "user", "content": text} for text in texts(n)]}
        create(model="m", messages=[], tools=tools, tool_choice=choice, extra_body=body)

    return ask


def loops_of_80_kb_with_an_emoji(otel):
    return 3000, tool_calls(otel, lambda n: [f"{n} 🙂 {'x' * 80_000}"])


def loops_of_80_kb_in_short_messages(otel):
    return 3000, tool_calls(otel, lambda n: [f"{n} {i} ".ljust(52, "x") for i in range(1000)])


def forced_calls_of_40_kb(otel):
    return 8000, tool_calls(otel, lambda n: [f"{n} {'x' * 40_000}"], "required")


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
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def soak(scenario):
    os.environ["EVALSHIFT_CAPTURE"] = "1"
    logging.getLogger("evalshift").setLevel(logging.ERROR)
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    import evalshift_otel as otel

    count, step = scenario(otel)
    levels = [resident()]
    for n in range(count):
        step(n)
        if (n + 1) % (count // 4) == 0:
            levels.append(resident())
    limit, stats = SCENARIOS[scenario], otel.stats()
    outcome = ", ".join(
        f"{runs:,} {name}" for name, runs in {"written": stats["written"], **stats["lost"]}.items() if runs
    )
    shown = ", ".join(f"{level / limits.MIB:.0f}" for level in levels)
    cells = (
        scenario.__name__.replace("_", " "),
        f"{count:,}",
        shown,
        f"{limit // limits.MIB or ''}",
        outcome,
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    assert not limit or max(levels) - levels[0] < 2 * limit
    otel.configure(sink=Nowhere())  # What is still open ends at exit.


# Each with the bytes that it may hold, if it reaches such a limit.
SCENARIOS = {
    to_files: 0,
    all_different: 0,
    never_ending: 0,
    never_ending_of_1_mb: limits.OPEN_BYTES,
    unanswered_loops: limits.WAITING_BYTES + limits.HISTORY_BYTES,
    held_history: limits.HISTORY_BYTES,
    loops_of_80_kb_with_an_emoji: limits.WAITING_BYTES,
    loops_of_80_kb_in_short_messages: limits.WAITING_BYTES,
    forced_calls_of_40_kb: limits.WAITING_BYTES,
    text_of_200_mb: 0,
    a_trillion_items: 0,
    a_million_spans: 0,
}

if __name__ == "__main__":
    print("| Scenario | Runs | Resident MiB, at first and after each quarter | Limit, MiB | Outcome |")
    print("|---|--:|---|--:|---|", flush=True)
    for scenario in [globals()[name] for name in sys.argv[1:]] or SCENARIOS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["EVALSHIFT_DIR"] = folder
            process = multiprocessing.Process(target=soak, args=(scenario,))
            process.start()
            process.join()
            assert process.exitcode == 0
