import ast
import re

from tests.support.processes import ROOT


def names_in_code():
    for folder in ("src", "exporters", "instrumentors"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Reason"):
                    name = node.args[0]
                    if isinstance(name, ast.JoinedStr):
                        yield f"{name.values[0].value}<library>"
                    elif isinstance(name, ast.Constant):
                        yield name.value


def test_the_page_explains_every_reason_in_the_code_and_no_other():
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    first_cells = re.findall(r"^\| (`[^|]+`) \| \S", page.partition("\n## Reasons\n")[2], re.MULTILINE)
    listed = re.findall(r"`([^`]+)`", " ".join(first_cells))
    assert sorted(listed) == sorted(set(names_in_code()))
