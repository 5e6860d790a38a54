"""OTLP requests, and the two commands as real processes."""

import base64
import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from google.protobuf.json_format import ParseDict

from evalshift_otel_exporters.intake import decode
from evalshift_otel_exporters.intake.importing.importer import Importer
from tests.support.captures import Captures
from tests.support.processes import BIN, ROOT, environment, run

RECORDINGS = ROOT / "tests" / "dialects" / "recordings"
SECOND = 10**9


def recorded(*names):
    """The requests in some recordings of real instrumentation."""
    files = [RECORDINGS / f"{name}.jsonl" for name in names]
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def _raise(error):
    raise error


def read_spans(request, reject=_raise):
    return decode.read_spans(request, reject)


def read_logs(request, reject=_raise):
    return decode.read_logs(request, reject)


def forced_loop():
    """The requests of a loop whose first call had to use a tool, as for structured output."""
    requests = recorded("openinference-openai")
    [pair] = [pair for pair in spans_in(requests)[0]["attributes"] if pair["key"] == "input.value"]
    forced = json.loads(pair["value"]["stringValue"]) | {"tool_choice": "required"}
    pair["value"]["stringValue"] = json.dumps(forced)
    return requests


def save(requests, name="spans.jsonl"):
    Path(name).write_text("".join(json.dumps(request) + "\n" for request in requests))
    return name


def spans_in(requests):
    resources = [resource for request in requests for resource in request.get("resourceSpans", ())]
    return [span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]]


def as_protobuf(request, message):
    def ids(fields):
        keys = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: base64.b64encode(bytes.fromhex(fields[key])).decode() for key in keys}

    return ParseDict(json.loads(json.dumps(request), object_hook=ids), message).SerializeToString()


def files_of(base):
    return {str(path.relative_to(base)): path.read_bytes() for path in Path(base).rglob("*.json")}


def import_(*arguments, **settings):
    return run(BIN / "evalshift-otel", "import", *arguments, check=False, EVALSHIFT_CAPTURE=None, **settings)


def imported(*paths, base="out"):
    """In this process. Every folder has the same masking key."""
    importer = Importer(os.path.abspath(base), base=os.path.abspath("key"))
    importer.run(list(map(str, paths)))
    return importer


class Server:
    def __init__(self, process, base):
        self.process, self.captures = process, Captures(base)
        self.url, self.grpc_url = (process.stdout.readline().split()[-1] for _ in range(2))

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.output = self.process.communicate(timeout=60)[0]
        assert self.process.returncode == 0, self.output
        assert "Traceback" not in self.output and "internal_fault" not in self.output, self.output
        return self.captures


@contextmanager
def serving(base="served", *options, program=BIN / "evalshift-otel", **settings):
    base = Path(base).absolute()
    process = subprocess.Popen(
        [program, "serve", "--port", "0", *options],
        env=environment(EVALSHIFT_CAPTURE=None, EVALSHIFT_DIR=base, **settings),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    with process:
        try:
            yield Server(process, base)
        finally:
            process.kill()
