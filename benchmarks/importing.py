"""Speed and memory of `import` and `serve`, on files of growing size: `python -m benchmarks.importing`.

The input is a recording of real instrumentation, repeated in time order with new ids and a new order number,
so that every run is written. In the mixed input 95% of the spans are those of a web service and its database.
It needs twice the largest size in temporary space, and then some.
"""

from __future__ import annotations

import argparse
import base64
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import httpx
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

RECORDINGS = Path(__file__).parents[1] / "tests" / "dialects" / "recordings"
_MIB = 2**20 if sys.platform == "darwin" else 2**10  # In the unit of `ru_maxrss`.
_VARYING = re.compile(r'((?<="traceId": ")\w{8}|(?<=TimeUnixNano": ")\d{10}|(?<=A-)17|(?<=conv-)42)')


# Runs the command, and then tells what it used.
_MEASURED = """
import atexit, json, resource, sys
from evalshift_otel.cli import main
used = lambda: resource.getrusage(resource.RUSAGE_SELF)[:3]
atexit.register(lambda: print(json.dumps(used()), file=sys.stderr))
main()
"""
_ORDINARY = {
    "db.system": "postgresql",
    "db.statement": "SELECT id, status, total FROM orders WHERE customer_id = $1 ORDER BY created_at DESC",
    "http.request.method": "GET",
    "http.route": "/api/orders/{id}",
    "url.full": "https://shop.example/api/orders/1234?expand=items",
    "user_agent.original": "Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/140.0",
    "server.address": "orders.internal",
    "network.peer.address": "10.0.3.17",
}


def _ordinary_request(count: int) -> str:
    """Traces of ten spans each."""
    spans = [
        {
            "traceId": f"00000000{number // 10 + 1:024x}",
            "spanId": f"{number + 1:016x}",
            "parentSpanId": f"{number // 10 * 10 + 1:016x}" if number % 10 else "",
            "name": "SELECT orders",
            "startTimeUnixNano": f"1790000000{number:09}",
            "endTimeUnixNano": f"1790000001{number:09}",
            "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in _ORDINARY.items()],
        }
        for number in range(count)
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}) + "\n"


def write_input(path: Path, recording: str, megabytes: int, *, mixed: bool = False) -> None:
    text = (RECORDINGS / f"{recording}.jsonl").read_text(encoding="utf-8")
    pieces = _VARYING.split(text + _ordinary_request(19 * text.count('"spanId"')) * mixed)
    with path.open("wb") as file:
        copy = 0
        while file.tell() < megabytes * 10**6:
            copy += 1
            varied = pieces.copy()
            for index in range(1, len(pieces), 2):
                old = pieces[index]
                varied[index] = {8: f"{copy:08x}", 2: str(copy)}.get(len(old)) or str(int(old) + copy)
            file.write("".join(varied).encode())


def measure(recording: str, megabytes: int, *, mixed: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write_input(source := Path(folder, "spans.jsonl"), recording, megabytes, mixed=mixed)
        options = ["--dir", folder, "--json"]
        began = time.perf_counter()
        result = subprocess.run(
            [sys.executable, "-c", _MEASURED, "import", source, *options], capture_output=True
        )
        wall = time.perf_counter() - began
    report, own = json.loads(result.stdout), json.loads(result.stderr.splitlines()[-1])
    if not report["written"] or any(report[key] for key in ("skipped", "incomplete", "lost", "problems")):
        raise SystemExit(f"Not every run was written whole: {report}")
    spans, cpu = report["spans"], sum(own[:2])
    cells = [megabytes, spans, report["written"], spans / wall, spans / cpu, own[2] / _MIB]
    return f"| {'5%' if mixed else 'all'} | {' | '.join(f'{cell:,.0f}' for cell in cells)} |"


def _resources(line: str) -> list[dict]:
    """Protobuf's own JSON has ids in base64."""
    line = re.sub(r'(?<=Id": ")\w+', lambda found: base64.b64encode(bytes.fromhex(found[0])).decode(), line)
    return json.loads(line)["resourceSpans"]


def measure_serve(recording: str, megabytes: int) -> str:
    """Batches of 512 spans in protobuf, as the SDKs send them, and then a graceful stop."""
    with tempfile.TemporaryDirectory() as folder:
        write_input(source := Path(folder, "spans.jsonl"), recording, megabytes)
        command = [sys.executable, "-c", _MEASURED, "serve", "--port", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env={**os.environ, "EVALSHIFT_DIR": folder}, **pipes) as server:
            url, spans = server.stdout.readline().split()[-1], 0
            with source.open() as lines:
                while batch := [each for line in islice(lines, 512) for each in _resources(line)]:
                    body = ParseDict(
                        {"resourceSpans": batch}, ExportTraceServiceRequest()
                    ).SerializeToString()
                    headers = {"content-type": "application/x-protobuf"}
                    while httpx.post(f"{url}/v1/traces", content=body, headers=headers, timeout=60).is_error:
                        time.sleep(2)
                    spans += sum(len(scope["spans"]) for each in batch for scope in each["scopeSpans"])
            server.terminate()
            output, errors = server.communicate()
    user, system, peak = json.loads(errors.splitlines()[-1])
    written = re.findall(r"Written: ([\d,]+)", output)[-1]
    rate = spans / (user + system)
    return f"| all, to `serve` | {megabytes} | {spans:,} | {written} | | {rate:,.0f} | {peak / _MIB:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--recording", default="pydantic-ai", help="a file's name under tests/dialects/recordings"
    )
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    options = parser.parse_args()
    print("| GenAI spans | MB | Spans | Captures | Spans/s | Per CPU second ", end="")
    print("| Peak MiB |\n|---|--:|--:|--:|--:|--:|--:|")
    for mixed in (False, True):
        for megabytes in options.megabytes:
            print(measure(options.recording, megabytes, mixed=mixed), flush=True)
    print(measure_serve(options.recording, min(options.megabytes)))


if __name__ == "__main__":
    main()
