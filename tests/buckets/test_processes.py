"""Outages, signals, forks and exits, with real processes."""

import logging
import os
import signal
import threading
import time

import pytest

from evalshift_otel import flush_captures, stats
from evalshift_otel._internal import lifecycle
from evalshift_otel_exporters.sinks import object_store
from evalshift_otel_exporters.sinks.buckets import uploader
from tests.buckets.agent import ask, ask_many, numbered
from tests.buckets.servers import PATIENT, backlog, free_port, until
from tests.support.processes import instrumented_python, python, script

ASK_THEN_IDLE = f"""
    {PATIENT}
    import sys
    from tests.buckets.agent import ask_many
    ask_many(int(sys.argv[1]), sys.argv[2])
    print("asked")
    sys.stdin.read()
"""


def test_every_capture_arrives_after_ten_seconds_of_503(new_bucket, start):
    buckets, applications = [], []
    for provider in ("s3", "gcs", "azure"):  # Side by side, to wait once.
        buckets.append(new_bucket(provider))
        buckets[-1].proxy.fail(503)
        applications.append(start(ASK_THEN_IDLE, "61", "q"))
    assert [application.stdout.readline() for application in applications] == ["asked\n"] * 3
    time.sleep(10)
    for bucket in buckets:
        until(lambda: len(bucket.proxy.seen) > 3)  # noqa: B023
        assert len(bucket.proxy.seen) < 40, "it should back off"
        bucket.proxy.answer = None
    for bucket in buckets:
        until(lambda: len(bucket.capture_uploads()) == 61)  # noqa: B023
        assert bucket.questions() == numbered(61)


def test_a_process_that_stays_idle_sends_what_was_left_after_a_flush_that_does_not_wait(s3, start):
    s3.proxy.flowing.clear()
    python("import os, tests.buckets.agent as agent; agent.ask('left'); os._exit(0)")
    s3.proxy.flowing.set()
    start(
        "import sys, evalshift_otel, tests.buckets.agent; evalshift_otel.flush_captures(0); sys.stdin.read()"
    )
    until(lambda: not backlog(s3.uri)[1])
    assert s3.questions() == ["left"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_the_next_process_uploads_the_200_that_a_killed_one_left(s3, start, ending):
    s3.proxy.flowing.clear()
    application = start(ASK_THEN_IDLE, "200", "q")
    assert application.stdout.readline() == "asked\n"
    until(lambda: s3.proxy.seen)
    application.send_signal(ending)
    assert application.wait() == -ending
    assert backlog(s3.uri)[1] == 200

    s3.proxy.flowing.set()
    start(ASK_THEN_IDLE, "1", "next")  # It neither flushes nor exits.
    until(lambda: len(s3.capture_uploads()) == 201)
    assert s3.questions() == ["next-0", *numbered(200)]


def test_kill_9_amid_writes_and_uploads_loses_no_run_that_returned(s3, start):
    source = """
        import itertools, sys
        from tests.buckets.agent import ask
        for number in itertools.count():
            print(ask(f"{sys.argv[1]}-{number}"))
            if number % 10 == 0:
                sys.stdin.readline()
    """
    returned = set()
    for name in "abc":
        application, uploads_before = start(source, name), len(s3.proxy.passed)
        until(lambda: len(s3.proxy.passed) > uploads_before)  # noqa: B023
        application.stdin.write("\n" * 6)
        application.stdin.flush()
        returned.update(application.stdout.readline().strip() for _ in range(40))
        application.kill()
        returned.update(application.stdout.read().split())
    assert instrumented_python(script("")).stderr == ""
    stored = s3.questions()
    assert returned <= set(stored)
    assert len(stored) == len(set(stored)) <= len(returned) + 3


def test_processes_that_share_a_spool_send_each_capture_once(s3, start):
    s3.proxy.fail(503)
    applications = [start(ASK_THEN_IDLE, "30", name) for name in "abcd"]
    assert [application.stdout.readline() for application in applications] == ["asked\n"] * 4
    s3.proxy.answer = None
    for application in applications:
        application.stdin.close()
    assert [application.wait() for application in applications] == [0] * 4
    assert len(s3.capture_uploads()) == 120
    assert s3.questions() == numbered(30, *"abcd")


def test_children_forked_after_the_first_upload_and_amid_others_each_arrive_once(bucket):
    python("""
        import os, sys
        from evalshift_otel import flush_captures
        from tests.buckets.agent import ask, ask_many

        ask("first")
        assert flush_captures(30)
        for name in "abc":
            ask_many(5, name.upper())
            if os.fork() == 0:
                ask_many(5, name)
                sys.exit(not flush_captures(30))
        assert [os.wait()[1] for _ in "abc"] == [0, 0, 0]
    """)
    assert len(bucket.capture_uploads()) == 31
    assert bucket.questions() == sorted(["first", *numbered(5, *"abcABC")])


def test_a_fork_waits_for_a_request_in_flight_but_not_for_one_that_hangs(s3, start):
    release = threading.Event()
    s3.proxy.answer = lambda request: release.wait(60) and None
    application = start("""
        import os, sys
        from evalshift_otel_exporters.sinks.buckets import clients
        from tests.buckets.agent import ask

        ask("hangs")
        sys.stdin.readline()
        [deadline] = clients._busy_until.values()
        if os.fork() == 0:
            sys.exit()  # It made no run, so its exit does not wait for the parent's.
        print(clients.time.monotonic() >= deadline, os.wait()[1])
    """)
    until(lambda: s3.proxy.seen)
    application.stdin.close()
    assert application.stdout.readline() == "True 0\n"
    release.set()
    assert application.wait() == 0
    assert "At exit" not in application.stderr.read()


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_the_captures_of_multiprocessing_workers_arrive(s3, method, tmp_path_factory):
    source = f"""
        {PATIENT}
        import multiprocessing, sys
        from evalshift_otel import flush_captures
        from tests.buckets.agent import ask, ask_many, numbered

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            worker = context.Process(target=ask_many, args=(5, "process"))
            worker.start()
            worker.join()
            assert flush_captures(0), "the worker should have uploaded its own"
            with context.Pool(2) as pool:  # Leaving the block kills the workers.
                pool.map(ask, numbered(20, "pool"))
    """
    short = tmp_path_factory.mktemp("t")  # The fork server's socket is in there, and its path has a limit.
    assert python(source, method, TMPDIR=short).stderr == ""
    assert s3.questions() == numbered(20, "pool") + numbered(5, "process")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_in_an_outage_workers_give_up_and_their_parent_waits_in_their_place(s3, start, method):
    source = """
        import multiprocessing, sys
        from evalshift_otel_exporters.sinks import object_store
        from tests.buckets.agent import ask, numbered

        object_store.EXIT_SECONDS = 600
        if __name__ == "__main__":
            for question in numbered(2):
                worker = multiprocessing.get_context(sys.argv[1]).Process(target=ask, args=(question,))
                worker.start()
                worker.join()
            print("joined")
    """
    s3.proxy.fail(503)
    parent = start(source, method)
    until(lambda: backlog(s3.uri)[1] == 2)
    assert parent.stdout.readline() == "joined\n"
    before = len(s3.proxy.seen)
    until(lambda: len(s3.proxy.seen) > before + uploader.FEW_ATTEMPTS)
    s3.proxy.answer = None
    assert parent.wait(60) == 0
    assert s3.questions() == numbered(2)


def test_a_run_that_ends_only_at_exit_is_uploaded(bucket):
    result = python("""
        import atexit, evalshift_otel._internal.lifecycle
        from tests.buckets.agent import ask
        atexit.register(ask, "last")
    """)
    assert result.stderr == ""
    assert bucket.questions() == ["last"]


def test_exit_keeps_its_deadline_in_total_and_says_what_is_left(s3, monkeypatch, caplog):
    monkeypatch.setattr(object_store, "EXIT_SECONDS", 1.0)
    s3.proxy.flowing.clear()
    ask_many(3)
    began = time.monotonic()
    for _ in range(20):
        lifecycle.finish()
    assert time.monotonic() - began < 10
    [warning] = caplog.messages
    assert "At exit, 3 capture(s) had not reached the bucket" in warning
    assert backlog(s3.uri)[1] == 3


def test_a_process_exits_cleanly_while_its_upload_hangs(s3):
    s3.proxy.flowing.clear()
    result = python("""
        from evalshift_otel_exporters.sinks import object_store
        from tests.buckets.agent import ask
        object_store.EXIT_SECONDS = 1
        ask("hangs")
    """)
    [warning] = result.stderr.splitlines()
    assert "At exit, 1 capture(s)" in warning


def test_a_process_that_made_no_run_does_not_sit_out_an_outage(s3, start):
    s3.proxy.fail(503)
    python("import os, tests.buckets.agent as agent; agent.ask('left'); os._exit(0)")
    bystander = start("""
        import tests.buckets.agent
        from evalshift_otel_exporters.sinks import object_store
        object_store.EXIT_SECONDS = 600
    """)
    assert bystander.wait(60) == 0
    assert "At exit, 1 capture(s)" in bystander.stderr.read()


def test_flush_is_false_until_everything_is_in_the_bucket(s3, monkeypatch):
    monkeypatch.setattr(uploader, "STALLED_SECONDS", 0.2)
    s3.proxy.fail(503)
    ask("waits")
    assert [flush_captures(0), flush_captures(0.2), flush_captures()] == [False] * 3
    s3.proxy.answer = None
    assert flush_captures(30)
    assert s3.questions() == ["waits"]


def test_a_server_that_stays_away_is_one_warning(s3, monkeypatch, caplog):
    monkeypatch.setattr(uploader, "_LONGEST_PAUSE", 0.01)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    ask("waits")
    until(lambda: caplog.messages)
    assert not flush_captures(0.5)
    [(_, level, message)] = caplog.record_tuples
    assert level == logging.WARNING
    assert "Uploads keep failing (EndpointConnectionError)" in message


def test_a_capture_that_always_fails_holds_up_no_other(s3):
    s3.proxy.answer = lambda request: 500 if b"rejected" in request.body else None
    ask_many(3, "rejected")
    until(lambda: len(s3.proxy.seen) > 4)
    ask_many(10)
    until(lambda: backlog(s3.uri)[1] == 3)
    assert s3.questions() == numbered(10)
    assert not flush_captures(0.1)


def test_no_thread_stays_once_the_spool_is_empty(s3):
    before = set(threading.enumerate())
    ask_many(10)
    until(lambda: not [t for t in set(threading.enumerate()) - before if t.name == "evalshift-uploader"])
    assert s3.questions() == numbered(10)


def test_on_lambda_the_capture_is_in_the_bucket_when_the_run_returns(s3, start):
    source = """
        import os, signal
        from evalshift_otel_exporters.sinks import object_store
        from tests.buckets.agent import ask
        object_store.LAMBDA_SECONDS = 600
        for question in "ab":
            print(ask(question))
            os.kill(os.getpid(), signal.SIGSTOP)
    """
    function = start(source, AWS_LAMBDA_FUNCTION_NAME="support")
    assert function.stdout.readline() == "a\n"
    assert s3.questions() == ["a"]
    os.waitpid(function.pid, os.WUNTRACED)  # A signal that came before the stop would be lost.
    function.send_signal(signal.SIGCONT)
    assert function.stdout.readline() == "b\n"
    assert s3.questions() == ["a", "b"]


@pytest.mark.parametrize("outage", ["503", "hang"])
def test_on_lambda_an_outage_is_a_warning_and_the_next_run_catches_up(s3, monkeypatch, caplog, outage):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "support")
    monkeypatch.setattr(object_store, "LAMBDA_SECONDS", 1 if outage == "hang" else 600)
    monkeypatch.setattr(object_store, "LAMBDA_SECONDS_IN_OUTAGE", 30)
    s3.proxy.flowing.clear() if outage == "hang" else s3.proxy.fail(503)
    assert ask("during") == "during"
    [warning] = caplog.messages
    assert "Lambda" in warning
    s3.proxy.answer = None
    s3.proxy.flowing.set()
    ask("after")
    assert (s3.questions(), stats()["lost"]) == (["after", "during"], {})
