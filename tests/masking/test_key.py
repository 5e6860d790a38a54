"""Who shares a masking key, and where it is not."""

import errno
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalshift_otel import FileSink, MemorySink, capture, configure, reset_config, stand_in_redactor, stats
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.sinks.key import shared_key
from tests.support import processes
from tests.support.captures import Captures, events
from tests.support.hosts import Host
from tests.support.recording import ask, run, warnings

EMAIL = "ada@example.com"
PRINT = f"from evalshift_otel import stand_in_redactor; print(stand_in_redactor({EMAIL!r}))"


def test_processes_share_the_key_of_their_base_folder_and_no_other():
    here = stand_in_redactor(EMAIL)
    assert processes.python(PRINT).stdout.strip() == here
    assert processes.python(PRINT, EVALSHIFT_DIR="other").stdout.strip() != here


def test_the_variable_gives_a_fleet_one_key_which_is_stored_and_shown_nowhere(captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_MASK_KEY", " fleet-key-7f3a\n")
    run(EMAIL)
    elsewhere = processes.python(PRINT, EVALSHIFT_DIR="other", EVALSHIFT_MASK_KEY="fleet-key-7f3a").stdout
    assert events(captures.one())[0]["input"][0]["content"] == elsewhere.strip()
    assert not (captures.base / "keys").exists()
    assert "fleet-key" not in f"{settings()} {captures.every_byte()}"


@pytest.mark.parametrize("has_links", [True, False])
def test_the_key_file_is_its_owners_alone(tmp_path, monkeypatch, usual_umask, has_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    key = shared_key(str(tmp_path))
    folder = tmp_path / "keys"
    assert sorted(os.listdir(folder)) == [".gitignore", "mask.key"]
    assert (folder / "mask.key").read_bytes().strip() == key
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "mask.key")] == [0o700, 0o600]


def test_writers_that_race_to_make_the_key_all_get_the_same(tmp_path):
    together = threading.Barrier(8)

    def race(base):
        together.wait()
        return shared_key(base)

    with ThreadPoolExecutor(8) as pool:
        for attempt in range(20):
            assert len(set(pool.map(race, [str(tmp_path / str(attempt))] * 8))) == 1


def test_a_key_file_saved_by_an_editor_is_the_same_key(captures, monkeypatch):
    (captures.base / "keys").mkdir(parents=True)
    (captures.base / "keys" / "mask.key").write_bytes(b"\xef\xbb\xbfcopied-key\r\n")
    from_file = stand_in_redactor(EMAIL)
    monkeypatch.setenv("EVALSHIFT_MASK_KEY", "copied-key")
    reset_config()
    assert stand_in_redactor(EMAIL) == from_file


def test_where_no_key_can_be_stored_runs_are_still_written_masked(captures, caplog):
    captures.base.touch()  # Even root cannot make a folder under a file.
    configure(sink=(sink := MemorySink()), dedup=False)
    run(EMAIL)
    run(EMAIL)
    first, second = (envelope.trace.events[0].input[0]["content"] for envelope in sink.captures)
    assert first == second != EMAIL
    assert stats()["lost"] == {}
    [warning] = warnings(caplog)
    assert "EVALSHIFT_MASK_KEY" in warning


def test_no_key_is_made_until_there_is_something_to_mask(captures):
    with capture.agent_session(suite="s"):
        ask("Where is A-17?", "It left our depot today.")  # A short answer is hashed, as a label.
    assert not (captures.base / "keys").exists()


def test_a_file_sink_keeps_the_key_in_its_own_base(tmp_path):
    configure(sink=FileSink(tmp_path / "shared"))
    run(EMAIL)
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("mask.key")] == ["shared"]


def test_a_span_hides_its_conversation_with_the_key_of_the_folder_now_in_use(monkeypatch):
    host = Host()
    for folder in ("first", "second"):
        monkeypatch.setenv("EVALSHIFT_DIR", folder)
        run(conversation_id=EMAIL)
        hidden = Captures(folder).one()["conversation_id"]
        assert host.spans()[-1].attributes["gen_ai.conversation.id"] == hidden != EMAIL
