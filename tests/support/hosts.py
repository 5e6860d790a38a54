"""An application's own OpenTelemetry pipeline."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Host:
    def __init__(self, *, make_global=True, **options):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        if make_global:
            trace.set_tracer_provider(self.provider)
        self.tracer = self.provider.get_tracer("app")

    def spans(self, scope=None):
        return [
            s for s in self.exporter.get_finished_spans() if scope in (None, s.instrumentation_scope.name)
        ]

    def exported_text(self):
        return "".join(span.to_json() for span in self.spans())
