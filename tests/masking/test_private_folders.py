import stat
import subprocess

import pytest

from evalshift_otel_exporters.sinks.atomic import make_private_folder
from tests.support.recording import run

pytestmark = pytest.mark.usefixtures("usual_umask")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def staged(repository):
    for command in ("init -q", "add .", "ls-files"):
        done = subprocess.run(["git", *command.split()], cwd=repository, check=True, capture_output=True)
    return done.stdout.decode().split()


def test_a_new_folder_is_its_owners_alone_and_git_adds_only_what_is_beside_it(tmp_path):
    folder = tmp_path / "base" / "captures"
    make_private_folder(str(folder))
    (folder / "capture.json").touch()
    (folder.parent / "suite.jsonl").touch()
    assert (mode(folder), mode(folder.parent)) == (0o700, 0o755)
    assert staged(tmp_path) == ["base/suite.jsonl"]


def test_a_folder_that_exists_keeps_its_mode_and_gains_the_ignore_file(tmp_path):
    folder = tmp_path / "captures"
    folder.mkdir(0o750)
    (folder / "capture.json").touch()
    make_private_folder(str(folder))
    assert mode(folder) == 0o750
    assert staged(tmp_path) == []


def test_the_users_own_ignore_file_is_left_as_it_is(tmp_path):
    (tmp_path / ".gitignore").write_text("")
    make_private_folder(str(tmp_path))
    assert (tmp_path / ".gitignore").read_text() == ""


def test_git_adds_suites_and_toolsets_but_no_capture_or_key_and_the_cli_works_on(captures, tmp_path):
    from evalshift_cli.cli.main import app
    from typer.testing import CliRunner

    run("Mail ada@example.com")
    assert len(captures.cases()) == 1
    assert {path.split("/")[1] for path in staged(tmp_path)} == {"suites", "toolsets"}
    assert [mode(captures.base / name) for name in ("captures", "keys")] == [0o700, 0o700]
    assert CliRunner().invoke(app, ["capture", "clean", "--all", "--yes"]).exit_code == 0
    assert (captures.paths(), (captures.base / "captures" / ".gitignore").exists()) == ([], True)


@pytest.mark.parametrize("is_shared", [False, True])
def test_captures_are_closed_to_others_in_an_open_folder_unless_they_are_shared(
    captures, monkeypatch, is_shared
):
    (captures.base / "captures").mkdir(0o755, parents=True)
    monkeypatch.setenv("EVALSHIFT_SHARE_CAPTURES", str(is_shared))
    run("Mail ada@example.com")
    files = [path for path in (captures.base / "captures").rglob("*") if path.is_file()]
    assert {mode(path) for path in files if path.name != ".gitignore"} == {0o644 if is_shared else 0o600}
    assert {mode(path) for path in (captures.base / "toolsets").iterdir()} == {0o644}
    assert mode(captures.base / "keys" / "mask.key") == 0o600


def test_sharing_opens_a_new_captures_folder_but_not_the_keys(captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_SHARE_CAPTURES", "1")
    run("Mail ada@example.com")
    assert [mode(captures.base / name) for name in ("captures", "keys")] == [0o755, 0o700]
