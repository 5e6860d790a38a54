"""One measurement in a process of its own: `python -m benchmarks.measure NAME ARGUMENT...` prints JSON."""

import importlib
import json
import os
import resource
import statistics
import sys
import time
import timeit
from collections import Counter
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
    sample = next(suite.iterdir()).read_bytes()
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
    newest = max(suite.iterdir(), key=lambda path: path.stat().st_mtime_ns).read_text()
    assert len(list(suite.iterdir())) == (count + 6 if setting == FILLING else files), (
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


def idle(package, state, kind):
    """A decorated call that is not recorded."""
    sdk = importlib.import_module(package)
    if state == "gate off":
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


def hooked(instrumentor, chunks):
    from benchmarks.hooked import added_cpu

    return {"cpu": added_cpu(instrumentor, chunks)}


def hooked_loop(instrumentor, rounds):
    from benchmarks.hooked import tool_loop

    return tool_loop(instrumentor, rounds)


def unhooked(library):
    from benchmarks.hooked import other_request

    return {"cpu": other_request(library)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
