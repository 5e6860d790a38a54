"""The instrumentor, which `opentelemetry-instrument` finds by itself."""

from __future__ import annotations

import logging
from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel.controls import configure
from evalshift_otel_exporters import exporter
from evalshift_otel_instrumentors import registry
from evalshift_otel_instrumentors.tracing import threads
from evalshift_otel_instrumentors.tracing.providers import providers

_NOT_OURS = ("meter_provider", "logger_provider", "event_logger_provider")


class EvalShiftInstrumentor(BaseInstrumentor):
    """Captures model clients, LangChain and third-party spans, while `EVALSHIFT_CAPTURE` is on.

    `instrument()` takes `tracer_provider=`, to join that provider alone, and the options of `configure()`.
    """

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def instrument(self, **kwargs: Any) -> None:
        """Start capturing. A second call still applies its options. Never raises."""
        if self.is_instrumented_by_opentelemetry:
            self._instrument(**kwargs)
        else:
            super().instrument(**kwargs)

    def _instrument(self, *, tracer_provider: Any = None, **options: Any) -> None:
        for name in (*_NOT_OURS, "skip_dep_check", "raise_exception_on_conflict"):
            options.pop(name, None)
        with guard:  # An exception here would stop the other instrumentors from loading.
            try:
                configure(**options)
            except (TypeError, ValueError) as error:
                # Going on without a sink or a redactor that was asked for could leak.
                warn_once(f"instrument() got a wrong option, and did nothing: {error}", level=logging.ERROR)
                return
            providers.instrument(tracer_provider)
            threads.install()
            registry.install()
            exporter.prepare()

    def _uninstrument(self, **kwargs: Any) -> None:
        with guard:
            registry.uninstall()
            threads.patches.restore()
            providers.uninstrument()
