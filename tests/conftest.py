import os

import pytest
from hypothesis import HealthCheck, settings
from opentelemetry import trace
from opentelemetry.util._once import Once

from offline import OFFLINE

for name in [
    name for name in os.environ if name.startswith(("EVALSHIFT_", "OTEL_", "OPENAI_", "ANTHROPIC_"))
]:
    del os.environ[name]
os.environ.update(OFFLINE)

pytest.register_assert_rewrite("tests.support")

import fake_llm  # noqa: E402
from evalshift_otel import EvalShiftInstrumentor, reset_config, stats  # noqa: E402
from evalshift_otel._internal import lifecycle, limits, outcomes  # noqa: E402
from evalshift_otel.settings.configuration import Configuration  # noqa: E402
from evalshift_otel_exporters.runtime import Runtime  # noqa: E402
from evalshift_otel_instrumentors.recording import declared  # noqa: E402
from tests.support.captures import Captures  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def captures(tmp_path, monkeypatch, request):
    """Capture is on, into a folder of the test's own. A test that trips the fault guard unasked fails."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVALSHIFT_CAPTURE", "1")
    # OpenTelemetry lets a process set its provider once; here each test may.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(declared, "suites", set())
    monkeypatch.setattr(declared, "tools", {})
    monkeypatch.setattr(declared, "unreliable", False)
    monkeypatch.setattr(limits, "LOOP_WAIT_SECONDS", 60.0)  # A busy machine must not pass for a hung disk.
    reset_config()
    outcomes.reset()
    with Runtime(Configuration()).in_use():
        yield Captures(tmp_path / ".evalshift")
        lifecycle.finish()
    if EvalShiftInstrumentor().is_instrumented_by_opentelemetry:
        EvalShiftInstrumentor().uninstrument()
    faults = stats()["lost"].get("internal_fault")
    assert not faults or request.node.get_closest_marker("faults"), "the fault guard was tripped"


@pytest.fixture
def instrumented():
    EvalShiftInstrumentor().instrument()


@pytest.fixture
def llm():
    """The base URL of a loopback model server."""
    with fake_llm.serve() as url:
        yield url
