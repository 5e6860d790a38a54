"""The steps in docs/masking.md."""

import re

from tests.support import processes
from tests.support.captures import events
from tests.support.recording import run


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
