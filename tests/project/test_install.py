"""The package as a new user gets it, in an environment that has nothing else."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import httpx
import pytest

from tests.dialects.replay import NAMES, RECORDINGS, files
from tests.otlp.support import recorded, serving
from tests.support.captures import gap, kinds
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


def test_every_command_works_with_the_cli_extra_alone(captures, llm):
    run(UV, "venv", "-q", "--python", sys.executable, "env")
    run(UV, "pip", "install", "-q", "--python", "env", f"{checkout()}[cli]")
    program, tried = Path("env/bin/evalshift-otel").absolute(), {"serve"}

    def command(name, *arguments, **settings):
        tried.add(name)
        result = run(program, name, *arguments, check=False, PYTHONPATH=None, **settings)
        assert not re.search("Traceback|internal_fault|No module", result.stdout + result.stderr), result
        return result

    # Every emitter's spans are read as they are where its framework is installed.
    every = ["--json", "--dir", "every", *(path for name in NAMES for path in files(name))]
    alone = json.loads(command("import", *every).stdout)
    shutil.rmtree("every")
    assert alone == json.loads(run(BIN / "evalshift-otel", "import", *every, check=False).stdout)

    with serving(captures.base, program=program, PYTHONPATH=None) as server:
        for request in recorded("langsmith.langchain"):
            httpx.post(f"{server.url}/v1/traces", json=request).raise_for_status()
        server.stop()
    assert command("import", RECORDINGS / "pydantic-ai.jsonl", "--suite", "shop").returncode == 0
    assert {gap(capture) for capture in captures.all()} == {None}
    assert len(captures.all()) > len(captures.all("shop")) == 2

    assert "shop" in command("list").stdout
    assert "A-17" in command("show", captures.all("shop")[0]["capture_id"]).stdout
    assert "shop" in command("check").stdout
    assert "EVALSHIFT" in command("doctor").stdout
    # The evalshift CLI is in an environment of its own, as in the README.
    models = {
        "OPENAI_BASE_URL": f"{llm}/v1",
        "OPENAI_API_KEY": "test",
        "PATH": f"{BIN}{os.pathsep}{os.defpath}",
    }
    gate = command("gate", "--suite", "shop", "--from", "openai/a", "--to", "openai/b", "--json", **models)
    assert json.loads(gate.stdout)["verdict"] and llm.requests
    assert command("erase", "conv-42").returncode == 0
    listed = run(program, "--help", PYTHONPATH=None, COLUMNS=200).stdout.partition("Commands")[2]
    assert set(re.findall(r"^\W+(\w+)  ", listed, re.MULTILINE)) == tried
