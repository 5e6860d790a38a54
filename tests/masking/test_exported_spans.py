"""Our own spans are masked as each one ends, so a later span may know more than an earlier one did."""

import pytest

from evalshift_otel import capture, configure, sole_redactor
from tests.otlp.support import import_, save
from tests.otlp.test_own_spans import requests_of
from tests.support.captures import Captures, gap
from tests.support.hosts import Host
from tests.support.recording import ask

TOOLS = [{"name": "find", "input_schema": {"type": "object"}}]


@pytest.mark.parametrize(
    ("question", "redact", "reason"),
    [
        ("Tell Priya", True, "argument_masked"),
        ("Tell Priya, at priya.nair@acme.com", True, None),
        ("Tell Priya", sole_redactor(lambda value: value), None),
    ],
)
def test_spans_that_disagree_about_a_name_give_no_case(monkeypatch, question, redact, reason):
    monkeypatch.setenv("EVALSHIFT_EXPORT_CONTENT", "1")
    configure(redact=redact)
    host = Host()
    with capture.agent_session(suite="s", tools=TOOLS):
        ask(question, "", tools=TOOLS, requested_tool_calls=[{"name": "find", "arguments": {"who": "Priya"}}])
        capture.tool(name="find")(lambda who: {"name": "Priya Nair", "email": "priya.nair@acme.com"})("Priya")
        ask(question, "I told her.", tools=TOOLS, requested_tool_calls=[])
    import_(save(requests_of(host.spans())), "--dir", "out")
    assert gap(Captures("out").one()) == reason


def test_a_redactor_is_asked_once_for_what_all_spans_of_a_conversation_carry():
    """A span ends on the application's thread, which may be an event loop's."""
    asked, host = [], Host()
    configure(redact=lambda value: asked.append(value) or value)
    tools = [{"name": "mail", "description": "Writes to ada@example.com.", "input_schema": {}}]
    with capture.agent_session(suite="s", conversation_id="chat-1"):
        ask("first", tools=tools)
        at_first = len(asked)
        for number in range(5):
            ask(f"later {number}", tools=tools)
        assert len(asked) == at_first > 0
    assert len({span.attributes["evalshift.toolset.ref"] for span in host.spans()[:-1]}) == 1
