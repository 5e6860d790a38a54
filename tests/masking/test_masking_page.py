"""The steps in docs/masking.md, with the real CLI."""

import re

from evalshift_otel import capture
from tests.support import processes
from tests.support.captures import events
from tests.support.recording import ask, run


def block(language):
    page = (processes.ROOT / "docs" / "masking.md").read_text(encoding="utf-8")
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_the_example_redactor_adds_to_the_default(captures, monkeypatch):
    monkeypatch.syspath_prepend(processes.script(block("python"), "page_example.py").parent)
    monkeypatch.setenv("EVALSHIFT_REDACT", "page_example:redact")
    run("MRN-00123456 MRN-00123457 MRN-00123456 ada@acme.com")
    first, second, again, address = events(captures.one())[0]["input"][0]["content"].split()
    assert first == again != second
    assert "00123456" not in first
    assert address.endswith(".example")


def test_erasing_a_conversation_leaves_nothing_of_it_and_all_the_rest(captures):
    with capture.agent_session(suite="a team", conversation_id="conv-42"):
        ask("PRIVATE question")
        run("PRIVATE errand", suite="helper")
    run("PRIVATE thanks", suite="a team", conversation_id="conv-42")
    run("Another matter", suite="a team", conversation_id="conv-421")
    assert len(captures.cases()) == 4
    processes.run("sh", "-c", block("sh"))
    assert b"PRIVATE" not in captures.every_byte()
    assert [case["conversation_id"] for case in captures.cases()] == ["conv-421"]
