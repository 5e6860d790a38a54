import os
import re
import signal
import stat
import subprocess

import pytest

from evalshift_otel import FileSink, MemorySink, configure, stats
from tests.core.test_retention import age, questions
from tests.support.processes import python
from tests.support.recording import run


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


def test_a_captures_folder_that_we_make_is_private_and_out_of_git_and_toolsets_are_not(captures):
    run()
    assert stat.S_IMODE((captures.base / "captures").stat().st_mode) == 0o700
    subprocess.run(["git", "init", "-q"], check=True)
    added = subprocess.check_output(["git", "add", "--dry-run", "."], text=True)
    assert re.findall(r"\.evalshift/(\w+)/", added) == ["toolsets"]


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
    assert os.listdir(captures.base / "captures/s") == [".traffic"]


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
