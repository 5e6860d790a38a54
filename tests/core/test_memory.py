"""Limits are in bytes of real memory, and a loop holds each of its messages once."""

import gc
import tracemalloc

import pytest

from evalshift_otel import capture, record_model_call, stats
from evalshift_otel._internal import limits

PROMPTS = {
    "one emoji": lambda n: [{"role": "user", "content": f"{n} 🙂 {'x' * 20_000}"}],
    "short messages": lambda n: [{"role": "user", "content": f"{n} {i}"} for i in range(300)],
    "numbers": lambda n: [{"role": "user", "content": [n * 1000.5 + i for i in range(2000)]}],
}


@pytest.fixture
def memory():
    """Returns the bytes allocated since the test began, and still held."""
    tracemalloc.start()
    yield lambda: (gc.collect(0), tracemalloc.get_traced_memory()[0])[1]
    tracemalloc.stop()


@pytest.mark.parametrize("prompt", PROMPTS.values(), ids=PROMPTS)
def test_runs_in_progress_hold_no_more_than_the_limit_and_not_far_less(prompt, memory, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_BYTES", 2 * limits.MIB)

    @capture.agent(suite="s", tools=[])
    def agent(n):
        record_model_call(model_id="m", input=prompt(n))
        yield

    next(agent(0))
    before, runs = memory(), [agent(n) for n in range(80)]
    for run in runs:
        next(run)
    assert limits.OPEN_BYTES / 2 < memory() - before < limits.OPEN_BYTES * 2
    assert stats()["lost"]["too_many_open"] > 20
