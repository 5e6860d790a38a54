import shutil
import sys

from tests.support.captures import assert_support_cases
from tests.support.processes import ROOT, run


def test_the_demo_records_an_unmodified_agent_and_ends_in_a_pass_and_a_fail(captures, tmp_path):
    output = run(sys.executable, ROOT / "examples/demo.py", HOME=tmp_path).stdout
    assert output.index("\nPASS  support: ") < output.index("\nFAIL  support: ")
    captures.base = tmp_path / "demo-output/.evalshift"
    conversations = {path.parent for path in captures.paths()}
    assert len(conversations) == 12
    for folder in conversations:
        if folder.name != "conv_49933ea253b58d70":
            shutil.rmtree(folder)
    assert_support_cases(captures.cases())
