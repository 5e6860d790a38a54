import json
from pathlib import Path

import pytest

import evalshift_otel as otel
from evalshift_otel.format import reading
from evalshift_otel.format.paths import toolset_path
from evalshift_otel.model.toolsets import read_toolset
from tests.support.recording import run, warnings

STORED = Path(__file__).with_name("stored")
EVENT = {
    "type": "model_call",
    "sequence_index": 0,
    "timestamp": "2026-01-02T03:04:05Z",
    "metadata": {},
    "model_id": "m",
}


def file(version="1.0.0", event=EVENT, **fields):
    trace = {"run_id": "cap_1", "prompt_id": "s", "example_id": "cap_1", "role": "source", "events": [event]}
    envelope = {
        "schema_version": version,
        "capture_id": "cap_1",
        "suite": "s",
        "created_at": EVENT["timestamp"],
    }
    return json.dumps({**envelope, "trace": trace, **fields})


def test_what_we_write_reads_back_the_same(captures):
    run(conversation_id="c1")
    [path] = captures.paths()
    envelope = otel.load_envelope(path.read_bytes())
    assert (envelope.suite, envelope.trace.events[0].type) == ("s", "model_call")
    assert envelope.to_json() == path.read_bytes()
    assert otel.FileSink("copy").write(envelope).parent.name == path.parent.name


@pytest.mark.parametrize("version", ["1.0.0", "1.1.0", "2.0.0"])
def test_older_files_are_upgraded_with_nulls(version):
    upgraded = otel.load_capture(file(version))
    assert upgraded["schema_version"] == otel.SCHEMA_VERSION
    assert upgraded["trace"]["events"][0]["requested_tool_calls"] is None
    assert otel.load_envelope(file(version)).trace.events[0].toolset_ref is None


def test_an_upgrade_stops_at_its_target():
    upgraded = otel.load_capture(file(None), target="1.1.0", default_version="1.0.0")
    assert (upgraded["schema_version"], upgraded["conversation_id"], upgraded["trace"]["events"]) == (
        "1.1.0",
        None,
        [EVENT],
    )


def test_a_newer_minor_is_read_with_a_warning_and_without_its_new_fields(caplog):
    loaded = otel.load_capture(file("2.9.0", {**EVENT, "new": 1}, new=2))
    assert "new" not in loaded
    assert loaded["trace"]["events"] == [EVENT]
    assert len(warnings(caplog)) == 1


def test_a_byte_order_mark_changes_nothing():
    assert (
        otel.load_capture(file().encode("utf-8-sig"))
        == otel.load_capture("\ufeff" + file())
        == otel.load_capture(file())
    )


@pytest.mark.parametrize(
    ("raw", "error"),
    [
        *[
            (raw, otel.UnreadableCaptureError)
            for raw in (b"\xff", "{", "[]", "[" * 100_000, file(trace=3), file(created_at="then"))
        ],
        (file(event={"type": "model_call", "timestamp": EVENT["timestamp"]}), otel.UnreadableCaptureError),
        (file(None), otel.MissingSchemaVersionError),
        (file("2.1"), otel.InvalidSchemaVersionError),
        (file("3.0.0"), otel.UnsupportedSchemaVersionError),
        (file("0.9.0"), otel.NoMigrationPathError),
        (file(event={**EVENT, "type": "dream"}), otel.UnknownEventTypeError),
    ],
    ids=range(12),
)
def test_reading_raises_typed_errors(raw, error):
    with pytest.raises(otel.MigrationError) as raised:
        otel.load_envelope(raw)
    assert raised.type is error


def test_a_registered_migration_joins_the_chain(monkeypatch):
    monkeypatch.setattr(reading, "_steps", dict(reading._steps))
    otel.register_migration("0.9.0", "1.0.0", lambda capture: {**capture, "suite": "renamed"})
    assert otel.load_envelope(file("0.9.0")).suite == "renamed"
    for step in [("0.9.0", "1.1.0"), ("0.8.0", "0.8.0"), ("0.8.0", "0.7.0")]:
        with pytest.raises(ValueError, match="migration"):
            otel.register_migration(*step, dict)


@pytest.mark.parametrize("path", sorted(STORED.glob("captures/**/*.json")), ids=lambda path: path.stem[:12])
def test_what_a_release_stored_opens_whole(path):
    stored = json.loads(path.read_bytes())
    assert (
        json.loads(otel.load_envelope(path.read_bytes(), target=stored["schema_version"]).to_json()) == stored
    )
    ref = otel.load_envelope(path.read_bytes()).trace.events[0].toolset_ref
    assert read_toolset(json.loads((STORED / toolset_path(ref)).read_bytes())["tools"]).ref == ref
