"""The unmasked spans that a receiver leaves on disk: they still open, can be erased, and have a lifetime."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from evalshift_otel_exporters.intake.serving import journal
from tests.dialects.replay import stories
from tests.otlp.support import imported, read_spans, recorded, save, serving, spans_in
from tests.support.captures import Captures
from tests.support.processes import BIN, run

DAY = 86400


def leave(base, *names, days=0):
    with closing(journal.open_journal(str(base / "buffer"), "4318")) as left:
        left.add(span for request in recorded(*names) for span in read_spans(request))
    os.utime(left.path, (time.time() - days * DAY,) * 2)
    return Path(left.path)


def test_the_buffer_of_an_earlier_release_gives_its_captures(captures):
    shutil.copytree(Path(__file__).with_name("stored"), captures.base / "buffer")
    assert "Written: 2 runs" in run(BIN / "evalshift-otel", "serve", "--drain").stdout
    imported(save(recorded("otel-genai-openai.events", "otel-genai-openai.events.logs")))
    assert stories(captures) == stories(Captures("out")) != []


def test_erasing_takes_the_traces_of_a_conversation_and_no_other(captures):
    path = leave(captures.base, "pydantic-ai", "openinference-openai", days=3)
    before, others = path.stat().st_mtime_ns, spans_in(recorded("openinference-openai"))
    assert journal.erase(str(captures.base), "someone else".__eq__, set()) == 0
    assert journal.erase(str(captures.base), "conv-42".__eq__, set()) >= 7
    assert (b"conv-42" in captures.every_byte(), path.stat().st_mtime_ns) == (False, before)
    journal.erase(str(captures.base), bool, {span["traceId"] for span in others})
    assert b"A-17" not in captures.every_byte()


def test_erasing_says_so_if_a_receiver_holds_the_buffer(captures):
    held = journal.open_journal(str(captures.base / "buffer"), "4318")
    with closing(held), pytest.raises(OSError, match="Stop it, and erase again"):
        journal.erase(str(captures.base), bool, set())


@pytest.mark.parametrize(("days", "is_kept"), [(6.9, True), (7.1, False)])
def test_any_other_command_deletes_what_was_left_a_week_ago(days, is_kept, captures):
    leave(captures.base, "pydantic-ai", days=days)
    result = run(BIN / "evalshift-otel", "list", check=False)
    assert (b"A-17" in captures.every_byte(), "Deleted 7 spans" not in result.stderr) == (is_kept, is_kept)


def test_a_receiver_still_stores_what_was_left_long_ago(captures):
    leave(captures.base, "pydantic-ai", days=30)
    assert "Written: 2 runs" in run(BIN / "evalshift-otel", "serve", "--drain").stdout


@pytest.mark.parametrize(("days", "command"), [(0, ["erase", "conv-42"]), (8, ["list"])])
def test_erasing_and_the_lifetime_reach_a_buffer_in_another_folder(days, command, captures):
    with serving(captures.base, "--buffer", "elsewhere") as server:
        for request in recorded("pydantic-ai")[:3]:
            httpx.post(f"{server.url}/v1/traces", json=request, trust_env=False).raise_for_status()
        server.stop()
    [path] = Path("elsewhere").glob("*.sqlite")
    assert b"A-17" in path.read_bytes()
    os.utime(path, (time.time() - days * DAY,) * 2)
    run(BIN / "evalshift-otel", *command, check=False)
    assert b"A-17" not in path.read_bytes()


def test_a_database_that_is_not_ours_is_never_touched(captures):
    path = leave(Path("data"), "pydantic-ai", days=8)
    journal.note_buffer(str(captures.base), str(path.parent.absolute()))
    other = path.with_name("1-ledger.2026.sqlite")
    with closing(sqlite3.connect(other)) as database:
        database.executescript("PRAGMA user_version = 7; CREATE TABLE entries (amount);")
    os.utime(other, (0, 0))
    before = other.read_bytes()
    assert journal.erase(str(captures.base), "someone else".__eq__, set()) == 0
    assert journal.delete_expired(str(captures.base / "buffer")) == 7
    journal.open_journal(str(path.parent), "4319", take_all=True).close()
    assert other.read_bytes() == before


def test_a_damaged_buffer_does_not_keep_another_past_its_lifetime(captures):
    path = leave(captures.base, "pydantic-ai", days=8)
    (damaged := path.with_name("1.1.sqlite")).write_bytes(path.read_bytes()[:5000])
    os.utime(damaged, (0, 0))
    assert journal.delete_expired(str(path.parent)) == 7
    with pytest.raises(OSError, match=r"1\.1\.sqlite cannot be read"):
        journal.erase(str(captures.base), bool, set())


def test_erasing_says_so_if_a_buffer_in_another_folder_is_out_of_reach(captures):
    path = leave(captures.base, "pydantic-ai")
    journal.note_buffer(str(captures.base), os.path.abspath("unmounted"))
    with pytest.raises(OSError, match="unmounted cannot be read"):
        journal.erase(str(captures.base), "conv-42".__eq__, set())
    assert b"conv-42" not in path.read_bytes()


def test_a_buffer_that_cannot_be_linked_to_is_warned_of(caplog):
    for _ in range(2):
        journal.note_buffer("base", os.path.abspath("elsewhere"))
    assert caplog.text == ""
    Path("file").touch()
    journal.note_buffer("file", os.path.abspath("elsewhere"))
    assert "elsewhere" in caplog.text
