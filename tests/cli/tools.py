"""Capture files built by hand, our commands, and the real sync."""

import json
from datetime import datetime, timezone
from pathlib import Path

import typer
from typer.testing import CliRunner

from evalshift_otel.cli import check, doctor, list_, show
from evalshift_otel.model.toolsets import NO_TOOLS, Toolset

BASE = Path(".evalshift")
TOOLS = Toolset.of([{"name": name, "description": "", "input_schema": {}} for name in ("look", "pay")])
OTHER_TOOLS = Toolset.of(list(TOOLS.tools[:1]))
NOON = "2026-05-01T12:00:00+00:00"


def ours(name, *arguments):
    app = typer.Typer()
    app.command()({"check": check, "doctor": doctor, "list": list_, "show": show}[name].command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "80"})


def said(result):
    """The output, however it was wrapped."""
    return " ".join(result.output.split())


def checked(*arguments):
    result = ours("check", "--json", *arguments)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["ok"] else 1)
    return report


def found(report):
    """Each reason in the report, with the names of its files."""
    names = {}
    for group in (group for suite in report["suites"] for group in suite["findings"]):
        names.setdefault(group["reason"], []).extend(Path(path).stem for path in group["files"])
    return names


def sync(*options, base=BASE):
    """Run the real CLI. Returns the ids of all cases, by suite."""
    from evalshift_cli.cli.main import app

    arguments = ["capture", "sync", "--base", str(base), *(options or ("--rounds", "all"))]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return {path.parent.name: case_ids(path) for path in base.glob("suites/*/golden.jsonl")}


def case_ids(path):
    return {json.loads(line)["id"] for line in path.read_bytes().splitlines()}


def assert_sync_agrees(base=BASE):
    """`check` names exactly the captures that the real sync then promotes. Returns its report."""
    report = checked(base)
    assert "stops_sync" not in found(report)
    before = {path.parent.name: case_ids(path) for path in base.glob("suites/*/golden.jsonl")}
    after = sync(base=base)
    assert after.keys() <= {suite["suite"] for suite in report["suites"]}
    for suite in report["suites"]:
        name = suite["suite"]
        old, new = before.get(name, set()), after.get(name, set()) - before.get(name, set())
        groups = [g for g in suite["findings"] if g["level"] != "note" and g["reason"] != "toolset_damaged"]
        refused = {base / path for group in groups for path in group["files"]}
        accepted = {path.stem for path in base.glob(f"captures/{name}/**/*.json") if path not in refused}
        assert suite["to_promote"] == len(new), suite
        full = any(group["reason"] == "suite_full" for group in groups)
        assert new < accepted - old if full else new == accepted - old, suite
    return report


def model_call(input="Hello", output="Hi", requests=(), tools=TOOLS, **fields):
    listed = None if requests is None else [dict(zip(("name", "call_id"), r, strict=True)) for r in requests]
    return {
        "type": "model_call",
        "model_id": "gpt-a",
        "input": input,
        "output": output,
        "toolset_ref": tools and tools.ref,
        "requested_tool_calls": listed,
        **fields,
    }


def tool(name="look", call_id="c1", result="found", **fields):
    return [
        {"type": "tool_call", "name": name, "call_id": call_id, "arguments": {"id": 7}},
        {"type": "tool_result", "name": name, "call_id": call_id, "result": result, **fields},
    ]


def tool_loop(input="Hello"):
    return [model_call(input, "", [("look", "c1")]), *tool(), model_call(None, "Done")]


def envelope(name, events, suite="support", **fields):
    events = [{"sequence_index": n, "timestamp": NOON, "metadata": {}, **e} for n, e in enumerate(events)]
    return {
        "schema_version": "2.1.0",
        "capture_id": name,
        "suite": suite,
        "created_at": datetime.now(timezone.utc).isoformat(),
        "trace": {"run_id": name, "prompt_id": suite, "example_id": name, "role": "source", "events": events},
        **fields,
    }


def write(name, events, suite="support", *, folder="", **fields):
    return save(envelope(name, events, suite, **fields), BASE / "captures" / suite / folder / f"{name}.json")


def save(capture, path, base=BASE):
    (base / "toolsets").mkdir(parents=True, exist_ok=True)
    for toolset in (TOOLS, OTHER_TOOLS, NO_TOOLS):
        sidecar(toolset, base).write_bytes(toolset.to_json())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(capture), encoding="utf-8")
    return path


def sidecar(toolset, base=BASE):
    return base / "toolsets" / f"{toolset.ref.removeprefix('sha256:')}.json"
