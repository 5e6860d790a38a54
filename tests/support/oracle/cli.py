"""Runs the real CLI's `compare` in this process, where its six seconds of imports are paid once."""

import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

from opentelemetry.instrumentation.utils import suppress_instrumentation

OPENAI, ANTHROPIC = "openai/gpt-4o-mini", "anthropic/claude-sonnet-4-5"

# The evaluators are those that `capture sync` writes, and the policy is that of `evalshift init`.
CONFIG = """\
version: 1
prompts:
  - {id: replay, detection: manual, content: "{input}<case {case}>", variables: [input, case]}
defaults: {cache: false, concurrency: 4}
evaluators:
  structural: [{type: length, min_chars: 0}]  # The CLI needs an evaluator for cases without tools.
  tool_selection: [{name: routing, conformance: expected, divergence: set}]
  tool_arguments: [{name: routing_args, against: expected}]
migration_policy:
  max_overall_regression_rate: 0.30
  max_critical_regressions: 1
  min_equivalence_rate: 0.75
  max_tool_argument_drift: 0.20
  max_tool_divergence: 0.20
  max_latency_increase: 10  # Over loopback it is only noise.
"""


def run_compare(cases, base, url):
    """Replay to OpenAI as the source and to Anthropic as the target. Returns the verdict, calls and scores.

    Each question ends with `<case N>`, which tells the server whose request it has.
    """
    from evalshift_cli.cli.main import app
    from typer.testing import CliRunner

    settings = {
        "EVALSHIFT_DIR": str(base),
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_API_BASE": url,
        "OPENAI_API_KEY": "test",
        "ANTHROPIC_API_KEY": "test",
        "COLUMNS": "400",
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        numbered = [{**case, "inputs": {**case["inputs"], "case": n}} for n, case in enumerate(cases)]
        (folder / "golden.jsonl").write_text("".join(json.dumps(case) + "\n" for case in numbered))
        (folder / "evalshift.yaml").write_text(CONFIG)
        arguments = ["compare", "--from", OPENAI, "--to", ANTHROPIC, "--yes", "--no-insights"]
        arguments += ["--config", folder / "evalshift.yaml", "--suite", folder / "golden.jsonl"]
        arguments += ["--runs-base", folder / "runs"]
        with (
            patch.dict(os.environ, settings),
            patch("evalshift_cli.cache.schema.DEFAULT_CACHE_PATH", folder / "cache.db"),  # Not the user's.
            suppress_instrumentation(),
        ):
            result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        [run] = (folder / "runs").iterdir()
        calls, scores = (
            [json.loads(line) for line in (run / file).read_bytes().splitlines()]
            for file in ("raw.jsonl", "scores.jsonl")
        )
    return result.output.partition("Migration verdict: ")[2].split()[0], calls, scores
