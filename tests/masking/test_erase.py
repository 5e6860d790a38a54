"""`evalshift-otel erase`, on captures and on the cases that the real CLI made of them."""

import json
import os
import subprocess

import httpx
import pytest

from evalshift_otel import capture
from tests.otlp.support import serving
from tests.support import processes
from tests.support.recording import ask, run


def erase(*arguments):
    return processes.run(processes.BIN / "evalshift-otel", "erase", *arguments, check=False)


def talk(conversation):
    with capture.agent_session(suite="a team", conversation_id=conversation):
        ask("PRIVATE question")
        with capture.agent_session(suite="helper"):
            ask("PRIVATE errand")
            run("PRIVATE detail", suite="another helper")
    run("PRIVATE thanks", suite="a team", conversation_id=conversation)


@pytest.mark.parametrize("conversation", ["conv-42", "ada@acme.com"])
def test_erasing_a_conversation_leaves_nothing_of_it_and_all_the_rest(captures, conversation):
    talk(conversation)
    run("Another matter", suite="a team", conversation_id="conv-421")
    assert len(captures.cases()) == 5
    left_by_gate = captures.base / "gate" / "tmp1" / "suite.jsonl"
    left_by_gate.parent.mkdir(parents=True)
    left_by_gate.write_bytes((captures.base / "suites" / "helper" / "golden.jsonl").read_bytes())
    captures.paths("a team")[1].unlink()  # As retention does, which leaves the case.

    result = erase(conversation)
    assert (result.returncode, result.stderr) == (0, "")
    assert "4 cases" in result.stdout and "3 captures" in result.stdout and "git's history" in result.stdout
    assert b"PRIVATE" not in captures.every_byte()
    assert all(any(folder.iterdir()) for folder in captures.base.glob("captures/*/conv_*"))
    assert [case["conversation_id"] for case in captures.cases()] == ["conv-421"]


def test_a_reader_that_has_left_does_not_disturb_the_erasing(captures):
    talk("conv-42")
    assert captures.paths("a team")[0].parent.name.startswith("conv_")
    reading, writing = os.pipe()
    os.close(reading)
    command = [processes.BIN / "evalshift-otel", "erase", "conv-42"]
    with open(writing, "wb") as closed_pipe:
        result = subprocess.run(command, stdout=closed_pipe, stderr=subprocess.PIPE, text=True, timeout=60)
    assert "Not reached" not in result.stderr
    assert not list(captures.base.glob("captures/*/conv_*"))


def test_what_cannot_be_reached_is_named(captures):
    talk("conv-42")
    replies = captures.base / "runs" / "r_1" / "raw.jsonl"
    replies.parent.mkdir(parents=True)
    replies.write_text(json.dumps({"example_id": captures.all()[0]["capture_id"]}))
    (captures.base / "captures" / "helper" / "cap_broken.json").write_text("{")
    result = erase("conv-42")
    assert result.returncode == 1
    assert "r_1" in result.stderr and "cap_broken.json" in result.stderr
    assert b"PRIVATE" not in captures.every_byte()

    again = erase("conv-42")
    assert (again.returncode, "Nothing of conv-42 was found" in again.stderr) == (1, True)


def test_an_orphan_span_in_the_receivers_buffer_is_erased_once_the_receiver_has_stopped():
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.conversation.id": "conv-42"}
    attributes |= {"gen_ai.tool.name": "find", "gen_ai.tool.call.result": "PRIVATE"}
    span = {"traceId": "1" * 32, "spanId": "2" * 16, "parentSpanId": "3" * 16, "name": "execute_tool find"}
    span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    with serving() as server:
        request = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
        httpx.post(f"{server.url}/v1/traces", json=request, trust_env=False, timeout=60).raise_for_status()
        assert "the receiver's buffer" in erase("conv-42", "--dir", "served").stderr
        captures = server.stop()
    assert b"PRIVATE" in captures.every_byte()
    assert "1 buffered span" in erase("conv-42", "--dir", "served").stdout
    assert b"PRIVATE" not in captures.every_byte()
