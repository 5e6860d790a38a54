"""The examples and the code in the manual, run as a reader would run them."""

import re
import sys

import pytest

from tests.support import gateway
from tests.support.captures import assert_support_cases
from tests.support.processes import ROOT, run, script

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S), 1
    )
}


@pytest.mark.parametrize("name", ["by_hand", "langgraph_agent", "fastapi_service", "import_traces"])
def test_an_example_gives_both_cases(name, captures):
    run(sys.executable, ROOT / f"examples/{name}.py")
    assert_support_cases(captures.cases("support"))


@pytest.mark.parametrize("name", BLOCKS)
def test_code_in_the_manual_runs(name, llm):
    runner = (
        ["-m", "pytest", "-p", "no:logfire", "-p", "no:langsmith_plugin"]
        if "\ndef test_" in BLOCKS[name]
        else []
    )
    with gateway.serve() as bedrock:  # Every client that the manual uses must be pointed at loopback.
        servers = {"OPENAI_BASE_URL": f"{llm}/v1", "OPENAI_API_KEY": "test", "AWS_ENDPOINT_URL": bedrock}
        result = run(sys.executable, *runner, script(BLOCKS[name]), **servers)
    assert "evalshift-otel:" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_manual_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
