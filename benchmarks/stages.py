"""Where our time goes, by stack samples: `python -m benchmarks.stages`. Run it on an idle machine."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import astuple
from pathlib import Path
from traceback import walk_stack

from benchmarks import importing, measure, workloads

OURS = "evalshift_otel"
STAGES = {
    "Reading": r"_instrumentors/(http|recording)/|_exporters/(intake|dialects)/",
    "Spans": r"_instrumentors/tracing/",
    "Joining": r"_exporters/(assembly/|replay/case|pipeline|runtime|exporter|ledger)",
    "Masking": r"_exporters/(masking/|replay/masked|envelope/span_content)",
    "Envelope": r"_exporters/envelope/|format/envelope",
    "Storage": r"_exporters/(sinks/|writer)",
}
NOT_OURS = r"/benchmarks/|/httpx2/|/openai/|<frozen importlib"
INTERVAL = 0.001


def imported():
    from evalshift_otel_exporters.intake.importing.importer import Importer

    importing.write_input(Path("spans.jsonl"), "pydantic-ai", 30)
    Importer(os.getcwd()).run(["spans.jsonl"])


WORK = {
    "Small": lambda: measure.runs(OURS, astuple(workloads.SMALL), 4000),
    "Typical": lambda: measure.runs(OURS, astuple(workloads.TYPICAL), 2000),
    "Large": lambda: measure.runs(OURS, astuple(workloads.LARGE), 300),
    "Chat": lambda: measure.chat(OURS, 20),
    "Rows": lambda: measure.bulk(OURS, "rows"),
    "Hooked": lambda: measure.hooked("evalshift-otel", 0),
    "Import": imported,
}


def shares(work):
    """A sample belongs to the innermost frame that is of some stage."""
    stacks = []

    def sample(number, frame):
        stacks.append([each.f_code.co_filename for each, _ in walk_stack(frame)])

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, INTERVAL, INTERVAL)
    work()
    signal.setitimer(signal.ITIMER_REAL, 0)
    patterns = {**STAGES, None: NOT_OURS}
    found = Counter(
        next(stage for file in files for stage, pattern in patterns.items() if re.search(pattern, file))
        for files in stacks
    )
    return [found[stage] / (found.total() - found[None]) for stage in STAGES]


def main():
    print(f"| | {' | '.join(STAGES)} |\n|---|{'--:|' * len(STAGES)}", flush=True)
    env = {**os.environ, "EVALSHIFT_CAPTURE": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
    for name in WORK:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-m", "benchmarks.stages", name], cwd=folder, env=env, check=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(f"| {name} | {' | '.join(f'{share:.0%}' for share in shares(WORK[name]))} |")
    if not sys.argv[1:]:
        main()
