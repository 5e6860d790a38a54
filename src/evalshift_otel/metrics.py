"""The counts of `stats()` as a metric on the host's meter provider, whenever that appears."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

from evalshift_otel import __version__, attributes, outcomes


def _observe(options: CallbackOptions) -> Iterator[Observation]:
    for (outcome, reason), runs in outcomes.tally().items():
        yield Observation(runs, {"evalshift.outcome": outcome, "evalshift.reason": reason.name})


@cache
def publish() -> None:
    metrics.get_meter(attributes.SCOPE, __version__).create_observable_counter(
        "evalshift.runs", [_observe], unit="{run}", description="Agent runs, by what became of them."
    )
