"""`python -m benchmarks [SECTION...]`: each figure is the median of alternating processes."""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from dataclasses import astuple, replace
from pathlib import Path

from benchmarks import workloads
from benchmarks.measure import CAP, FILLING, HOSTED

OURS, PEER = "evalshift_otel", "evalshift"
REPEATS = 3
RUNS = {"small": 600, "typical": 300, "large": 30}


def python(*arguments, capture="1"):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("EVALSHIFT_", "OTEL_"))}
    env.update(EVALSHIFT_CAPTURE=capture, PYTHONPATH=str(Path(__file__).parents[1]))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *arguments]
        return json.loads(
            subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, check=True).stdout
        )


def measure(name, *variants, repeats=REPEATS):
    """For each variant's arguments, the median of each figure."""
    rounds = [
        [python("-m", "benchmarks.measure", name, json.dumps(v)) for v in variants] for _ in range(repeats)
    ]
    return [
        {key: statistics.median(r[key] for r in results) for key in results[0]}
        for results in zip(*rounds, strict=True)
    ]


def table(*header):
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def versus(ours, peer, scale, digits=2):
    return f"{ours * scale:.{digits}f} / {peer * scale:.{digits}f} ({peer / ours:.1f}x)"


def runs():
    table("Run: ours / peer (peer over ours)", "CPU, ms", "p50, ms", "p99, ms", "Peak memory, MB")
    for setting, specs in ((None, workloads.ALL), (FILLING, [workloads.LARGE]), (HOSTED, workloads.ALL[:2])):
        for spec in specs:
            options = (astuple(spec), RUNS[spec.name], CAP, setting)
            ours, peer = measure("runs", (OURS, *options), (PEER, *options))
            times = [versus(ours[key], peer[key], 1e3) for key in ("cpu", "p50", "p99")]
            row(
                ", ".join(filter(None, (spec.name, setting))),
                *times,
                versus(ours["memory"], peer["memory"], 1e-6, 0),
            )


def contents():
    table("Ours / peer (peer over ours)", "CPU, ms")
    ours, peer = measure("chat", (OURS, 20), (PEER, 20))
    row("A turn of a chat", versus(ours["cpu"], peer["cpu"], 1e3))
    for kind in ("prose", "integers", "escaped CJK", "rows with emails and phones"):
        ours, peer = measure("bulk", (OURS, kind), (PEER, kind))
        row(f"A run with 1 MB of {kind}", versus(ours["cpu"], peer["cpu"], 1e3, 0))


def idle():
    table("Not recording", "Ours / peer (peer over ours)")
    for state in ("capture off", "sampled out"):
        for kind in ("agent", "tool"):
            ours, peer = measure("idle", (OURS, state, kind), (PEER, state, kind))
            row(f"Decorated {kind}, {state}, us", versus(ours["cpu"], peer["cpu"], 1e6))
    for statement in ("import {}", "from {} import capture, record_model_call"):
        program = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        rounds = [[python("-c", program.format(p), capture="0") for p in (OURS, PEER)] for _ in range(9)]
        row(
            f"`{statement.format('...')}`, capture off, ms",
            versus(*map(statistics.median, zip(*rounds, strict=True)), 1e3),
        )


def hooks():
    names = ("evalshift-otel", "openinference", "genai-openai")
    table("Added CPU per `openai` call, us", *names)
    plain, short, long = [
        [r["cpu"] for r in measure("hooked", *[(name, n) for name in names])] for n in (0, 2, 202)
    ]
    row("Plain", *(f"{cpu * 1e6:.0f}" for cpu in plain))
    row("Plain, sampled out", f"{measure('hooked', (names[0], 0, False))[0]['cpu'] * 1e6:.0f}", "", "")
    row(
        "Per stream chunk",
        *(f"{(many - one) / 200 * 1e6:.1f}" for one, many in zip(short, long, strict=True)),
    )
    loops = measure("hooked_loop", *[(name, 100) for name in names], repeats=1)  # Each repeats itself.
    row("Per round, in a loop of 100", *(f"{r['cpu'] * 1e6:.0f}" for r in loops))
    row("Peak memory of that loop, MB", *(f"{r['memory'] / 1e6:.1f}" for r in loops))
    libraries = ("httpx2", "requests", "aiohttp", "botocore")
    table("Added CPU per request, us", *libraries)
    row(
        "No model call",
        *(f"{r['cpu'] * 1e6:.1f}" for r in measure("unhooked", *[(n,) for n in libraries])),
    )


def scaling():
    table("More", "CPU before, ms", "CPU after, ms", "Growth")

    def typical(count, **changes):
        return OURS, astuple(replace(workloads.TYPICAL, **changes)), count, CAP, FILLING

    pairs = {
        "messages (200, 2,000)": [typical(30, messages=n) for n in (200, 2000)],
        "spans (200, 2,000)": [typical(5, tool_calls=n) for n in (200, 2000)],
        "files in the suite (200, 2,000)": [(OURS, astuple(workloads.SMALL), 3000, n) for n in (200, 2000)],
    }
    results = {name: measure("runs", *variants) for name, variants in pairs.items()}
    for name, unit in (("hex", "0f"), ("base64url", "aZ-_9"), ("near-misses", "a@b eyJ-sk-")):
        results[f"{name} to mask (1 MB, 10 MB)"] = measure("masking", (unit, 10**6), (unit, 10**7))
    for name in ("check", "list"):
        counts = (name, 2000), (name, 20_000)
        results[f"captures for `{name}` (2,000, 20,000)"] = measure("command", *counts, repeats=1)
    short, long = measure("langgraph", (25,), (100,), repeats=1)
    results[f"LangGraph's rounds (25, 100), which send {long['sent'] / short['sent']:.0f}x the bytes"] = (
        short,
        long,
    )
    for name, (before, after) in results.items():
        row(
            name,
            f"{before['cpu'] * 1e3:.2f}",
            f"{after['cpu'] * 1e3:.2f}",
            f"{after['cpu'] / before['cpu']:.1f}x",
        )


print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
for section in sys.argv[1:] or ("runs", "contents", "idle", "hooks", "scaling"):
    globals()[section]()
