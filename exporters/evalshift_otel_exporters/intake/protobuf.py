"""OTLP in protobuf, turned into the JSON form that `decode` reads."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from evalshift_otel._internal.jsonio import Json
from evalshift_otel_exporters.intake.decode import Malformed
from evalshift_otel_exporters.intake.entries import may_be_genai


def as_json(request: Any) -> Json:
    """What no run needs is taken out first, since the conversion is slow."""
    for span in _spans(request):
        if not may_be_genai(pair.key for pair in span.attributes):
            span.ClearField("attributes")
            span.ClearField("events")
    return MessageToDict(request)


def of_any_signal(data: bytes) -> Json:
    """A file does not say which signal it holds, and one often parses as another. Their times do not."""
    with suppress(DecodeError):
        traces = ExportTraceServiceRequest.FromString(data)
        if any(span.start_time_unix_nano for span in _spans(traces)):
            return as_json(traces)
    with suppress(DecodeError):
        logs = ExportLogsServiceRequest.FromString(data)
        records = (
            log for each in logs.resource_logs for scope in each.scope_logs for log in scope.log_records
        )
        if any(log.time_unix_nano or log.observed_time_unix_nano for log in records):
            return as_json(logs)
    with suppress(DecodeError):
        resources = ExportMetricsServiceRequest.FromString(data).resource_metrics
        metrics = [metric for each in resources for scope in each.scope_metrics for metric in scope.metrics]
        if metrics and all(metric.WhichOneof("data") for metric in metrics):
            return {}
    raise Malformed("this is no OTLP message in protobuf")


def _spans(request: Any) -> list[Any]:
    resources = getattr(request, "resource_spans", ())
    return [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
