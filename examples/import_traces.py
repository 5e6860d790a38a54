"""A test suite from traces that were exported long ago. Writes to ./.evalshift.

    python examples/import_traces.py

old_traces.jsonl is OTLP/JSON from opentelemetry-instrumentation-genai-openai, with its content capture on.
"""

import subprocess
import sys
from pathlib import Path

COMMAND = Path(sys.executable).with_name("evalshift-otel")

if __name__ == "__main__":
    subprocess.run(
        [COMMAND, "import", Path(__file__).with_name("old_traces.jsonl"), "--suite", "support"], check=True
    )
    subprocess.run([COMMAND, "check"], check=True)
