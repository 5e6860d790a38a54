"""The receiver, over real HTTP."""

import gzip
import http.client
import json
import signal
import time

import boto3
import httpx
import pytest
from google.rpc.status_pb2 import Status
from moto.server import ThreadedMotoServer
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from starlette.routing import request_response
from starlette.testclient import TestClient

from evalshift_otel import MemorySink
from evalshift_otel._internal import limits
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.intake.serving import journal
from evalshift_otel_exporters.intake.serving.keeper import SETTLE_SECONDS, Keeper
from evalshift_otel_exporters.intake.serving.receiver import REQUEST_BYTES, Receiver
from tests.otlp.support import as_protobuf, recorded, serving, spans_in
from tests.support.captures import assert_support_cases
from tests.support.processes import BIN, run

JSON, PROTOBUF = "application/json", "application/x-protobuf"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served")) as server:
        yield server.url
        server.stop()


def post(url, body, kind=JSON, path="/v1/traces", **headers):
    headers = {name.replace("_", "-"): value for name, value in {"content_type": kind, **headers}.items()}
    content = body if isinstance(body, bytes) else json.dumps(body)
    return httpx.post(url + path, content=content, headers=headers, trust_env=False, timeout=60)


def message_of(response):
    if response.headers["content-type"] == JSON:
        return response.json()["message"]
    return Status.FromString(response.content).message


@pytest.fixture
def without_nohup():
    """Under `nohup` the receiver would inherit an ignored SIGHUP, and rightly go on ignoring it."""
    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, usual)


@pytest.mark.usefixtures("without_nohup")
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_spans_and_logs_resent_in_both_encodings_are_written_once_when_it_is_stopped(stop):
    with serving() as server:
        for request in reversed(recorded("otel-genai-openai.events", "otel-genai-openai.events.logs")):
            is_log = "resourceLogs" in request
            path = "/v1/logs" if is_log else "/v1/traces"
            binary = as_protobuf(
                request, (ExportLogsServiceRequest if is_log else ExportTraceServiceRequest)()
            )
            zipped = post(server.url, gzip.compress(binary), PROTOBUF, path, content_encoding="gzip")
            assert (zipped.status_code, zipped.headers["content-type"], zipped.content) == (
                200,
                PROTOBUF,
                b"",
            )
            plain = post(server.url, request, "Application/JSON; charset=utf-8", path)
            assert (plain.status_code, plain.headers["content-type"], plain.json()) == (200, JSON, {})
        captures = server.stop(stop)
    assert server.output.endswith("Written: 2 runs\n")
    assert_support_cases(captures.cases())


def test_retention_applies_and_the_summary_says_what_it_dropped():
    with serving(EVALSHIFT_MAX_CAPTURES=1) as server:
        for request in recorded("pydantic-ai"):
            post(server.url, request)
        assert len(server.stop().all()) == 1
    assert "Dropped by the cap: 1 run" in server.output


def test_pending_runs_reach_the_configured_bucket_when_it_is_stopped(monkeypatch):
    store = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    store.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{store.get_host_and_port()[1]}")
    try:
        s3 = boto3.client("s3")
        s3.create_bucket(Bucket="served")
        with serving(EVALSHIFT_CAPTURE_STORE="s3://served/team") as server:
            assert server.process.stdout.readline().startswith("Runs go to the bucket in EVALSHIFT_")
            for request in recorded("pydantic-ai"):
                post(server.url, request)
            assert server.stop().all() == []
        assert s3.list_objects_v2(Bucket="served", Prefix="team/captures/")["KeyCount"] == 2
    finally:
        store.stop()


@pytest.mark.parametrize("kind", [JSON, PROTOBUF])
def test_an_empty_request_succeeds(url, kind):
    assert post(url, b"", kind).status_code == 200


def test_json_whose_spans_are_all_under_unknown_keys_succeeds_with_a_warning():
    unread = [
        ("/v1/traces", {"resource_spans": [{"scope_spans": [{"spans": [{}]}]}]}),
        ("/v1/traces", {"resourceSpans": [{"instrumentationLibrarySpans": [{"spans": [{}]}]}]}),
        ("/v1/traces", {"resourceLogs": [{"scopeLogs": [{"logRecords": [{}]}]}]}),
        ("/v1/logs", {"resourceLogs": [{"scopeLogs": [{"log_records": [{}]}]}]}),
    ]
    harmless = [
        {},
        {"resourceSpans": [], "later": [{}]},
        {"resourceSpans": [{"resource": {}, "schemaUrl": "", "scopeSpans": [{"scope": {"name": "idle"}}]}]},
    ]
    with serving() as server:
        answers = [post(server.url, body, path=path) for path, body in unread]
        assert [post(server.url, body).json() for body in harmless] == [{}] * 3
        server.stop()
    for answer, key in zip(
        answers, ["resourceSpans", "scopeSpans", "resourceSpans", "logRecords"], strict=True
    ):
        [warning] = answer.json()["partialSuccess"].values()
        assert (answer.status_code, key in warning, warning in server.output) == (200, True, True)


def test_a_malformed_span_is_a_partial_success(url):
    [request, *_] = recorded("pydantic-ai")
    spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    spans += [{**spans[0], "traceId": "abcd"}, {**spans[0], "spanId": "0" * 16}]

    answer = post(url, request).json()["partialSuccess"]
    assert answer == {
        "rejectedSpans": "2",
        "errorMessage": "Left out, because a traceId is not 32 hex digits.",
    }
    response = post(url, as_protobuf(request, ExportTraceServiceRequest()), PROTOBUF)
    assert ExportTraceServiceResponse.FromString(response.content).partial_success.rejected_spans == 2


@pytest.mark.parametrize(
    ("status", "says", "body", "options"),
    [
        (400, "not valid JSON", b'{"resourceSpans": [', {}),
        (400, "not valid JSON", b"[" * 100_000, {}),
        (400, "no OTLP request", b'{"resourceSpans": 1}', {}),
        (400, "no OTLP request", b"[]", {}),
        (400, "not valid protobuf", b"\x0a\x05ab", {"kind": PROTOBUF}),
        (400, "not valid gzip", gzip.compress(b"{}", mtime=0)[:-3], {"content_encoding": "gzip"}),
        (404, "/v1/traces", b"", {"kind": PROTOBUF, "path": "/v1/metrics"}),
        (415, "gzip", b"{}", {"content_encoding": "zstd"}),
        # A page can send this type to any site unasked; any other needs a preflight, or a rebound name.
        (415, "Content-Type", b"{}", {"kind": "text/plain"}),
        (403, "web pages", b"{}", {"origin": "http://localhost:3000"}),
    ],
    ids=range(10),
)
def test_a_refusal_has_a_status_body_in_the_encoding_of_the_request(url, status, says, body, options):
    response = post(url, body, **options)
    assert response.status_code == status
    assert response.headers["content-type"] == (PROTOBUF if "kind" in options else JSON)
    assert says in message_of(response)


def test_an_endpoint_may_end_in_a_slash(url):
    assert post(url, b"{}", path="/v1/traces/").status_code == 200


def test_a_preflight_is_not_granted(url):
    headers = {"origin": "http://localhost:3000", "access-control-request-method": "POST"}
    response = httpx.options(f"{url}/v1/traces", headers=headers, trust_env=False)
    assert (response.status_code, response.headers.get("access-control-allow-origin")) == (405, None)


def test_the_size_limit_holds_after_decompression(url):
    fitting = b"{}".ljust(REQUEST_BYTES)
    assert post(url, gzip.compress(fitting, 1), content_encoding="gzip").status_code == 200
    response = post(url, gzip.compress(fitting + b" ", 1), content_encoding="gzip")
    assert (response.status_code, "64 MiB" in message_of(response)) == (413, True)


def test_a_request_that_says_it_is_too_large_is_refused_unread(url):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
    connection.request(
        "POST", "/v1/traces", headers={"Content-Type": JSON, "Content-Length": REQUEST_BYTES + 1}
    )
    assert connection.getresponse().status == 413
    connection.close()


def test_with_a_token_set_only_its_bearer_is_let_in():
    with serving(EVALSHIFT_SERVE_TOKEN=" s3cret\n") as server:
        given = [{}, {"authorization": "Bearer s3cre"}, {"authorization": "Basic s3cret"}]
        assert [post(server.url, {}, **headers).status_code for headers in given] == [401] * 3
        assert post(server.url, {}, authorization="bearer s3cret").status_code == 200
        server.stop()
    assert "s3cre" not in server.output
    assert server.output.count("refused with status 401") == 1


def test_it_does_not_start_beyond_loopback_without_a_token():
    result = run(BIN / "evalshift-otel", "serve", "--host", "0.0.0.0", "--port", "0", check=False)
    assert (result.returncode, "Set EVALSHIFT_SERVE_TOKEN" in result.stderr) == (1, True)


def test_it_does_not_start_on_a_port_in_use_or_with_a_bad_store(url):
    result = run(BIN / "evalshift-otel", "serve", "--port", url.rpartition(":")[2], check=False)
    assert (result.returncode, result.stderr.startswith("Cannot listen on 127.0.0.1")) == (1, True)
    result = run(
        BIN / "evalshift-otel", "serve", "--port", "0", check=False, EVALSHIFT_CAPTURE_STORE="ftp://x"
    )
    assert (result.returncode, "EVALSHIFT_CAPTURE_STORE" in result.stderr) == (1, True)


def test_receivers_share_a_base_folder_and_a_drain_takes_what_each_has_left():
    with serving() as killed, serving() as stopped:
        for request in recorded("pydantic-ai"):
            post(killed.url, request)
        post(stopped.url, recorded("otel-genai-openai.bare")[0])
        killed.process.kill()
        assert len(stopped.stop().all()) == 1
    assert "buffer: 1 span of runs that may go on" in stopped.output
    result = run(BIN / "evalshift-otel", "serve", "--drain", EVALSHIFT_DIR="served")
    assert (len(stopped.captures.all()), "Kept" in result.stdout) == (3, False)


@pytest.mark.parametrize(("module", "limit"), [(limits, "WAITING_BYTES"), (journal, "JOURNAL_BYTES")])
def test_when_full_it_asks_for_a_retry_which_succeeds_once_there_is_room(module, limit, monkeypatch):
    monkeypatch.setattr(module, limit, 40_000)
    sink = MemorySink()
    keeper = Keeper(Configuration(sink=sink), journal.Journal("buffer"), 0)
    client = TestClient(request_response(Receiver(keeper, None).respond))
    [request, *_] = recorded("pydantic-ai")
    request["resourceSpans"][0]["scopeSpans"][0]["spans"] = spans_in(recorded("pydantic-ai", "google-adk"))
    assert client.post("/v1/traces", json=request).status_code == 200
    refused = client.post("/v1/traces", json=request)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
    keeper.advance(time.monotonic() + SETTLE_SECONDS)
    assert (client.post("/v1/traces", json=request).status_code, len(sink.captures)) == (200, 4)
