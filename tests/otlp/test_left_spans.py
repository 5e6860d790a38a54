"""The unmasked spans that a receiver leaves on disk: they still open, can be erased, and have a lifetime."""

import os
import shutil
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
