"""A pytest plugin with one fixture. pytest imports it in every project, so it loads nothing until asked."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Iterator

    from evalshift_otel import CaptureEnvelope, MemorySink


@pytest.fixture
def evalshift_captures(monkeypatch: pytest.MonkeyPatch) -> Iterator[MemorySink]:
    """The captures that this test makes, in a `MemorySink`, with capture on and default settings.

    `.captures` holds the runs that have ended. `.flush()` first ends the test's tool loops that still wait
    for results, then returns all captures and forgets them. The masking key is fixed, so stand-ins are too.
    """
    from evalshift_otel import MemorySink
    from evalshift_otel._internal.guard import serially
    from evalshift_otel.settings import environment, switch
    from evalshift_otel.settings.configuration import Configuration
    from evalshift_otel.settings.environment import MaskKey
    from evalshift_otel_exporters.runtime import Runtime
    from evalshift_otel_instrumentors.tracing.tracker import tracker

    class Captures(MemorySink):
        def flush(self) -> list[CaptureEnvelope]:
            serially(runtime.pipeline.expire)
            return super().flush()

    for variable in environment.VARIABLES.values():
        monkeypatch.delenv(variable.name, raising=False)
    monkeypatch.setenv(switch.VARIABLE, "1")
    sink = Captures()
    with Runtime(Configuration(sink=sink, mask_key=MaskKey("pytest"))).in_use() as runtime:
        yield sink
        tracker.finish()  # A run that the test left open must not reach the real sink at exit.
