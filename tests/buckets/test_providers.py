"""Each provider's real client against its emulator."""

import json
import logging
import os
import urllib.request
from pathlib import Path

import pytest

from evalshift_otel import (
    FileSink,
    MemorySink,
    ObjectStoreSink,
    capture,
    configure,
    flush_captures,
    record_model_call,
    reset_config,
    stats,
)
from evalshift_otel_exporters.sinks.buckets import uploader
from tests.buckets.agent import TOOLS, ask, ask_many, numbered
from tests.buckets.servers import Azure, backlog
from tests.support.processes import BIN, python, run


def files_under(base):
    return {path.relative_to(base).as_posix(): path.read_bytes() for path in Path(base).rglob("*.json")}


def varied_envelopes():
    configure(sink=(memory := MemorySink()))
    for suite in ("support", "team/billing", "Zürich 100% +1 #2"):
        for conversation in (None, "conv-42"):
            with capture.agent_session(suite=suite, conversation_id=conversation, tools=TOOLS):
                record_model_call(model_id="m", input=f"Grüezi ☃ {conversation}", output='"\\\n')
    ask("flat")
    return memory.captures


def store_both_ways(uri, layout=None):
    sinks = FileSink("files", layout=layout), ObjectStoreSink(uri, layout=layout)
    for envelope in varied_envelopes():
        for sink in sinks:
            sink.write(envelope)
    assert flush_captures(30)
    files = files_under("files")
    assert len(files) == 8
    return files


@pytest.mark.parametrize("layout", ["conversation", "flat"])
def test_keys_and_bytes_mirror_the_disk_layout(bucket, layout):
    files = store_both_ways(bucket.uri, layout)
    assert bucket.tree() == files
    assert any("/conv_" in path for path in files) == (layout == "conversation")


def test_the_real_cli_fetches_the_tree_that_file_sink_writes(s3):
    pytest.importorskip("evalshift_cli")
    files = store_both_ways(s3.uri)
    with capture.agent_session(suite="a:b", tools=TOOLS):
        configure(sink=s3.uri)
        record_model_call(model_id="m", input="colon", output="kept")
    assert flush_captures(30)
    prompt = {"id": "replay", "detection": "manual", "content": "{input}", "variables": ["input"]}
    settings = {"version": 1, "prompts": [prompt], "captures": {"store": s3.uri}}
    Path("evalshift.yaml").write_text(json.dumps(settings))

    output = run(BIN / "evalshift", "capture", "fetch", COLUMNS=400).stdout

    assert "fetched 8 capture(s) and 1 toolset(s)" in output
    assert "skipped" not in output
    fetched = files_under(".evalshift")
    [colon] = [path for path in fetched if path.startswith("captures/a_b/")]
    assert json.loads(fetched.pop(colon))["suite"] == "a:b"
    assert fetched == files


def test_nothing_is_read_and_the_toolset_goes_once_before_its_captures(bucket, captures):
    ask_many(20)
    assert flush_captures(30)
    assert bucket.questions() == numbered(20)
    uploads = [request for request in bucket.proxy.passed if b'"schema_version"' in request.body]
    assert [b'"fingerprint"' in request.body for request in uploads] == [True] + [False] * 20
    assert {request.method for request in bucket.proxy.seen} <= {"PUT", "POST"}
    assert [path.name for path in captures.base.rglob("*") if path.is_file()] == [".gitignore"]


def test_a_toolset_that_the_bucket_has_expired_comes_back(s3, monkeypatch):
    monkeypatch.setattr(uploader, "_TOOLSET_SECONDS", 0)
    ask("first")
    assert flush_captures(30)
    [toolset] = [path for path in s3.tree() if path.startswith("toolsets/")]
    s3.emulator.client.delete_object(Bucket=s3.name, Key=f"team/prod/{toolset}")
    ask("second")
    assert flush_captures(30)
    assert toolset in s3.tree()


@pytest.mark.parametrize("provider", ["s3", "azure"])
def test_an_object_is_never_replaced(new_bucket, provider):
    bucket, envelope = new_bucket(provider), varied_envelopes()[0]
    sink = ObjectStoreSink(bucket.uri)
    sink.write(envelope)
    assert flush_captures(30)
    first = bucket.tree()
    envelope.code_version = "changed"
    sink.write(envelope)
    assert flush_captures(30)
    assert bucket.tree() == first


def test_an_s3_server_without_conditional_writes_or_new_checksums_gets_everything(s3):
    def refuse(request):
        names = [name.lower() for name in request.headers]
        return 501 if any(name == "if-none-match" or "checksum" in name for name in names) else None

    s3.proxy.answer = refuse
    ask_many(5)
    assert flush_captures(30)
    assert s3.questions() == numbered(5)


def test_an_s3_directory_bucket_gets_a_checksum_that_it_takes(s3):
    def answer(request):
        if "session" in request.path:
            keys = "".join(
                f"<{name}>x</{name}>" for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
            )
            session = f"<Credentials>{keys}<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>"
            return 200, f"<CreateSessionResult>{session}</CreateSessionResult>".encode()
        return 501 if "content-md5" in map(str.lower, request.headers) else None

    s3.name += "--use1-az4--x-s3"
    urllib.request.urlopen(
        urllib.request.Request(f"http://127.0.0.1:{s3.emulator.port}/{s3.name}", method="PUT")
    )
    s3.proxy.answer = answer
    configure(sink=f"s3://{s3.name}/team/prod")
    ask("express")
    assert flush_captures(30)
    [upload] = s3.capture_uploads()
    assert {"x-amz-checksum-crc32", "if-none-match"} <= set(map(str.lower, upload.headers))


def test_a_capture_of_nine_megabytes_arrives_whole(bucket):
    configure(redact=False)
    question = os.urandom(4_500_000).hex()
    ask(question)
    assert flush_captures(60)
    assert bucket.questions() == [question]


def test_denied_access_is_one_warning_with_the_fix_and_the_spool_keeps_the_files(bucket, caplog):
    bucket.proxy.fail(403)
    ask_many(5)
    assert [flush_captures(), flush_captures()] == [False, False]
    [warning] = caplog.messages
    assert "denied access. Give this process" in warning
    assert bucket.name not in warning
    assert backlog(bucket.uri)[1] == 5

    bucket.proxy.answer = None
    assert flush_captures(30)
    assert bucket.questions() == numbered(5)
    assert stats()["lost"] == {}


def test_a_bucket_that_does_not_exist_yet_is_named_as_the_cause(bucket, caplog):
    configure(sink=bucket.uri.replace(bucket.name, f"{bucket.name}-new"))
    ask("early")
    assert not flush_captures()
    [warning] = caplog.messages
    assert "has no such" in warning
    assert bucket.name not in warning

    bucket.name += "-new"
    bucket.emulator.create(bucket.name)
    assert flush_captures(30)
    assert bucket.questions() == ["early"]


def test_a_wrong_azure_key_is_denied_until_it_is_put_right(new_bucket, monkeypatch, caplog):
    bucket, name = new_bucket("azure"), "AZURE_STORAGE_CONNECTION_STRING"
    monkeypatch.setenv(name, bucket.settings[name].replace(Azure.KEY, "d3Jvbmc="))
    ask("kept")
    assert not flush_captures()
    assert "Azure denied access" in caplog.text
    monkeypatch.setenv(name, bucket.settings[name])
    assert flush_captures(30)
    assert bucket.questions() == ["kept"]


def test_a_slow_credential_chain_never_holds_the_agent(s3, monkeypatch, tmp_path):
    os.mkfifo("credentials")
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(
        f"[default]\ncredential_process = cat {tmp_path}/credentials\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    reset_config()
    ask_many(3)
    assert not flush_captures(0.3)
    Path("credentials").write_text('{"Version": 1, "AccessKeyId": "test", "SecretAccessKey": "test"}')
    assert flush_captures(30)
    assert s3.questions() == numbered(3)


def test_no_log_holds_content_and_the_clients_log_our_uploads_only_at_debug(bucket, caplog):
    caplog.set_level(logging.DEBUG)
    ask("a private question")
    assert flush_captures(30)
    assert "private question" not in caplog.text
    assert [record.getMessage() for record in caplog.records if record.levelno > logging.DEBUG] == []


def test_uploads_leave_no_trace_in_the_hosts_telemetry(bucket):
    statuses = iter([503])
    bucket.proxy.answer = lambda request: next(statuses, None)
    result = python("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from evalshift_otel import flush_captures
        from tests.buckets.agent import ask

        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        ask("traced")
        assert flush_captures(30)
        print(*(span.name.split()[0] for span in exporter.get_finished_spans()))
    """)
    assert result.stdout.split() == ["chat", "invoke_agent"]
