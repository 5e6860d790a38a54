"""Each shape of file gives the captures that the same spans give as OTLP/JSON."""

import gzip
import io
import json
import sys
from datetime import datetime, timezone
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from opentelemetry.trace import SpanContext, Status, StatusCode

from evalshift_otel import stats
from evalshift_otel_exporters.intake.importing import files
from tests.dialects.replay import load, stories
from tests.otlp.support import as_protobuf, files_of, imported, recorded, save
from tests.otlp.test_decoding import JSON, places, read_file, spans
from tests.support.captures import Captures, events
from tests.support.processes import python

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
WITH_LOGS = ("otel-genai-openai.events", "otel-genai-openai.events.logs")


def resources(name):
    return [resource for request in recorded(name) for resource in request["resourceSpans"]]


def grafana(name):
    def old(scope):
        return {"instrumentationLibrary": scope["scope"], "spans": scope["spans"]}

    return {
        "batches": [
            {"resource": each["resource"], "instrumentationLibrarySpans": list(map(old, each["scopeSpans"]))}
            for each in resources(name)
        ]
    }


def jaeger(name):
    def tags(fields):
        return [{"key": k, "value": json.dumps(v) if isinstance(v, list) else v} for k, v in fields.items()]

    traces = {}
    for span in load(name):
        trace_id = f"{span.trace_id:x}"
        trace = traces.setdefault(
            trace_id, {"spans": [], "processes": {"p1": {"serviceName": span.service.name}}}
        )
        link = {"refType": "CHILD_OF", "traceID": trace_id, "spanID": f"{span.parent_id:x}"}
        status = {"otel.status_code": "OK"} if span.is_marked_ok else {}
        trace["spans"].append(
            {
                "traceID": trace_id,
                "spanID": f"{span.span_id:x}",
                "operationName": span.name,
                "references": [link] if span.parent_id else [],
                "startTime": span.start // 1000,
                "duration": (span.end - span.start) // 1000,
                "tags": tags({**span.attributes, **status, "otel.scope.name": span.scope}),
                "logs": [{"fields": tags({"event": e.name, **e.attributes})} for e in span.events],
                "processID": "p1",
            }
        )
    return {"data": list(traces.values())}


def langfuse(name):
    """As Langfuse keeps another emitter's spans."""

    def moment(time):
        return datetime.fromtimestamp(time / 1e9, timezone.utc).isoformat().replace("+00:00", "Z")

    def observation(span):
        kept = {key: v if isinstance(v, str) else json.dumps(v) for key, v in span.attributes.items()}
        return {
            "id": f"{span.span_id:016x}",
            "traceId": f"{span.trace_id:032x}",
            "parentObservationId": span.parent_id and f"{span.parent_id:016x}",
            "type": "SPAN",
            "name": span.name,
            "startTime": moment(span.start),
            "endTime": moment(span.end),
            "metadata": json.dumps({"attributes": kept, "scope": {"name": span.scope}}),
        }

    return {"trace": {"id": "t"}, "observations": list(map(observation, load(name)))}


def console(name):
    def readable(span):
        return ReadableSpan(
            span.name,
            SpanContext(span.trace_id, span.span_id, False),
            SpanContext(span.trace_id, span.parent_id, False) if span.parent_id else None,
            Resource({"service.name": span.service.name}),
            span.attributes,
            [Event(event.name, event.attributes) for event in span.events],
            status=Status(StatusCode.OK if span.is_marked_ok else StatusCode.UNSET),
            start_time=span.start,
            end_time=span.end,
        )

    out = io.StringIO()
    for span in load(name):
        out.write("[INFO] The program prints things too\nand goes on.\n")
        ConsoleSpanExporter(out=out).export([readable(span)])
    return out.getvalue()


SHAPES = {
    "tempo": lambda name: {"batches": resources(name)},
    "tempo v2": lambda name: {"trace": {"resourceSpans": resources(name)}, "metrics": {}},
    "grafana": grafana,
    "jaeger": jaeger,
    "jaeger v3": lambda name: {"result": {"resourceSpans": resources(name)}},
    "console": console,
}


def spans_of(document):
    entries, problems = read_file(json.dumps(document).encode())
    assert problems == []
    return entries


def written(document):
    Path("saved").write_text(document if isinstance(document, str) else json.dumps(document, indent=2))
    return "saved"


@pytest.mark.parametrize("name", ["pydantic-ai", "openinference-openai", "openllmetry-openai"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_backends_export_gives_the_same_cases(shape, name):
    imported(save(recorded(name)), base="otlp")
    assert imported(written(SHAPES[shape](name))).problems == []
    assert stories(Captures("out")) == stories(Captures("otlp")) != []


@pytest.mark.parametrize("name", ["litellm", "langsmith", "openinference-smolagents"])
@pytest.mark.parametrize("export", [console, langfuse])
def test_an_export_without_scopes_or_types_gives_the_same_cases(export, name):
    imported(save(recorded(name)), base="otlp")
    assert imported(written(export(name))).problems == []
    assert stories(Captures("out")) == stories(Captures("otlp")) != []


def test_langfuse_gives_back_the_span_of_another_emitter():
    name = "pydantic-ai"
    calls = [span for span in load(name) if "gen_ai.input.messages" in span.attributes]
    read = {span.span_id: span for span in spans_of(langfuse(name))}
    assert len(calls) == 3
    for call in calls:
        span = read[call.span_id]
        assert (span.scope, span.parent_id) == (call.scope, call.parent_id)
        assert all(span.attributes[key] == value for key, value in call.attributes.items() if "gen_ai" in key)


def test_langfuses_own_observation_becomes_the_span_that_its_sdk_sends():
    observation = {
        "id": "an id of any form",
        "type": "GENERATION",
        "startTime": "2025-01-01T00:00:01.250Z",
        "input": [{"role": "user", "content": "Hi"}],
        "output": "Hello",
        "model": "m",
        "modelParameters": {},
        "usageDetails": {"input": 3},
        "level": "ERROR",
        "statusMessage": "Too slow",
    }
    trace = {"id": "t", "sessionId": "chat-1", "observations": [observation]}
    [span] = spans_of(trace)
    assert (span.scope, span.error, span.start) == ("langfuse-sdk", "Too slow", 1_735_689_601_250_000_000)
    assert {key.removeprefix("langfuse.observation."): value for key, value in span.attributes.items()} == {
        "type": "generation",
        "input": '[{"role":"user","content":"Hi"}]',
        "output": "Hello",
        "model.name": "m",
        "usage_details": '{"input":3}',
        "level": "ERROR",
        "status_message": "Too slow",
        "session.id": "chat-1",
    }


@pytest.mark.parametrize("cut", ["x" * 2048, "é" * 1024, "€" * 682 + "\ufffd\ufffd"], ids=range(3))
def test_a_reply_that_tempo_cut_is_no_case(cut):
    said = {"prompt.0.role": "user", "prompt.0.content": "Hi", "completion.0.content": cut}
    pairs = [{"key": f"gen_ai.{key}", "value": {"stringValue": value}} for key, value in said.items()]
    imported(written({"batches": spans({"attributes": pairs})["resourceSpans"]}))
    assert "attribute_truncated" in stats()["incomplete"] | stats()["lost"]


def framed(messages):
    return b"".join(len(message).to_bytes(4, "big") + message for message in messages)


def as_json(requests):
    return [json.dumps(request).encode() for request in requests]


def as_proto(requests):
    metric = {"name": "sixteen.letters.", "description": "8letters", "sum": {"dataPoints": [{"asInt": 1}]}}
    metrics = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}
    return [as_protobuf(metrics, ExportMetricsServiceRequest())] + [
        as_protobuf(r, (ExportLogsServiceRequest if "resourceLogs" in r else ExportTraceServiceRequest)())
        for r in requests
    ]


COLLECTOR = {
    "proto": lambda requests: framed(as_proto(requests)),
    "proto, zstd": lambda requests: framed(map(zstd.compress, as_proto(requests))),
    "json, zstd": lambda requests: framed(map(zstd.compress, as_json(requests))),
    "proto, native zstd": lambda requests: zstd.compress(framed(as_proto(requests))),
    "json, native zstd": lambda requests: b"".join(zstd.compress(line + b"\n") for line in as_json(requests)),
    "proto, gzipped later": lambda requests: gzip.compress(framed(as_proto(requests))),
}


@pytest.mark.parametrize("form", COLLECTOR)
def test_each_form_of_the_collectors_file_gives_the_same_captures_and_a_cut_is_named(form):
    requests = recorded(*WITH_LOGS)
    imported(save(requests), base="otlp")
    Path("whole").write_bytes(data := COLLECTOR[form](requests))
    assert imported("whole").problems == []
    assert files_of("out") == files_of("otlp") != {}

    Path("cut").write_bytes(data + data[:30])
    [problem] = imported("cut", base="rest").problems
    assert (problem.startswith("cut:"), "cut or damaged" in problem) == (True, True)
    assert files_of("rest") == files_of("otlp")


@pytest.mark.parametrize(
    ("frame", "problem"),
    [
        (b"\x0a\x05ab", "this is no OTLP message in protobuf"),
        (zstd.compress(b"{}")[:-1], "the zstd data is damaged"),
        (zstd.compress(b"{}".ljust(2**20 + 1)), "this is over 1 MiB"),
    ],
    ids=range(3),
)
def test_a_bad_frame_is_named_and_costs_no_other(frame, problem, monkeypatch):
    monkeypatch.setattr(files, "DOCUMENT_BYTES", 2**20)
    first, *rest = as_proto(recorded("pydantic-ai"))
    Path("bad").write_bytes(framed([first, frame, *rest]))
    assert (imported("bad").problems, stats()["written"]) == ([f"bad:message 2: {problem}."], 2)


@pytest.mark.parametrize(
    "printed",
    [
        "[INFO] model reply:\n",
        "[INFO] looking up order",
        "working",
        '{"level": 1}\n',
        "{'a': 1}\n",
        "{'a': 1}",
        "{'a': 1} is the reply:\n",
        "[{'a': 1}] tools:\n",
    ],
)
def test_what_the_program_prints_before_a_span_does_not_hide_it(printed):
    text = console("pydantic-ai")
    result = imported(written(f"\n{text}".replace("\n{\n", f"\n{printed}{{\n")))
    assert (result.problems, result.spans) == ([], text.count('"parent_id"'))


def test_a_cut_span_among_console_output_is_named():
    text = console("pydantic-ai")
    [problem] = imported(written(text + text[text.index("{") :][:300])).problems
    assert ("the JSON is broken or cut" in problem, stats()["written"]) == (True, 2)


SAMPLES = [shape("pydantic-ai") for shape in (grafana, jaeger, langfuse)]
SAMPLES.append(json.JSONDecoder().raw_decode("{" + console("pydantic-ai").partition("{")[2])[0])


def read_changed(text, data):
    """The document with one field changed, its entries and its problems."""
    document = json.loads(text)
    found = list(places(document))
    container, key = found[data.draw(st.integers(0, len(found) - 1))]
    container[key] = data.draw(JSON)
    return document, *read_file(json.dumps(document).encode())


@settings(max_examples=150)
@given(st.sampled_from(list(map(json.dumps, SAMPLES))), st.data())
def test_a_document_with_any_field_changed_is_read_or_named(text, data):
    document, entries, problems = read_changed(text, data)
    assert entries or problems or not all(document.values())


CONSOLE_APP = """
    from opentelemetry._logs import LogRecord
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import ConsoleLogRecordExporter, SimpleLogRecordProcessor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    tracing, logs = TracerProvider(), LoggerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    logs.add_log_record_processor(SimpleLogRecordProcessor(ConsoleLogRecordExporter()))
    emit = lambda name, body: logs.get_logger("app").emit(LogRecord(event_name=name, body=body))
    call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.tool.definitions": "[]"}
    emit("started", "outside any span")
    with tracing.get_tracer("app").start_as_current_span("chat", attributes=call):
        emit("gen_ai.user.message", {"content": "Hi"})
        emit("gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": {"content": "Hello"}})
"""


def test_the_console_exporters_log_records_join_their_span():
    assert imported(written(python(CONSOLE_APP).stdout)).problems == []
    [call] = events(Captures("out").one(), "model_call")
    assert (call["input"], call["output"]) == ([{"role": "user", "content": "Hi"}], "Hello")


@pytest.mark.parametrize(("count", "dropped"), [(127, 0), (128, 1), (129, 0)])
def test_a_jaeger_span_that_is_as_full_as_the_sdk_allows_has_lost_attributes(count, dropped):
    document = jaeger("openllmetry-openai")
    for trace in document["data"]:
        for span in trace["spans"]:
            own = sum(not tag["key"].startswith("otel.") for tag in span["tags"])
            span["tags"] += [{"key": f"more.{number}", "value": 1} for number in range(count - own)]
    assert {span.dropped_attributes for span in spans_of(document)} == {dropped}


@pytest.mark.parametrize("given", ["", "0", "not hex", "f" * 40])
def test_a_broken_id_of_an_opentelemetry_span_is_named(given):
    document, whole = jaeger("pydantic-ai"), len(load("pydantic-ai"))
    document["data"][0]["spans"][0]["traceID"] = given
    entries, problems = read_file(json.dumps(document).encode())
    assert (len(entries), len(problems)) == (whole - 1, 1)
    entries, problems = read_file(
        console("pydantic-ai").replace('_id": "0x', f'_id": "{given}", "": "', 1).encode()
    )
    assert (len(entries), len(problems)) == (whole - 1, 1)


def test_a_platforms_ids_are_texts_and_give_the_numbers_that_stored_captures_have():
    document = langfuse("pydantic-ai")
    for observation, text in zip(document["observations"], ["17", "017", "a17", "A17"], strict=False):
        observation["traceId"] = text
    trace_ids = [span.trace_id for span in spans_of(document)[:4]]
    assert (len(set(trace_ids)), trace_ids[0]) == (4, 0x4523540F1504CD17100C4835E85B7EEF)
