"""One measurement in a process of its own: `python -m benchmarks.measure NAME ARGUMENT...` prints JSON."""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
import timeit
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks import workloads

CAP = 200
FILLING, HOSTED = "while the suite fills", "host provider"


def runs(package, workload, count, files=CAP, setting=None):
    """Whole runs with default settings, into a suite that is at its cap unless it is filling."""
    sdk = importlib.import_module(package)
    if package == "evalshift_otel" and setting == HOSTED:
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        trace.set_tracer_provider(TracerProvider())
    spec = workloads.Workload(*workload)
    if files != CAP:
        sdk.configure(max_captures=files)
    agent, make_input = workloads.build(sdk, spec)
    for n in range(5):
        agent(*make_input(n))
    suite = Path(".evalshift/captures", spec.name)
    sample = next(suite.glob("cap_*")).read_bytes()
    for n in range(0 if setting == FILLING else files - 5):
        (suite / f"cap_{n:032x}.json").write_bytes(sample)
    if package == "evalshift_otel":  # The files above are another writer's, as far as our index knows.
        sdk.reset_config()
        sdk.configure(max_captures=files)
    agent(*make_input(5))

    cpu, wall = 0.0, []
    for n in range(6, count + 6):
        arguments = make_input(n)
        started, spent = time.perf_counter(), time.process_time()
        agent(*arguments)
        cpu += time.process_time() - spent
        wall.append(time.perf_counter() - started)
    newest = max(suite.glob("cap_*"), key=lambda path: path.stat().st_mtime_ns).read_text()
    assert len(list(suite.glob("cap_*"))) == (count + 6 if setting == FILLING else files), (
        "retention did not hold"
    )
    assert f"order {count + 5}?" in newest, "the last run is not there"
    assert "Reach me at" in newest and "@example.com" not in newest, "the last run is not masked"
    events = Counter(event["type"] for event in json.loads(newest)["trace"]["events"])
    is_whole = (events["model_call"], events["tool_call"]) == (spec.model_calls, spec.tool_calls)
    assert is_whole and not events["error"] and '"shortened"' not in newest, "the last run is not whole"
    return {
        "cpu": cpu / count,
        "p50": statistics.median(wall),
        "p99": statistics.quantiles(wall, n=100, method="inclusive")[98],
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024),
    }


def chat(package, turns):
    """CPU per turn. The first conversations take the suite to its cap."""
    prepare = workloads.chat(importlib.import_module(package), turns)
    spent = [_cpu(prepare(seed)) for seed in range(CAP // turns + 15)]
    assert sum(1 for _ in Path(".evalshift/captures").rglob("cap_*.json")) == CAP, "turns are missing"
    return {"cpu": statistics.mean(spent[-15:]) / turns}


def bulk(package, kind):
    """A run whose tool returns 1 MB that no earlier run has seen."""
    sdk = importlib.import_module(package)
    results = [workloads.bulk(kind, seed) for seed in range(4)]

    @sdk.capture.tool
    def fetch(page: int):
        return results[page]

    @sdk.capture.agent(suite="bulk", redact=True, tools=workloads.tool_schemas(1))
    def agent(page):
        question = [{"role": "user", "content": f"Read page {page}."}]
        request = {"name": "fetch", "arguments": {"page": page}}
        tools = [{**workloads.tool_schemas(1)[0], "name": "fetch"}]
        call = partial(sdk.record_model_call, model_id="gpt-4o", tools=tools, input=question)
        call(output="", requested_tool_calls=[request])
        fetch(page)
        call(output="Done.", requested_tool_calls=[])

    spent = [_cpu(partial(agent, page)) for page in range(4)]
    sizes = [path.stat().st_size for path in Path(".evalshift/captures").rglob("cap_*.json")]
    assert len(sizes) == 4 and min(sizes) > 900_000, "a result is missing"
    return {"cpu": min(spent[1:])}


def command(name, count):
    """A command's CPU, start-up included, on a suite of `count` small captures."""
    import evalshift_otel

    evalshift_otel.configure(max_captures=None)
    agent, make_input = workloads.build(evalshift_otel, workloads.SMALL)
    for n in range(count):
        agent(*make_input(n))
    subprocess.run([Path(sys.executable).with_name("evalshift-otel"), name], check=True, capture_output=True)
    return {"cpu": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])}


def _cpu(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def idle(package, state, kind):
    """A decorated call that is not recorded."""
    sdk = importlib.import_module(package)
    if state == "capture off":
        del os.environ["EVALSHIFT_CAPTURE"]
    else:
        sdk.configure(sample_rate=1e-12)
    tool = sdk.capture.tool(lambda question: question)
    calls = 5000
    agent = sdk.capture.agent(suite="s", redact=True, tools=[])(lambda question: question)

    def timed(function):
        return (
            min(timeit.repeat(lambda: function("hi"), timer=time.process_time, number=calls, repeat=9))
            / calls
        )

    in_run = sdk.capture.agent(suite="s", redact=True, tools=[])(timed)
    return {"cpu": timed(agent) if kind == "agent" else in_run(tool)}


def masking(unit, size):
    from evalshift_otel import default_redactor

    text = unit * (size // len(unit)) + " ada@example.com"
    return {
        "cpu": min(timeit.repeat(lambda: default_redactor(text), timer=time.process_time, number=1, repeat=3))
    }


def hooked(instrumentor, chunks, is_kept=True):
    from benchmarks.hooked import added_cpu

    return {"cpu": added_cpu(instrumentor, chunks, is_kept)}


def langgraph(rounds):
    from benchmarks.hooked import graph_loop

    return graph_loop(rounds)


def hooked_loop(instrumentor, rounds):
    from benchmarks.hooked import tool_loop

    return tool_loop(instrumentor, rounds)


def unhooked(library):
    from benchmarks.hooked import other_request

    return {"cpu": other_request(library)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
