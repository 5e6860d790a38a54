"""Recorded spans, and what the pipeline makes of them."""

import json
from pathlib import Path
from unittest.mock import patch

from typer import Typer
from typer.testing import CliRunner

from evalshift_otel import stats
from evalshift_otel._internal import outcomes
from evalshift_otel.cli.import_ import command
from evalshift_otel.settings.configuration import Configuration, settings
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake.buffer import Buffer
from evalshift_otel_exporters.pipeline import Pipeline
from evalshift_otel_exporters.sinks.file import FileSink
from tests.otlp.support import read_logs, read_spans
from tests.support.captures import events

RECORDINGS = Path(__file__).with_name("recordings")
NAMES = sorted(path.stem for path in RECORDINGS.glob("*.jsonl") if not path.stem.endswith(".logs"))


def files(name):
    return [path for suffix in ("", ".logs") if (path := RECORDINGS / f"{name}{suffix}.jsonl").exists()]


def load(name):
    """A recording's spans, with its log records as their events."""
    requests = [json.loads(line) for path in files(name) for line in path.read_bytes().splitlines()]
    spans = {span.span_id: span for request in requests for span in read_spans(request)}
    for request in requests:
        for log in read_logs(request):
            spans[log.span_id].events.append(log.event)
    return list(spans.values())


def span(attributes, *, number=1, parent=0, trace=1, **more):
    """A span that starts at second `number`, and lasts half a second."""
    times = {"start": number * 10**9, "end": number * 10**9 + 5 * 10**8}
    return SpanData(trace_id=trace, span_id=number, parent_id=parent, attributes=attributes, **times | more)


def write(spans, captures, suite=None):
    rate = settings().sample_rate
    pipeline = Pipeline(Configuration(sink=FileSink(captures.base), forced_suite=suite, sample_rate=rate))
    buffer = Buffer(pipeline)
    buffer.add((spans), 0)
    buffer.advance()
    pipeline.expire()


def import_(*arguments):
    """Run `evalshift-otel import --json` in this process, and return its report."""
    app = Typer()
    app.command()(command)
    with patch.object(outcomes.log, "filters", []):  # The command quiets the logger for good.
        result = CliRunner().invoke(app, ["--json", *map(str, arguments)], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert report["problems"] == []
    return report


def refusals():
    """The runs that cannot become cases, counted by reason."""
    return stats()["incomplete"] | stats()["lost"]


def stories(captures):
    """What the CLI would make a case from, for each capture that it would promote."""
    found = []
    for capture in captures.all():
        calls = events(capture, "model_call")
        if calls and calls[0]["toolset_ref"] and not events(capture, "error"):
            said = [(call["output"], call["requested_tool_calls"]) for call in calls]
            results = [
                (result["name"], _value(result["result"])) for result in events(capture, "tool_result")
            ]
            found.append((calls[0]["model_id"], calls[0]["input"], calls[0]["toolset_ref"], said, results))
    return found


def _value(result):
    """A result is the same whether it came from its tool's span or, as text, from the next request."""
    if not isinstance(result, str):
        return result
    try:
        return json.loads(result.replace("'", '"'))
    except ValueError:
        return result
