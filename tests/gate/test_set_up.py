"""Endpoints and keys, faults of set-up, and a CLI that misbehaves."""

import json
import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
import typer
from typer.testing import CliRunner

from evalshift_otel.cli import gate
from evalshift_otel.cli.gate import models
from evalshift_otel.model.toolsets import NO_TOOLS
from tests.cli.tools import BASE, model_call, said, tool_loop, write
from tests.gate import stand_ins
from tests.support.processes import BIN, environment

REPLIES = """
import json, os, pathlib, sys, time
examples = [json.loads(line) for line in open("golden.jsonl")]
rows = [
    {"example_id": e["id"], "role": role, "text": "Hi", "error": None, "finish_reason": "stop", "trace": None}
    for e in examples for role in ("source", "target")
]
def saying(source, target):
    return [{**row, "text": source if row["role"] == "source" else target} for row in rows]
def save(rows):
    os.makedirs(".evalshift/runs/r")
    pathlib.Path(".evalshift/runs/r/raw.jsonl").write_text("".join(json.dumps(row) + "\\n" for row in rows))
"""


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.endswith(("_API_KEY", "_API_BASE", "_ENDPOINT"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")


def gated(*arguments):
    app = typer.Typer()
    app.command()(gate.command)
    return CliRunner().invoke(app, ["--to", "gpt-b", *arguments], catch_exceptions=False)


def record(count=24, **fields):
    for number in range(count):
        write(f"cap_{number}", [model_call(f"Question {number}", **fields)])


def broken_cli(ending):
    """Stands in for the CLI only where the real one cannot be made to fail so."""
    Path("evalshift").write_text(f"#!{sys.executable}\n{REPLIES}\n{ending}")
    Path("evalshift").chmod(0o700)


def test_each_of_three_models_is_called_only_at_its_endpoint_and_with_its_key(monkeypatch):
    def decide(request):
        if request["model"] == "claude-judge":
            return stand_ins.said('{"winner": "tie"}')
        if request["messages"][-1]["role"] == "tool":
            return stand_ins.said(f"Done, says {request['model']}")
        return stand_ins.said("", ("look", {}))

    for number in range(20):
        write(f"cap_{number}", tool_loop(f"Question {number}"))
    Path("evalshift.yaml").write_text("\ufeffdefaults: {source_model: azure/gpt-a, concurrency: 4}\r\n")
    with (
        stand_ins.serve(decide) as azure,
        stand_ins.serve(decide) as groq,
        stand_ins.serve(decide) as anthropic,
        stand_ins.serve(decide) as openai,
    ):
        settings = {"AZURE_OPENAI_ENDPOINT": f"{azure}/", "AZURE_OPENAI_API_KEY": "azure-key"}
        settings.update(GROQ_API_BASE=f"{groq}/openai/v1", GROQ_API_KEY="groq-key", PATH=str(BIN))
        settings.update(ANTHROPIC_BASE_URL=anthropic, ANTHROPIC_API_KEY="anthropic-key")
        settings.update(
            OPENAI_BASE_URL=openai, OPENAI_ORGANIZATION="org-key", OPENAI_PROJECT_ID="project-key"
        )
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        result = gated("--to", "groq/openai/gpt-oss", "--judge", "claude-judge")
    assert result.exit_code == 0, result.output
    assert not openai.requests
    for server, path, model, key in [
        (azure, "/openai/v1/chat/completions", "gpt-a", "Bearer azure-key"),
        (groq, "/openai/v1/chat/completions", "openai/gpt-oss", "Bearer groq-key"),
        (anthropic, "/v1/messages", "claude-judge", "anthropic-key"),
    ]:
        assert len(server.requests) == 40
        assert {(path, body["model"]) for path, _, body in server.requests} == {(path, model)}
        assert {v for _, headers, _ in server.requests for v in headers.values() if "-key" in v} == {key}


def test_a_server_without_a_key_gets_no_other_models(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unrelated-key")
    ids, variables = models.route(
        [models.find_model(name, "", []) for name in ("ollama_chat/qwen", "gpt-5-mini")]
    )
    assert ids == ["deepseek/qwen", "openai/gpt-5-mini"]
    assert (variables["DEEPSEEK_API_BASE"], variables["DEEPSEEK_API_KEY"]) == (
        "http://localhost:11434/v1",
        "none",
    )
    assert "unrelated-key" not in variables.values()
    assert variables["LITELLM_MODE"] != "DEV"  # In that mode LiteLLM loads a .env file.


@pytest.mark.parametrize(
    ("recorded", "configured", "expected"),
    [
        ("gpt-5", ["gemini/gemini-2.5-pro"], "openai/gpt-5"),
        ("gpt-4o-2024-08-06", ["openrouter/openai/gpt-4o"], "openrouter/openai/gpt-4o-2024-08-06"),
        ("models/gemini-2.5-pro", [], "gemini/gemini-2.5-pro"),
        ("us.anthropic.claude-x-v1:0", [], "bedrock/us.anthropic.claude-x-v1:0"),
        ("meta-llama/Llama-3", [], "openai/meta-llama/Llama-3"),
    ],
)
def test_the_provider_of_a_recorded_model(monkeypatch, recorded, configured, expected):
    for name in ("OPENROUTER_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "key")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://user:password@127.0.0.1:1/v1")
    model = models.find_model(recorded, "--from", configured, "")
    assert f"{model.provider}/{model.name}" == expected
    assert "password" not in str(model)


@pytest.mark.parametrize(
    ("recorded", "server", "expected"),
    [
        ("anthropic/claude-x", "openrouter.ai", "openrouter/anthropic/claude-x"),
        ("claude-x", "api.anthropic.com", "anthropic/claude-x"),
        ("support", "acme.openai.azure.com", "azure/support"),
        ("gpt-4o", "api.openai.com", "openai/gpt-4o"),
    ],
)
def test_a_recorded_model_is_replayed_at_the_server_that_ran_it(monkeypatch, recorded, server, expected):
    for name in ("OPENROUTER_API_KEY", "ANTHROPIC_API_KEY", "AZURE_API_KEY"):
        monkeypatch.setenv(name, "key")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://acme.openai.azure.com/")
    model = models.find_model(recorded, "--from", [], server)
    assert f"{model.provider}/{model.name}" == expected


def test_runs_through_a_gateway_are_not_sent_to_the_provider_that_their_model_suggests(instrumented, llm):
    request = {"model": "gpt-a", "messages": [{"role": "user", "content": "Hello"}]}
    httpx.post(f"{llm}/v1/chat/completions", json=request)
    broken_cli("raise SystemExit('called')")
    result = gated()
    assert result.exit_code == 2
    assert f"recorded at {llm.removeprefix('http://')}" in " ".join(result.output.split())


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--to", "groq/llama"], "Export GROQ_API_KEY"),
        (["--judge", "claude-x"], "Export ANTHROPIC_API_KEY"),
        (["--from", "hosted_vllm/llama"], "Export HOSTED_VLLM_API_BASE"),
        (["--to", "llama"], "--to PROVIDER/NAME"),
        (["--to", "nobody/llama"], "hosted_vllm is any OpenAI-compatible server"),
        (["--to", "bedrock/amazon.nova"], "cannot replay tools"),
        (["--to", "openai/anthropic/claude-x"], "cannot replay tools"),
        (["--from", "gpt-5", "--to", "ollama/o3"], "reasoning models at two URLs"),
        (["--suite", "sales"], "Name one of: support"),
        (["--tolerate", "5"], "such as 0.05 or 5%"),
    ],
)
def test_a_fault_of_set_up_is_named_before_any_call(arguments, fix):
    record(1)
    broken_cli("open('../../../started', 'w')")
    result = gated(*arguments)
    assert (result.exit_code, Path("started").exists()) == (2, False)
    assert fix in said(result)


def test_without_captures_or_without_the_cli_the_fix_is_named():
    assert "Record runs" in said(gated())
    record(1)
    result = gated()
    assert result.exit_code == 2
    assert "pipx install" in said(result)


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("save(rows[:30]); sys.exit('Out of memory')", 3, "stopped with status 1: Out of memory"),
        ("sys.exit('No such option')", 2, "No such option"),
        ("save(rows[:30])", 2, "unknown shape"),
        ("save([{'example': 1}])", 2, "unknown shape"),
    ],
)
def test_a_cli_that_dies_or_writes_another_shape_gives_no_pass(ending, status, words):
    record(tools=NO_TOOLS)
    broken_cli(ending)
    result = gated()
    assert result.exit_code == status
    assert words in said(result)


def test_ignoring_the_field_that_the_report_names_turns_a_fail_into_a_pass():
    recorded, changed = (json.dumps({"label": "a", "score": score}) for score in (1, 2))
    record(tools=NO_TOOLS, output=recorded)
    broken_cli(f"save(saying({recorded!r}, {changed!r}))")
    result = gated()
    assert (result.exit_code, said(result).partition("--ignore ")[2].split()[0]) == (1, "answer.score")
    assert gated("--ignore", "answer.score").exit_code == 0


def test_recorded_text_cannot_steer_a_terminal_a_runner_or_the_step_summary(monkeypatch):
    text = "````\n::error::\x1b[2J<img>##[group]"
    record(tools=NO_TOOLS, output=text)
    broken_cli(f"save(saying({text!r}, ''))")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    output = gated().stdout
    assert "<img>" in output
    assert not any(mark in output for mark in ("\x1b", "\n::", "##["))
    assert Path("summary.md").read_text() == f"\n```````text\n{output}```````\n"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_gates_files_are_private_and_go_with_the_cli_when_it_is_stopped(stop):
    record(tools=NO_TOOLS)
    broken_cli(
        "save(rows); open('pid', 'w').write(str(os.getpid())); os.rename('pid', 'ready'); time.sleep(60)"
    )
    command = [BIN / "evalshift-otel", "gate", "--to", "gpt-b"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  A background job ignores it.
    with subprocess.Popen(command, env=environment(), umask=0o022, preexec_fn=restore) as process:
        while not (ready := list(BASE.glob("gate/*/ready"))) and process.poll() is None:
            time.sleep(0.05)
        pid, [config] = int(ready[0].read_text()), BASE.glob("gate/*/evalshift.yaml")
        modes = {stat.S_IMODE(path.stat().st_mode) for path in (BASE / "gate").rglob("*")}
        defaults = json.loads(config.read_text())["defaults"]
        process.send_signal(stop)
    assert (process.returncode, modes, defaults["cache"]) == (130, {0o600, 0o700}, False)
    assert [path.read_text() for path in (BASE / "gate").iterdir()] == ["*\n"]
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
