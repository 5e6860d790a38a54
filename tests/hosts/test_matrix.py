"""Under each host the application does and logs the same with us as without, and every run is stored."""

import json
import re
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

import pytest

import fake_llm
from tests.hosts.hosts import HOSTS
from tests.support.processes import BIN, python

ROUNDS = {"loop": 2, "structured": 1, "router": 1, "stream": 1}
JOBS = [f"{kind}-{number}" for number in range(3) for kind in (*ROUNDS, "https")]
INSTRUMENT = [BIN / "opentelemetry-instrument"]
INTERRUPTED = "evalshift-otel: A run was lost (interrupted)"
# One worker takes all of a host's tests, which share the run without us.
EACH_HOST = [pytest.param(host, marks=pytest.mark.xdist_group(host)) for host in HOSTS]

_without_us = {}


@pytest.fixture
def observe(llm, monkeypatch):
    """Runs a host. Gives its results, its exit status and its log, in which all numbers are alike."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{llm}/v1")

    def observe(host, launcher):
        llm.script.append(fake_llm.Canned(status=400))
        with open("log", "w") as log:
            results, status = HOSTS[host](launcher, [["refused-0"], JOBS], log)
        text = re.sub(r"0x[0-9a-f]+|\d[\d.]*", "0", Path("log").read_text().replace(str(Path.cwd()), "."))
        return results, status, Counter(line for line in text.splitlines() if INTERRUPTED not in line)

    return observe


@pytest.fixture
def without_us(host, observe):
    if host not in _without_us:
        Path("without").mkdir()
        with chdir("without"), pytest.MonkeyPatch.context() as patch:
            patch.delenv("EVALSHIFT_CAPTURE")
            patch.setenv("WITHOUT_US", "1")
            results, _, log = _without_us[host] = observe(host, [])
        assert [job for job, result in results.items() if result.startswith("raised")] == ["refused-0"]
        assert any("loop-0: Order" in line for line in log)
    return _without_us[host]


def assert_same(with_us, without_us):
    (*outcome, log), (*usual_outcome, usual_log) = with_us, without_us
    assert outcome == usual_outcome
    assert log == usual_log, f"added: {log - usual_log}, missing: {usual_log - log}"


def rounds_by_job(captures):
    found = []
    for capture in map(json.loads, captures):
        calls = [event for event in capture["trace"]["events"] if event["type"] == "model_call"]
        if job := re.search(rf"\b({'|'.join(ROUNDS)})-\w+", json.dumps(calls)):
            found.append((job[0], len(calls)))
    return sorted(found)


def expected_rounds(results):
    return sorted((job, ROUNDS[kind]) for job in results if (kind := job.partition("-")[0]) in ROUNDS)


@pytest.mark.parametrize("host", EACH_HOST)
def test_with_local_files(host, without_us, observe, captures):
    assert_same(observe(host, INSTRUMENT), without_us)
    assert rounds_by_job(path.read_bytes() for path in captures.paths()) == expected_rounds(without_us[0])


@pytest.mark.parametrize("host", EACH_HOST)
def test_with_a_slow_bucket_and_a_capture_left_by_an_earlier_process(host, without_us, observe, s3):
    s3.proxy.flowing.clear()
    python("import os, tests.buckets.agent as agent; agent.ask('stream-left'); os._exit(0)")
    s3.proxy.flowing.set()
    s3.proxy.answer = lambda request: time.sleep(0.2)

    assert_same(observe(host, INSTRUMENT), without_us)
    if host == "sigterm":  # No process is left to empty the spool, so that falls to the next.
        python("import evalshift_otel as e; e.EvalShiftSpanExporter(); assert e.flush_captures(60)")

    stored = rounds_by_job(data for path, data in s3.tree().items() if path.startswith("captures/"))
    assert stored == expected_rounds([*without_us[0], "stream-left"])


@pytest.mark.parametrize("host", ["uvicorn", "gunicorn-gevent"])
def test_a_graceful_stop_gives_every_waiting_loop_to_a_slow_sink(host, llm, captures, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{llm}/v1")
    monkeypatch.setenv("SLOW_SINK", "1")
    waiting = [f"router-{number}" for number in range(20)]
    with open("log", "w") as log:
        HOSTS[host](INSTRUMENT, [waiting[:1], waiting[1:]], log)  # The client forks once, on its first call.
    assert rounds_by_job(path.read_bytes() for path in captures.paths()) == expected_rounds(waiting)


@pytest.mark.parametrize("host", EACH_HOST[-1:])
def test_with_the_gate_off_a_decorated_function_still_goes_to_workers(host, without_us, observe, monkeypatch):
    monkeypatch.delenv("EVALSHIFT_CAPTURE")
    assert_same(observe(host, []), without_us)
    assert not Path(".evalshift").exists()
