"""Speed and memory of `evalshift-otel import`, on files of growing size: `python -m benchmarks.importing`.

The input is a recording of real instrumentation, repeated in time order with new ids and a new order number,
so that every run is written. It needs twice the largest size in temporary space, and then some.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RECORDINGS = Path(__file__).parents[1] / "tests" / "dialects" / "recordings"
_VARYING = re.compile(r'((?<="traceId": ")\w{8}|(?<=TimeUnixNano": ")\d{10}|(?<=A-)17|(?<=conv-)42)')


def write_input(path: Path, recording: str, megabytes: int) -> None:
    pieces = _VARYING.split((RECORDINGS / f"{recording}.jsonl").read_text(encoding="utf-8"))
    with path.open("wb") as file:
        copy = 0
        while file.tell() < megabytes * 10**6:
            copy += 1
            varied = pieces.copy()
            for index in range(1, len(pieces), 2):
                old = pieces[index]
                varied[index] = {8: f"{copy:08x}", 2: str(copy)}.get(len(old)) or str(int(old) + copy)
            file.write("".join(varied).encode())


def measure(recording: str, megabytes: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write_input(source := Path(folder, "spans.jsonl"), recording, megabytes)
        command = [
            Path(sys.executable).with_name("evalshift-otel"),
            "import",
            source,
            "--dir",
            folder,
            "--json",
        ]
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            report = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
        wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    if not report["written"] or any(report[key] for key in ("skipped", "incomplete", "lost", "problems")):
        raise SystemExit(f"Not every run was written whole: {report}")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    spans = report["spans"]
    cells = [megabytes, spans, report["written"], spans / wall, spans / cpu, peak]
    return f"| {recording} | {' | '.join(f'{cell:,.0f}' for cell in cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--recording", default="pydantic-ai", help="a file's name under tests/dialects/recordings"
    )
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    options = parser.parse_args()
    print("| Recording | MB | Spans | Captures | Spans/s | Spans per CPU second | Peak MiB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for megabytes in options.megabytes:
        print(measure(options.recording, megabytes), flush=True)


if __name__ == "__main__":
    main()
