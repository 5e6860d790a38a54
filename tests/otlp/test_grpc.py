"""The receiver, over real gRPC."""

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from evalshift_otel_exporters.intake.serving.receiver import REQUEST_BYTES
from tests.dialects.test_conventions import chat
from tests.otlp.support import as_protobuf, recorded, serving, spans_in
from tests.support.captures import assert_support_cases
from tests.support.processes import BIN, run

TRACES, LOGS = "trace.v1.TraceService", "logs.v1.LogsService"
OPTIONS, TOKEN = ("--grpc-port", "0"), {"EVALSHIFT_SERVE_TOKEN": "s3cret"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served"), *OPTIONS, **TOKEN) as server:
        yield server
        server.stop()
    assert "s3cre" not in server.output


def export(server, body, service=TRACES, token="s3cret", **options):
    address = server.grpc_url.removeprefix("http://")
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        method = channel.unary_unary(f"/opentelemetry.proto.collector.{service}/Export")
        return method(body, timeout=60, metadata=[("authorization", f"Bearer {token}")], **options)


def test_the_python_exporter_and_log_records_give_their_cases():
    with serving("served", *OPTIONS, **TOKEN) as server:
        for request in recorded("otel-genai-openai.events", "otel-genai-openai.events.logs"):
            is_log = "resourceLogs" in request
            message = (ExportLogsServiceRequest if is_log else ExportTraceServiceRequest)()
            assert export(server, as_protobuf(request, message), LOGS if is_log else TRACES) == b""
        headers = {"authorization": "Bearer s3cret"}
        exporter = OTLPSpanExporter(server.grpc_url, headers=headers, compression=grpc.Compression.Gzip)
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        provider.get_tracer("app").start_span("chat", attributes=chat()).end()
        provider.shutdown()
        cases = server.stop().cases()
    assert len(cases) == 3
    assert_support_cases([case for case in cases if case["conversation_id"]])


def test_a_malformed_span_is_a_partial_success(server):
    [request, *_] = recorded("pydantic-ai")
    spans_in([request])[0]["traceId"] = "abcd"
    answer = export(server, as_protobuf(request, ExportTraceServiceRequest()))
    assert ExportTraceServiceResponse.FromString(answer).partial_success.rejected_spans == 1


@pytest.mark.parametrize(
    ("code", "body", "options"),
    [
        ("UNAUTHENTICATED", b"", {"token": "s3cre"}),
        ("INVALID_ARGUMENT", b"\x0a\x05ab", {}),
        ("UNIMPLEMENTED", b"", {"service": "metrics.v1.MetricsService"}),
        ("RESOURCE_EXHAUSTED", REQUEST_BYTES + 1, {"compression": grpc.Compression.Gzip}),
    ],
    ids=range(4),
)
def test_a_refusal_has_its_status(server, code, body, options):
    with pytest.raises(grpc.RpcError) as refusal:
        export(server, bytes(body), **options)
    assert refusal.value.code().name == code
    assert export(server, b"") == b""


def test_a_second_receiver_does_not_share_the_port(server):
    port = server.grpc_url.rpartition(":")[2]
    result = run(BIN / "evalshift-otel", "serve", "--port", "0", "--grpc-port", port, check=False)
    assert (result.returncode, "its port is taken" in result.stderr) == (1, True)
