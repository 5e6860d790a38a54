"""The counts of `stats()` as metrics on the host's meter provider, whenever that appears."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

from evalshift_otel import __version__
from evalshift_otel._internal import outcomes
from evalshift_otel.model import attributes


def _observe(options: CallbackOptions) -> Iterator[Observation]:
    for (outcome, reason), runs in outcomes.tally().items():
        yield Observation(runs, {"evalshift.outcome": outcome, "evalshift.reason": reason.name})


def _observe_lost(options: CallbackOptions) -> Iterator[Observation]:
    yield Observation(sum(outcomes.stats()["lost"].values()))


@cache
def publish() -> None:
    meter = metrics.get_meter(attributes.SCOPE, __version__)
    # A series by reason appears only with its first run, which an alert on its increase would miss.
    meter.create_observable_counter(
        "evalshift.runs.lost", [_observe_lost], unit="{run}", description="Runs lost."
    )
    meter.create_observable_counter(
        "evalshift.runs", [_observe], unit="{run}", description="Agent runs, by what became of them."
    )
