"""What a test's program wrote, and what the real CLI makes of it."""

import json
from pathlib import Path

import pytest

import fake_llm


class Captures:
    def __init__(self, base):
        self.base = Path(base)

    def paths(self, suite="*"):
        """Capture files, oldest run first."""
        found = self.base.glob(f"captures/{suite}/**/cap_*.json")
        return sorted(found, key=lambda path: json.loads(path.read_bytes())["created_at"])

    def all(self, suite="*"):
        return [json.loads(path.read_bytes()) for path in self.paths(suite)]

    def one(self, suite="*"):
        [capture] = self.all(suite)
        return capture

    def every_byte(self):
        """The names and contents of all files."""
        return b"".join(str(p).encode() + p.read_bytes() for p in self.base.rglob("*") if p.is_file())

    def cases(self, suite="*", *options):
        """Run the real `evalshift capture sync --rounds all`, and return its cases, oldest first."""
        pytest.importorskip("evalshift_cli")  # The oldest and newest clients are tested without it.
        from evalshift_cli.cli.main import app
        from typer.testing import CliRunner

        arguments = ["capture", "sync", "--rounds", "all", "--base", str(self.base), *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "400"})
        assert result.exit_code == 0, result.output
        assert "unreadable" not in result.output.split("skipped")[0], result.output
        self.sync_output = result.output
        order = [capture["capture_id"] for capture in self.all()]
        files = self.base.glob(f"suites/{suite}/golden.jsonl")
        cases = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
        return sorted(cases, key=lambda case: order.index(case["id"]))


def events(capture, kind=None):
    return [event for event in capture["trace"]["events"] if kind in (None, event["type"])]


def kinds(capture):
    return [event["type"] for event in events(capture)]


def gap(capture):
    """The name of the reason for which the capture is incomplete, or None."""
    found = [event for event in events(capture, "error") if event["category"] == "IncompleteCapture"]
    return found[0]["metadata"]["evalshift"]["reason"] if found else None


def shortened(capture):
    ending = events(capture)[-1]["metadata"]["evalshift"]
    return ending.get("shortened", {}).get("reason")


def rounds(case):
    return [[(c["tool_name"], c["arguments"]) for c in calls] for calls in case["expected_tool_rounds"] or []]


def assert_support_captures(captures):
    """As `assert_support_cases`, on the files themselves."""
    first, second = captures
    assert kinds(first) == [
        "model_call",
        "tool_call",
        "tool_call",
        "tool_result",
        "tool_result",
        "model_call",
    ]
    asking, answering = events(first, "model_call")
    assert asking["input"] == [
        {"role": "system", "content": fake_llm.SYSTEM},
        {"role": "user", "content": fake_llm.QUESTION},
    ]
    requested = asking["requested_tool_calls"]
    assert [(c["name"], c["arguments"]) for c in requested] == [(c.name, c.args) for c in fake_llm.CALLS]
    order, weather = events(first, "tool_result")
    assert [order["call_id"], weather["call_id"]] == [call["call_id"] for call in requested]
    assert ("shipped" in str(order["result"]), "rain" in str(weather["result"])) == (True, True)
    assert (answering["output"], answering["requested_tool_calls"]) == (fake_llm.ANSWER, [])
    assert (asking["input_tokens"], answering["output_tokens"]) == (120, 14)
    assert asking["tools_offered"] == answering["tools_offered"] == ["lookup_order", "get_weather"]

    [thanking] = events(second)
    roles = [message["role"] for message in thanking["input"]]
    assert roles == ["system", "user", "assistant", "tool", "tool", "assistant", "user"]
    assert (thanking["input"][-2]["content"], thanking["output"]) == (fake_llm.ANSWER, fake_llm.WELCOME)


def assert_support_cases(cases, *, conversation="conv-42"):
    """The two cases of the stand-in model's conversation: a question that needs two tools, then thanks."""
    first, second = cases
    assert first["inputs"] == {"input": fake_llm.QUESTION}
    assert [message["role"] for message in first["history"]] == ["system"]
    assert first["history"][0]["content"].startswith(fake_llm.SYSTEM)
    assert rounds(first) == [[(call.name, call.args) for call in fake_llm.CALLS]]
    [[order, weather]] = first["tool_result_fixtures"]
    assert "shipped" in str(order["result"])
    assert "rain in Z" in str(weather["result"])
    assert first["expected"] == {"final_output": fake_llm.ANSWER}

    assert second["inputs"] == {"input": fake_llm.THANKS}
    history = second["history"]
    assert [message["role"] for message in history] == [
        "system",
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert [history[1]["content"], history[-1]["content"]] == [fake_llm.QUESTION, fake_llm.ANSWER]
    assert [call["id"] for call in history[2]["tool_calls"]] == [m["tool_call_id"] for m in history[3:5]]
    assert second["expected_no_tools"]
    assert second["expected"] == {"final_output": fake_llm.WELCOME}
    assert [case["conversation_id"] for case in cases] == [conversation] * 2
