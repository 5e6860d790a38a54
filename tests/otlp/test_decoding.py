"""The parsers, on right input and fuzzed."""

import gzip
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalshift_otel import MemorySink, load_envelope, stats
from evalshift_otel.model.records import ModelCall, Record
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.dialects import own, translate
from evalshift_otel_exporters.dialects.span import SpanEvent, may_be_genai
from evalshift_otel_exporters.intake import decode, trees
from evalshift_otel_exporters.intake.buffer import Buffer
from evalshift_otel_exporters.intake.decode import Malformed
from evalshift_otel_exporters.intake.importing.files import TraceFile
from evalshift_otel_exporters.pipeline import Pipeline
from tests.dialects.replay import NAMES, load
from tests.otlp.support import read_logs, read_spans, recorded

IDS = {"traceId": "ab" * 16, "spanId": "01" * 8}
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
JSON = st.recursive(
    SCALARS | st.sampled_from(["-1", "9" * 30, "01" * 8, "\ud83d", "\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


def attributes(**values):
    return [{"key": key.replace("__", "."), "value": value} for key, value in values.items()]


def logs(*records):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [{**IDS, **record} for record in records]}]}]}


def spans(*given, scope=""):
    scopes = [{"scope": {"name": scope}, "spans": [{**IDS, **span} for span in given]}]
    return {"resourceSpans": [{"scopeSpans": scopes}]}


def captures_of(requests):
    sink = MemorySink()
    pipeline = Pipeline(Configuration(sink=sink))
    buffer = Buffer(pipeline)
    for request in requests:
        with suppress(Malformed):
            buffer.add([*read_spans(request, id), *read_logs(request, id)], 0)
    buffer.advance()
    pipeline.expire()
    return [load_envelope(capture.to_json()) for capture in sink.captures]


def test_every_kind_of_value_is_read_and_unknown_fields_are_ignored():
    given = attributes(
        text={"stringValue": ""},
        big={"intValue": str(2**63 - 1)},
        small={"intValue": -3, "future": 1},
        real={"doubleValue": "Infinity"},
        flag={"boolValue": False},
        empty={},
        nested={"arrayValue": {"values": [{"kvlistValue": {"values": attributes(a={"arrayValue": {}})}}]}},
    )
    given[0]["key"] = "gen_ai.text"
    [span] = read_spans(
        spans({"attributes": given, "status": {"code": 2}, "endTimeUnixNano": 5, "future": 1})
    )
    assert list(span.attributes.values()) == ["", 2**63 - 1, -3, float("inf"), False, None, [{"a": []}]]
    assert (span.error, span.end, span.is_local_root) == ("", 5, True)


def test_a_log_record_is_an_event_if_it_has_a_name_and_a_span():
    request = logs(
        {"eventName": "new", "body": {"stringValue": "hi"}, "observedTimeUnixNano": "7"},
        {"attributes": attributes(event__name={"stringValue": "old"}), "body": {}, "timeUnixNano": 3},
        {"body": {"stringValue": "an ordinary log line"}},
        {"eventName": "outside any span", "spanId": ""},
    )
    events = [log.event for log in read_logs(request)]
    assert events == [SpanEvent("new", {"body": "hi"}, 7), SpanEvent("old", {"event.name": "old"}, 3)]


def test_logs_join_their_span_in_time_order_and_only_resent_ones_are_dropped(monkeypatch):
    seen = []
    monkeypatch.setattr(trees, "translate", lambda span: seen.extend(span.events) or Record())
    batch = logs(*({"eventName": name, "timeUnixNano": 2} for name in ("yes", "sure?", "yes")))
    captures_of(
        [
            batch,
            spans({"attributes": attributes(gen_ai__system={})}),
            batch,
            logs({"eventName": "system", "timeUnixNano": 1}),
        ]
    )
    assert [event.name for event in seen] == ["system", "yes", "sure?", "yes"]


@pytest.mark.parametrize("name", NAMES)
def test_no_span_that_a_dialect_reads_is_taken_for_an_ordinary_one(name, monkeypatch):
    monkeypatch.setattr(decode, "may_be_genai", lambda keys: True)
    monkeypatch.setattr("evalshift_otel_exporters.dialects.span.may_be_genai", lambda keys: True)
    for span in load(name):
        record = translate(span)
        assert may_be_genai(span.attributes) or (type(record), record.conversation) == (Record, None)


def test_of_an_ordinary_span_only_the_place_is_kept():
    given = {"attributes": attributes(db__statement={"stringValue": "SELECT"}), "parentSpanId": "02" * 8}
    [span] = read_spans(spans(given))
    assert (span.attributes, span.parent_id) == ({}, 0x0202020202020202)


def read_file(data):
    """The entries that it gives, and its problems."""
    file = TraceFile("file")
    return list(file.entries(io.BufferedReader(io.BytesIO(data)))), file.problems()


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=200)
@given(st.sampled_from([("pydantic-ai",), ("google-adk.events", "google-adk.events.logs")]), st.data())
def test_a_request_with_any_field_changed_gives_valid_captures_or_a_refusal(names, data):
    requests = recorded(*names)
    for container, key in data.draw(
        st.lists(st.sampled_from(list(places(requests))), min_size=1, max_size=4)
    ):
        container[key] = data.draw(JSON)
    assert len(captures_of(requests)) <= 10
    assert "internal_fault" not in stats()["lost"]


@settings(max_examples=300)
@given(st.sampled_from(["invoke_agent", "chat", "execute_tool", "retrieval"]), st.data())
def test_any_record_on_one_of_our_spans_gives_a_valid_capture_or_a_reason(operation, data):
    call = own.write(ModelCall(model="m", input=[{"role": "user", "content": "Hi"}], requested=[]))
    call["source"] = data.draw(st.sampled_from([0, 3]))
    tree = {
        "invoke_agent": {"role": "run", "suite": "s"},
        "chat": call,
        "execute_tool": {"name": "t"},
        "retrieval": {"name": "r"},
    }
    fields = st.sampled_from([name for name in own._FIELDS if hasattr(own._KINDS[operation], name)])
    tree[operation].update(data.draw(st.dictionaries(fields, JSON, min_size=1, max_size=2)))
    given = [
        {
            "spanId": f"{number:016x}",
            "parentSpanId": f"{min(number - 1, 1):016x}",
            "attributes": attributes(
                gen_ai__operation__name={"stringValue": kind},
                evalshift__record={"stringValue": json.dumps(record)},
            ),
        }
        for number, (kind, record) in enumerate(tree.items(), 1)
    ]
    before = stats()
    assert captures_of([spans(*given, scope="evalshift_otel")]) or stats() != before
    assert "internal_fault" not in stats()["lost"]


def test_a_call_by_hand_that_comes_without_its_run_may_have_any_input():
    record = json.dumps(own.write(ModelCall(model="m", input=["Hi", None])))
    given = attributes(
        gen_ai__operation__name={"stringValue": "chat"}, evalshift__record={"stringValue": record}
    )
    captures_of([spans({"attributes": given}, scope="evalshift_otel")])
    assert (stats()["incomplete"], stats()["lost"]) == ({"agent_span_missing": 1}, {})


GOOD = json.dumps(spans({"name": "good"})).encode()
PIECES = st.sampled_from([b"{", b"}", b" ", b"\n", b"\r\n", b'"', b"[", b"\xff", b"\xef\xbb\xbf", b'"a": 1'])


@settings(max_examples=300)
@given(st.lists(PIECES | st.binary(max_size=4)).map(b"".join))
def test_no_bytes_before_a_line_keep_it_from_being_read(noise):
    data = b"\n" + noise + b"\n" + GOOD
    entries, problems = read_file(data + b"\n" + GOOD[:-1] + b"!}")
    assert entries == list(read_spans(json.loads(GOOD)))
    last_line = data.count(b"\n") + 2
    assert len(problems) > 10 or any(problem.startswith(f"file:{last_line}: ") for problem in problems)


@given(st.data())
def test_damaged_gzip_is_a_problem_or_changes_nothing(data):
    zipped = bytearray(gzip.compress((GOOD + b"\n") * 3, mtime=0))
    zipped[data.draw(st.integers(0, len(zipped) - 1))] = data.draw(st.integers(0, 255))
    entries, problems = read_file(zipped[: data.draw(st.integers(2, len(zipped) + 20))])
    assert problems or entries == list(read_spans(json.loads(GOOD))) * 3
