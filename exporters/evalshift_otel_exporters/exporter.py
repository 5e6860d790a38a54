"""The span exporter, and the metrics on what became of each run. The pipeline loads once capture is on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from evalshift_otel import __version__
from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.guard import guard, serially
from evalshift_otel.model import attributes
from evalshift_otel.settings import switch
from evalshift_otel_exporters.handover import TrackedSpans


class EvalShiftSpanExporter(SpanExporter):
    """Turns each run's spans into a capture, and gives it to the configured sink.

    It takes any sequence of spans. A run that `EvalShiftSpanProcessor` has tracked is written once, when its
    last span is here. Other spans, as from a stock processor, wait in a buffer for the rest of their trace.
    """

    def __init__(self) -> None:
        with guard:
            prepare()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with guard:
            if switch.was_on or switch.is_on():
                from evalshift_otel_exporters import runtime

                if isinstance(spans, TrackedSpans):
                    serially(partial(runtime.current().accept, spans))
                else:
                    serially(partial(runtime.current().receive, list(spans)))
            return SpanExportResult.SUCCESS
        return SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Waiting for a bucket would stall the host, so that is left to `flush_captures`."""
        return True

    def shutdown(self) -> None:
        """No more spans will come, so what is in the buffer is written as it is."""
        if lifecycle.exiting():  # The provider's exit handler may run after ours.
            lifecycle.finish()
        elif switch.was_on:
            from evalshift_otel_exporters import runtime

            serially(runtime.current().release_buffer)


def prepare() -> None:
    """Do at start-up what would otherwise fall to the first run."""
    _publish_metrics()
    if switch.is_on():
        from evalshift_otel_exporters import runtime
        from evalshift_otel_exporters.sinks import choice

        choice.prepare(runtime.current().configuration)


def _observe(options: CallbackOptions) -> Iterator[Observation]:
    for (outcome, reason), runs in outcomes.tally().items():
        yield Observation(runs, {"evalshift.outcome": outcome, "evalshift.reason": reason.name})


def _observe_lost(options: CallbackOptions) -> Iterator[Observation]:
    yield Observation(sum(outcomes.stats()["lost"].values()))


@cache
def _publish_metrics() -> None:
    """The counts of `stats()` go to the host's meter provider, whenever that appears."""
    meter = metrics.get_meter(attributes.SCOPE, __version__)
    # A series by reason appears only with its first run, which an alert on its increase would miss.
    meter.create_observable_counter(
        "evalshift.runs.lost", [_observe_lost], unit="{run}", description="Runs lost."
    )
    meter.create_observable_counter(
        "evalshift.runs", [_observe], unit="{run}", description="Agent runs, by what became of them."
    )
