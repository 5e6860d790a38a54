import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from evalshift_otel import ObjectStoreSink, configure, flush_captures, load_envelope, stats
from evalshift_otel_exporters.sinks import atomic
from evalshift_otel_exporters.sinks.buckets import spool
from tests.buckets.agent import ask, ask_many, numbered
from tests.buckets.servers import backlog, until
from tests.support.processes import ROOT, python, run, script

DIE_AFTER_THREE = """
    import os
    from tests.buckets.agent import ask_many
    ask_many(3)
    os._exit(0)
"""
NO_RUN = "import tests.buckets.agent"


def leave_three_in_the_spool(bucket):
    bucket.proxy.flowing.clear()
    python(DIE_AFTER_THREE)
    bucket.proxy.flowing.set()


def with_mounts(commands, source):
    """Run a program after `commands`, in a mount namespace of its own: permission bits do not stop root."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if sys.platform != "linux" or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    return run(*unshare, "sh", "-ec", f'{commands}; exec "$@"', "sh", sys.executable, script(source))


def test_the_spool_is_masked_and_its_owners_alone(s3, captures):
    s3.proxy.fail(503)
    ask("I am ada@example.com")
    folder, waiting, size = backlog(s3.uri)
    [entry] = Path(folder).iterdir()
    assert (waiting, size) == (1, entry.stat().st_size)
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    assert stat.S_IMODE((captures.base / "spool").stat().st_mode) == 0o700
    assert b"I am " in entry.read_bytes()
    assert b"ada@" not in entry.read_bytes()
    assert b"ada@" not in captures.every_byte()


@pytest.mark.parametrize("existing", [False, True], ids=["new", "of an earlier release"])
def test_git_leaves_the_spool_alone(s3, captures, existing):
    if existing:
        (captures.base / "spool").mkdir(parents=True)
    s3.proxy.fail(503)
    ask("waits")
    run("git", "init", "-q", captures.base)
    assert backlog(s3.uri)[1] == 1
    assert run("git", "-C", captures.base, "status", "--porcelain").stdout == ""
    assert stat.S_IMODE((captures.base / "spool").stat().st_mode) == 0o700


def test_setting_up_and_asking_for_the_backlog_create_nothing(s3, tmp_path):
    ObjectStoreSink(s3.uri)
    folder, waiting, size = backlog(s3.uri)
    assert (Path(folder).parent, waiting, size) == (tmp_path / ".evalshift/spool/v1", 0, 0)
    assert [path.name for path in tmp_path.rglob("*")] == ["tmp"]


def test_version_one_of_the_layout_stays_readable(s3, monkeypatch):
    """Users have such files on disk, so these names and bytes must never change."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert backlog("s3://bucket/team/prod")[0].endswith(
        "/.evalshift/spool/v1/739ab828d4649e6389be382d8d520782"
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9000/")
    assert backlog("s3://bucket/team/prod")[0].endswith(
        "/.evalshift/spool/v1/e95faf869b45256ac9c413477b727db5"
    )


def test_an_entry_that_a_release_stored_is_uploaded_whole(bucket):
    [stored] = (ROOT / "tests/core/stored/spool/v1").glob("*/*.entry")
    folder = Path(backlog(bucket.uri)[0])
    folder.mkdir(parents=True)
    shutil.copy(stored, folder)

    ObjectStoreSink(bucket.uri)
    assert flush_captures(30)

    toolset, capture = json.loads(stored.read_bytes())["objects"]
    assert bucket.tree() == {item["path"]: item["text"].encode() for item in (toolset, capture)}
    [call] = load_envelope(bucket.tree()[capture["path"]]).trace.events
    assert call.output == 'It left Zürich ☃, marked "fragile".\n'
    assert backlog(bucket.uri)[1] == 0


@pytest.mark.parametrize("damage", [b"", b'{"objects":[{"path":"capt', b"\0" * 99, b'{"objects":[1]}'])
def test_a_damaged_entry_is_counted_and_holds_up_no_other(s3, damage):
    folder = Path(backlog(s3.uri)[0])
    folder.mkdir(parents=True)
    (folder / "01767225600000000000-0123456789abcdef-99.entry").write_bytes(damage)
    ask("sound")
    assert [flush_captures(30), flush_captures(30)] == [False, True]
    assert stats()["lost"] == {"spool_damaged": 1}
    assert s3.questions() == ["sound"]


def test_an_entry_that_is_sent_as_soon_as_it_appears_is_not_spooled_again(s3, monkeypatch):
    s3.proxy.fail(503)
    write = atomic.write_file

    def sent_at_once(path, data, mode):
        write(path, data, mode=mode)
        if path.endswith(".entry"):
            os.unlink(path)

    monkeypatch.setattr(atomic, "write_file", sent_at_once)
    ask("quick")
    assert (backlog(s3.uri)[1], stats()["lost"]) == (0, {})


def test_the_leftover_of_a_killed_write_is_swept_and_a_users_file_is_not(s3):
    folder = Path(backlog(s3.uri)[0])
    folder.mkdir(parents=True)
    for name in (".evalshift-0123456789ab-1-0.tmp", "notes.json"):
        (folder / name).write_text("{")
        os.utime(folder / name, (0, 0))
    ask("after")
    assert flush_captures(30)
    assert os.listdir(folder) == ["notes.json"]
    assert len(s3.tree()) == 2


@pytest.mark.parametrize(("limit", "value"), [("MOST_CAPTURES", 10), ("MOST_BYTES", 40_960)])
def test_a_full_spool_refuses_new_runs_and_keeps_those_it_took(s3, monkeypatch, caplog, limit, value):
    monkeypatch.setattr(spool, limit, value)
    s3.proxy.flowing.clear()
    ask_many(10)
    ask_many(20, "refused")
    assert (backlog(s3.uri)[1], stats()["written"], stats()["lost"]) == (10, 10, {"spool_full": 20})
    assert len(caplog.messages) == 1

    s3.proxy.flowing.set()
    assert [flush_captures(30), flush_captures(30)] == [False, True]
    assert s3.questions() == numbered(10)
    until(lambda: ask("later") and stats()["written"] > 10)


def test_the_limit_counts_what_other_processes_left(s3, monkeypatch):
    leave_three_in_the_spool(s3)
    monkeypatch.setattr(spool, "MOST_CAPTURES", 4)
    s3.proxy.fail(503)
    ask_many(3, "more")
    assert stats()["lost"] == {"spool_full": 2}


def test_the_same_uri_at_another_endpoint_is_another_store(s3, new_bucket):
    leave_three_in_the_spool(s3)
    other = new_bucket("s3")
    python(NO_RUN, EVALSHIFT_CAPTURE_STORE=s3.uri)
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(
        f"[default]\nendpoint_url = {s3.settings['AWS_ENDPOINT_URL']}/\n"
    )
    assert other.proxy.seen == []
    python(NO_RUN, EVALSHIFT_CAPTURE_STORE=s3.uri, AWS_ENDPOINT_URL=None)
    assert s3.questions() == numbered(3)


def test_waiting_captures_never_follow_a_changed_endpoint(s3, new_bucket, caplog):
    s3.proxy.fail(403)
    ask("stays")
    assert not flush_captures()
    other = new_bucket("s3")
    assert not flush_captures()
    assert "endpoint has changed" in caplog.text
    assert other.proxy.seen == []


def test_an_endpoint_loaded_after_start_up_is_the_one_used(s3, monkeypatch, new_bucket):
    other = new_bucket("s3")
    configure(sink=s3.uri)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.settings["AWS_ENDPOINT_URL"])
    ask("late")
    assert flush_captures(30)
    assert (len(s3.capture_uploads()), other.proxy.seen) == (1, [])


def test_captures_spooled_before_a_change_of_directory_still_count(s3, monkeypatch, tmp_path):
    s3.proxy.fail(503)
    ask("before")
    monkeypatch.chdir(tmp_path / "tmp")
    assert not flush_captures(0.1)
    s3.proxy.answer = None
    assert flush_captures(30)
    assert s3.questions() == ["before"]


@pytest.mark.parametrize("kind", ["owned", "link"])
def test_a_temporary_spool_that_is_not_this_users_is_neither_read_nor_written(s3, tmp_path, kind):
    if kind == "owned" and os.geteuid():
        pytest.skip("only root can give a folder away")
    Path(".evalshift").write_text("A file, so that the temporary folder is used.")
    leave_three_in_the_spool(s3)
    [root] = (tmp_path / "tmp").iterdir()
    if kind == "owned":
        os.chown(root, 65534, 65534)
    else:
        root.symlink_to(root.rename(tmp_path / "elsewhere"))

    assert ask("refused") == "refused"

    assert not flush_captures(30)
    assert stats()["lost"] == {"spool_unwritable": 1}
    assert (s3.tree(), len(list(tmp_path.rglob("*.entry")))) == ({}, 3)


def test_with_a_read_only_working_directory_the_next_process_finds_the_temporary_spool(s3, tmp_path):
    read_only = "mkdir -p app; mount -t tmpfs -o ro none app; cd app"
    s3.proxy.flowing.clear()
    assert with_mounts(read_only, DIE_AFTER_THREE).stderr == ""
    assert len(list(tmp_path.glob("tmp/evalshift-spool-*/v1/*/*.entry"))) == 3
    s3.proxy.flowing.set()
    assert with_mounts(read_only, NO_RUN).stderr == ""
    assert s3.questions() == numbered(3)


def test_a_full_disk_loses_only_what_is_counted_and_never_reaches_the_application(s3):
    result = with_mounts(
        "mkdir app; mount -t tmpfs -o size=1m none app; mount -t tmpfs -o size=1m none tmp; cd app",
        """
        import contextlib, os
        from evalshift_otel import flush_captures, load_envelope, stats
        from evalshift_otel._internal import background
        from tests.buckets.agent import ask

        def fill(path):
            background.dismiss_all()  # An entry that was sent gives its room back only once it is closed.
            with contextlib.suppress(OSError), open(path, "wb", buffering=0) as file:
                while True:
                    file.write(bytes(4096))

        def attempt(question):
            print(ask(question), flush_captures(30))

        attempt("roomy")
        fill("filler")
        attempt("temporary")
        fill("../tmp/filler")
        attempt("lost")
        os.unlink("filler")
        attempt("again")
        print(stats()["lost"])
        """,
    )
    assert result.stdout.splitlines() == [
        "roomy True",
        "temporary True",
        "lost False",
        "again True",
        "{'spool_unwritable': 1}",
    ]
    assert len(result.stderr.splitlines()) == 1
    assert s3.questions() == ["again", "roomy", "temporary"]


def test_an_outage_leaves_the_application_room_on_a_small_disk(s3):
    s3.proxy.flowing.clear()
    result = with_mounts(
        "mkdir app; mount -t tmpfs -o size=4m none app; mount -t tmpfs -o size=4m none tmp; cd app",
        """
        import os, shutil
        from evalshift_otel import stats
        from tests.buckets.agent import ask_many

        ask_many(2500)
        print(stats()["written"], shutil.disk_usage(".").free, shutil.disk_usage("../tmp").free, flush=True)
        os._exit(0)
        """,
    )
    written, *free = map(int, result.stdout.split())
    assert written > 500
    assert min(free) > 1_900_000
