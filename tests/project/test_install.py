"""The package as a new user gets it, in an environment that has nothing else."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.captures import kinds
from tests.support.processes import BIN, ROOT, run, script

UV = BIN / "uv"
SOURCES = ["pyproject.toml", "README.md", "src", "exporters", "instrumentors"]


def checkout():
    """A repository with the sources as they are now."""
    folder = Path("checkout").absolute()
    folder.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    for command in (
        "init -q",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit -qm sources",
    ):
        run("git", "-C", folder, *command.split())
    return folder


def wheel():
    run(UV, "build", "-q", "--out-dir", "dist", checkout())  # By way of the sdist.
    return next(Path("dist").glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda: f"git+{checkout().as_uri()}"], ids=["wheel", "git"])
def test_it_installs_and_captures_with_nothing_but_its_own_dependencies(source, captures):
    run(UV, "venv", "-q", "--python", sys.executable, "env")
    run(UV, "pip", "install", "-q", "--python", "env", source())
    app = script("""
        from evalshift_otel import *

        assert EvalShiftInstrumentor().is_instrumented_by_opentelemetry
        with capture.agent_session(suite="s", tools=[]):
            record_model_call(model_id="m", input="hi", output="ok")
    """)
    result = run("env/bin/opentelemetry-instrument", Path("env/bin/python").absolute(), app, PYTHONPATH=None)
    assert (kinds(captures.one()), result.stderr) == (["model_call"], "")
    assert len(list(Path("env").glob("lib/*/site-packages/evalshift_otel*/py.typed"))) == 3

    without_extra = run("env/bin/evalshift-otel", "doctor", check=False, PYTHONPATH=None)
    assert (without_extra.returncode, "[cli]" in without_extra.stderr) == (1, True)
