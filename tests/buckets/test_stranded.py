"""Captures that the bucket rejects, or that wait for another store, and what `doctor` says of them."""

import os
import subprocess
import threading
import time
from pathlib import Path

import pytest

from evalshift_otel import flush_captures, stats
from evalshift_otel_exporters.sinks.buckets import spool, uploader
from tests.buckets.agent import ask, ask_many, numbered
from tests.buckets.servers import backlog, until
from tests.cli.tools import ours, said
from tests.support.processes import python


def reject(bucket, answer):
    bucket.proxy.answer = lambda request: answer if b"unwanted" in request.body else None


def s3_error(code):
    return 400, f"<Error><Code>{code}</Code></Error>".encode()


def set_aside():
    return list(map(Path, spool.captures_among(Path().rglob("rejected/*.entry"))))


def follow_the_doctor(finding):
    result = ours("doctor")
    assert finding in said(result)
    assert "Nothing is waiting" not in said(result)
    [command] = [line for line in result.output.splitlines() if "mkdir" in line]
    subprocess.run(["sh", "-ec", command], check=True)


def test_a_capture_that_is_too_large_is_set_aside_and_can_be_sent_again(bucket, caplog):
    reject(bucket, 413)
    ask("unwanted")
    assert [flush_captures(30), flush_captures(30)] == [False, True]
    assert stats()["lost"] == {"upload_rejected": 1}
    [warning] = caplog.messages
    assert "(HTTP 413)" in warning
    assert sum(b"unwanted" in request.body for request in bucket.proxy.seen) == 3

    bucket.proxy.answer = None
    follow_the_doctor("Rejected by the bucket")
    assert flush_captures(30)
    assert (bucket.questions(), set_aside()) == (["unwanted"], [])


def test_a_flush_is_false_when_another_process_sets_the_capture_aside(s3):
    def set_it_aside(request):
        for path in Path(backlog(s3.uri)[0]).glob("*.entry"):
            spool.set_aside(str(path))
        return 503

    s3.proxy.fail(503)
    ask("unwanted")
    threading.Timer(0.3, setattr, (s3.proxy, "answer", set_it_aside)).start()
    assert not flush_captures(30)
    assert len(set_aside()) == 1


def test_only_one_flush_reports_a_capture_that_a_slow_thread_sets_aside(s3, monkeypatch):
    move = spool.set_aside
    monkeypatch.setattr(spool, "set_aside", lambda path: move(path) or time.sleep(0.3))
    reject(s3, 413)
    ask("unwanted")
    assert [flush_captures(30), flush_captures(30)] == [False, True]


def test_s3_says_too_large_with_a_400(s3):
    reject(s3, s3_error("EntityTooLarge"))
    ask_many(10, "unwanted")
    assert not flush_captures(30)
    assert len(set_aside()) == 10


def test_short_processes_between_them_set_aside_what_is_refused_while_others_arrive(s3):
    reject(s3, 400)
    source = """
        import sys
        from evalshift_otel_exporters.sinks import object_store
        from tests.buckets.agent import ask
        from evalshift_otel import flush_captures
        from evalshift_otel_exporters.sinks import traffic
        traffic.count = lambda *_: None  # An upload of counts would race for the third rejection.
        object_store.EXIT_SECONDS = 600
        flush_captures()
        ask(sys.argv[1])
    """
    logs = [python(source, question).stderr for question in ["unwanted", *numbered(3)]]
    assert ["upload_rejected" in log and "(HTTP 400)" in log for log in logs] == [False, False, False, True]
    assert (s3.questions(), len(set_aside())) == (numbered(3), 1)


@pytest.mark.parametrize("status", [400, 403, 404, 503])
def test_an_outage_or_denial_sets_nothing_aside(s3, monkeypatch, status):
    monkeypatch.setattr(uploader, "_FIRST_PAUSE", 1e-7)
    ask("before")
    assert flush_captures(30)
    s3.proxy.fail(status)
    ask_many(3)
    until(lambda: len(s3.proxy.seen) > 30)
    s3.proxy.answer = None
    assert flush_captures(30)
    assert (s3.questions(), stats()["lost"]) == (["before", *numbered(3)], {})


@pytest.mark.parametrize("answer", [403, 409, 429, 500, s3_error("RequestTimeout")])
def test_an_answer_that_may_pass_sets_nothing_aside_though_others_arrive(s3, answer):
    reject(s3, answer)
    ask("unwanted")
    for done, question in enumerate(numbered(4), 1):
        ask(question)
        until(lambda: len(s3.capture_uploads()) == done and b"unwanted" in s3.proxy.seen[-1].body)  # noqa: B023
    s3.proxy.answer = None
    assert flush_captures(30)
    assert s3.questions() == [*numbered(4), "unwanted"]


def test_what_is_set_aside_counts_towards_the_limit(s3, monkeypatch):
    monkeypatch.setattr(spool, "MOST_CAPTURES", 2)
    reject(s3, 413)
    ask_many(2, "unwanted")
    assert not flush_captures(30)
    ask("no room")
    assert stats()["lost"] == {"upload_rejected": 2, "spool_full": 1}
    result = ours("doctor")
    assert result.exit_code == 1
    assert "is full" in said(result)


@pytest.mark.parametrize("base", ["it's here", "a file/below"], ids=["base", "temporary"])
def test_doctor_moves_the_captures_of_a_mistyped_store(s3, monkeypatch, base):
    Path("a file").write_text("")
    monkeypatch.setenv("EVALSHIFT_DIR", os.path.abspath(base))
    mistyped = s3.uri.replace("bucket-", "bukcet-")
    python("from tests.buckets.agent import ask_many; ask_many(2)", EVALSHIFT_CAPTURE_STORE=mistyped)

    follow_the_doctor("Waiting for another store")

    python("import tests.buckets.agent")
    assert s3.questions() == numbered(2)
    assert "Nothing is waiting" in said(ours("doctor"))


def test_doctor_fails_just_when_neither_spool_folder_can_be_used(s3, tmp_path):
    Path(".evalshift").write_text("A file, so that the temporary folder is used.")
    assert ours("doctor").exit_code == 0
    (tmp_path / f"tmp/evalshift-spool-{os.geteuid()}").symlink_to(tmp_path)
    result = ours("doctor")
    assert result.exit_code == 1
    assert "Neither EVALSHIFT_DIR nor the temporary folder" in said(result)
    ask("lost")
    assert stats()["lost"] == {"spool_unwritable": 1}
