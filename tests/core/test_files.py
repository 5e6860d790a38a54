import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalshift_otel import FileSink, MemorySink, configure, reset_config, stats
from evalshift_otel_exporters.sinks import retention
from tests.support.captures import Captures, events
from tests.support.processes import environment, python, script
from tests.support.recording import run


def questions(captures):
    return [events(written)[0]["input"][0]["content"] for written in captures.all()]


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.mark.parametrize(
    ("suite", "folder"),
    [
        ("a/b\\c", "a_b_c"),
        ("../../x", "____x"),
        (" .a. ", "a"),
        (".", "_"),
        ("/etc", "_etc"),
        ("Zürich:1", "Zürich:1"),
    ],
)
def test_a_suite_name_never_leaves_the_captures_folder(suite, folder, captures):
    run(suite=suite)
    assert [path.parent for path in captures.paths()] == [captures.base / "captures" / folder]
    assert captures.one()["suite"] == suite


def test_the_file_sink_returns_the_absolute_path_or_none(tmp_path):
    configure(sink=(memory := MemorySink()))
    run()
    [envelope] = memory.captures
    assert FileSink("out").write(envelope) == tmp_path / f"out/captures/s/{envelope.capture_id}.json"
    assert FileSink(os.devnull).write(envelope) is None


def naive_retention(files, cap):
    """`files` are (question, conversation), oldest first."""
    units = {}
    for question, conversation in reversed(files):
        units.setdefault(conversation or question, []).append(question)
    kept = [question for turns in units.values() for question in turns][:cap]
    return [file for file in files if file[0] in kept]


@given(
    st.integers(1, 6), st.lists(st.tuples(st.sampled_from([None, "a", "b", "c"]), st.booleans()), max_size=20)
)
def test_retention_agrees_with_a_naive_model(cap, writes):
    with tempfile.TemporaryDirectory() as base:
        expected = []
        reset_config()
        for n, (conversation, restart) in enumerate(writes):
            if restart:
                reset_config()
            configure(sink=FileSink(base), max_captures=cap)
            run(str(n), conversation_id=conversation)
            expected = naive_retention([*expected, (str(n), conversation)], cap)
            assert questions(Captures(base)) == [question for question, _ in expected]
        assert all(any(folder.iterdir()) for folder in Path(base).glob("captures/s/conv_*"))


def test_age_goes_first_and_only_captures_are_ever_deleted(captures):
    run("old", conversation_id="c1")
    run("recent")
    suite = captures.base / "captures/s"
    others = [
        suite / "notes.json",
        suite / "conv_mine/cap_1.json",
        suite / "cap_1.json.bak",
        suite / "mine.tmp",
    ]
    for path in (*others, captures.paths()[0]):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        age(path, 10_000)
    reset_config()
    configure(capture_ttl=60, max_captures=2)
    run("new")
    assert all(path.exists() for path in others)
    others[1].unlink()
    assert questions(captures) == ["recent", "new"]
    assert not (suite / "conv_d0f631ca1ddba8db").exists()


def test_other_writers_are_noticed_at_the_next_rescan(captures, monkeypatch):
    configure(max_captures=2)
    run("mine")
    python("from tests.support.recording import run; run('a'); run('b')")
    monkeypatch.setattr(retention, "RESCAN_SECONDS", 0)
    run("last")
    assert questions(captures) == ["b", "last"]


def test_four_processes_lose_no_write_to_one_anothers_retention(captures):
    app = script("""
        import random
        from evalshift_otel import stats
        from evalshift_otel_exporters.sinks import retention
        from tests.support.recording import run

        retention.RESCAN_SECONDS = 0
        for n in range(300):
            run(str(n), conversation_id=f"c{random.randrange(30)}")
        print(stats()["written"], stats()["lost"])
    """)
    env = environment(EVALSHIFT_MAX_CAPTURES=20)
    writers = [
        subprocess.Popen([sys.executable, app], env=env, stdout=subprocess.PIPE, text=True) for _ in range(4)
    ]
    assert [writer.communicate(timeout=200)[0] for writer in writers] == ["300 {}\n"] * 4
    assert 10 <= len(captures.all()) <= 20


def test_a_kill_during_a_write_leaves_no_partial_capture_and_is_swept_later(captures):
    result = python(
        """
        import os, signal
        from tests.support.recording import run

        run("whole")
        write = os.write
        os.write = lambda file, data: (write(file, data[:100]), os.kill(os.getpid(), signal.SIGKILL))
        run("half")
        """,
        check=False,
    )
    assert result.returncode == -signal.SIGKILL
    assert questions(captures) == ["whole"]
    [leftover] = [path for path in (captures.base / "captures/s").iterdir() if path.suffix != ".json"]
    age(leftover, 3600)
    run("next")
    assert not leftover.exists()


def test_a_full_disk_loses_the_run_and_nothing_else(captures):
    result = python("""
        import resource, signal
        from evalshift_otel import capture, stats
        from tests.support.recording import ask

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        agent = capture.agent(suite="s")(lambda: ask("x" * 5000) or "result")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        print(agent(), stats()["lost"])
    """)
    assert result.stdout == "result {'sink_failed': 1}\n"
    assert "File too large" in result.stderr
    assert list((captures.base / "captures/s").iterdir()) == []


def test_a_read_only_folder_loses_the_run_and_nothing_else(tmp_path):
    (tmp_path / "locked").mkdir(mode=0o555)
    result = python(
        """
        import os
        from evalshift_otel import MemorySink, configure, stats
        from tests.support.recording import run

        configure(sink=MemorySink())
        run("imports everything while we still may")
        configure(sink=None)
        if os.geteuid() == 0:
            os.setuid(65534)
        run()
        print(stats()["lost"])
        """,
        EVALSHIFT_DIR="locked",
    )
    assert result.stdout == "{'sink_failed': 1}\n"
    assert "Permission denied" in result.stderr


def test_a_deleted_working_directory_loses_the_run_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir("gone")
    (tmp_path / "gone").rmdir()
    run()
    assert stats()["lost"] == {"sink_failed": 1}
