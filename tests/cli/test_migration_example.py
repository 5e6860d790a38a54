import os
import re
import sys

from tests.support.processes import ROOT, run


def test_compare_fails_the_model_that_skips_a_tool_call_and_passes_the_other():
    result = run(sys.executable, ROOT / "examples/migration.py", EVALSHIFT_DIR=os.path.abspath("theirs"))
    verdicts = re.findall(r"--to (\S+).*\nMigration verdict: (\w+)", result.stdout)
    assert verdicts == [("gpt-hasty", "fail"), ("gpt-careful", "pass")]
    assert os.listdir() == []
