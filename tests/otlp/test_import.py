"""`evalshift-otel import`, as a user runs it."""

import copy
import gzip
import json
import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from evalshift_otel import stats
from evalshift_otel_exporters.intake import trees
from evalshift_otel_exporters.intake.importing import files
from tests.otlp.support import RECORDINGS, SECOND, files_of, import_, imported, recorded, save, spans_in
from tests.support.captures import Captures, assert_support_cases, gap
from tests.support.processes import BIN, environment

AGENT = RECORDINGS / "pydantic-ai.jsonl"
WITH_LOGS = ("otel-genai-openai.events", "otel-genai-openai.events.logs")


def moved(requests, seconds):
    requests = copy.deepcopy(requests)
    for span in spans_in(requests):
        for key in ("startTimeUnixNano", "endTimeUnixNano"):
            span[key] = str(int(span[key]) + round(seconds * SECOND))
    return requests


def aged(requests, days):
    start = int(spans_in(requests)[0]["startTimeUnixNano"]) / SECOND
    return moved(requests, time.time() - start - days * 86400)


def edited(requests, old, new):
    return json.loads(json.dumps(requests).replace(old, new))


def test_a_recording_gives_its_cases_and_a_second_import_adds_nothing(captures):
    save(aged(recorded("pydantic-ai"), days=1))
    first = import_("spans.jsonl", "--suite", "support")
    before = files_of(captures.base)
    second = import_("spans.jsonl", "--suite", "support")

    assert (first.returncode, first.stderr, second.returncode) == (0, "", 0)
    assert first.stdout == f"Read: 7 spans\nWritten: 2 runs, under {captures.base}\n  support: 2\n"
    assert "Written: 0 runs" in second.stdout
    assert "Skipped: 2 runs (already_imported)" in second.stdout
    assert files_of(captures.base) == before
    assert_support_cases(captures.cases("support"))


def test_a_duplicate_is_not_written_by_a_second_import_either():
    requests = edited(recorded("pydantic-ai"), "gen_ai.conversation.id", "unrelated")
    save(requests + moved(requests, 60))
    imported("spans.jsonl")
    assert (stats()["written"], stats()["skipped"]) == (2, {"duplicate": 2})
    assert not imported("spans.jsonl").stored.added


def test_a_rejected_text_counts_once_and_a_second_import_adds_nothing(captures):
    question = [{"role": "user", "content": "Rain?"}]
    feedback = {"role": "user", "content": "Validation feedback:\nNo.\n\nFix the errors and try again."}
    retry = [*question, {"role": "assistant", "content": "Maybe."}, feedback]
    requests = recorded("openinference-openai")[:1]
    first, spans = spans_in(requests)[0], []
    for number, (messages, text) in enumerate([(question, "Maybe."), (retry, "Yes.")], 1):
        reply = {"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": text}}]}
        values = {"input.value": {"model": "m", "messages": messages}, "output.value": reply}
        attributes = [{"key": key, "value": {"stringValue": json.dumps(v)}} for key, v in values.items()]
        attributes += [a for a in first["attributes"] if a["key"].endswith(("span.kind", "mime_type"))]
        start = time.time_ns() + number * SECOND
        times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 1)}
        spans.append({**first, **times, "traceId": f"{number:032}", "attributes": attributes})
    requests[0]["resourceSpans"][0]["scopeSpans"][0]["spans"] = spans
    save(requests)
    reports = [json.loads(import_("spans.jsonl", "--json").stdout) for _ in range(2)]
    assert sorted(str(gap(written)) for written in captures.all()) == ["None", "reply_rejected"]
    assert [(r["written"], sum(r["suites"].values())) for r in reports] == [(2, 2), (0, 0)]


def test_the_json_report_has_each_reason_with_its_fix():
    result = import_(AGENT, RECORDINGS / "otel-genai-openai.off.jsonl", "--json", "--dir", "out")
    report = json.loads(result.stdout)
    assert (result.returncode, result.stderr, report["problems"]) == (0, "", [])
    assert (report["written"], sum(report["suites"].values())) == (2, 2)
    assert "CAPTURE_MESSAGE_CONTENT" in report["lost"]["no_content"]["fix"]


def test_it_deletes_nothing_and_tells_of_old_runs(captures):
    result = import_(save(aged(recorded("pydantic-ai"), days=15)), EVALSHIFT_MAX_CAPTURES=1)
    assert len(captures.all()) == 2
    assert "2 of the new captures are older than 14 days" in result.stdout


def test_gzip_on_standard_input_leaves_no_temporary_file(captures, tmp_path):
    (tmp_path / "tmp").mkdir()
    command, data = [BIN / "evalshift-otel", "import", "-"], gzip.compress(AGENT.read_bytes() * 150)
    subprocess.run(command, input=data, env=environment(TMPDIR=tmp_path / "tmp"), check=True)
    assert (len(captures.all()), os.listdir(tmp_path / "tmp")) == (2, [])


def test_masking_and_sampling_apply(captures):
    save(edited(recorded("pydantic-ai"), "Thanks!", "Mail ada@example.com"))
    assert "Skipped: 2 runs (sampled_out)" in import_("spans.jsonl", EVALSHIFT_SAMPLE_RATE=0.3).stdout
    import_("spans.jsonl", EVALSHIFT_SAMPLE_RATE=0.4)  # The conversation's draw is 0.327.
    assert b'.example"' in captures.every_byte()
    assert b"ada@" not in captures.every_byte()
    assert b"ada@" not in captures.every_byte()


@pytest.mark.parametrize(
    "names",
    [WITH_LOGS, ("otel-genai-openai.bare",), ("openllmetry-anthropic",), ("openinference-langchain",)],
)
def test_any_order_of_files_and_lines_and_any_repeats_give_the_same_captures(names):
    requests = recorded(*names)
    imported(save(requests), base="in_order")
    assert len(Captures("in_order").all()) == 2
    for seed in range(3):
        mixed = random.Random(seed).sample(requests * 2, 2 * len(requests))
        imported(save(mixed[:3], "a"), save(mixed[3:], "b"), base=f"mixed{seed}")
        assert files_of(f"mixed{seed}") == files_of("in_order")


def test_a_program_that_seeds_random_and_so_repeats_its_ids_loses_no_run():
    requests = recorded("pydantic-ai")
    imported(save(requests + moved(edited(requests, "A-17", "B-2"), 60)))
    found = [json.dumps(capture) for capture in Captures("out").all()]
    assert [("A-17" in text, "B-2" in text) for text in found] == [(True, False)] * 2 + [(False, True)] * 2


def test_a_trace_too_large_to_hold_gives_the_same_captures(monkeypatch):
    save(recorded("pydantic-ai", *WITH_LOGS))
    imported("spans.jsonl", base="held")
    monkeypatch.setattr(trees, "KEPT_BYTES", 0)
    imported("spans.jsonl", base="reread")
    assert len(Captures("held").all()) == 4
    assert files_of("reread") == files_of("held")


def test_a_folder_gives_its_trace_files_and_passes_over_the_rest(captures):
    Path("week/monday").mkdir(parents=True)
    first, *rest = recorded("pydantic-ai")
    save([first], "week/monday/a"), save(rest, "week/b.log"), save([{"name": "app"}], "week/package.json")
    Path("week/README.md").write_text("# Traces\n[More](elsewhere)\n")
    Path("week/.DS_Store").write_bytes(b"\0\0\0\1Bud1")
    result = import_("week")
    assert (result.returncode, len(captures.all())) == (0, 2)
    assert "Passed over, as no trace files: week/README.md, week/package.json." in result.stdout

    Path("week/cut.json").write_bytes(AGENT.read_bytes()[:900])
    [problem] = imported("week").problems
    assert "week/cut.json:1: the JSON is broken or cut" in problem


def test_the_suite_may_name_the_agent(captures):
    report = json.loads(import_(AGENT, "--suite", "shop_{agent}", "--json").stdout)
    assert report["suites"] == {"shop_support": 2}


def test_a_terminal_is_shown_a_progress_bar():
    result = import_(AGENT, TTY_COMPATIBLE=1, FORCE_COLOR=1, TERM="xterm")
    assert "Writing" in result.stderr and "100%" in result.stderr


def upper_case_ids(data):
    requests = [json.loads(line) for line in data.splitlines()]
    for span in spans_in(requests):
        span.update({key: span[key].upper() for key in span.keys() & {"traceId", "spanId", "parentSpanId"}})
    return "\n".join(map(json.dumps, requests)).encode()


def one_document(data, indent):
    resources = [resource for line in data.splitlines() for resource in json.loads(line)["resourceSpans"]]
    return json.dumps({"resourceSpans": resources}, indent=indent).encode()


FORMS = {
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n\n"),
    "no last newline": bytes.rstrip,
    "upper-case ids": upper_case_ids,
    "one document": lambda data: one_document(data, None),
    "indented": lambda data: one_document(data, 2).replace(b"\n", b"\r\n"),
    "not indented": lambda data: one_document(data, 0),
    "through jq": lambda data: "\n".join(
        json.dumps(json.loads(x), indent=2) for x in data.splitlines()
    ).encode(),
    "a list": lambda data: json.dumps(list(map(json.loads, data.splitlines())), indent=2).encode(),
    "a list of lines": lambda data: b"[\n" + b",\n".join(data.splitlines()) + b"\n]\n",
    "gzip files joined": lambda data: b"".join(map(gzip.compress, data.splitlines(keepends=True))),
    "with metrics": lambda data: b'{"resourceMetrics": []}\n{}\n' + data,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_way_that_a_file_was_saved_changes_nothing(form):
    Path("saved").write_bytes(FORMS[form](AGENT.read_bytes()))
    imported(AGENT, base="clean")
    assert imported("saved").problems == []
    assert files_of("out") == files_of("clean") != {}


def test_a_cut_last_line_is_named_and_the_rest_is_imported(captures):
    data = AGENT.read_bytes()
    Path("cut.jsonl").write_bytes(data + data[:900])
    result = import_("cut.jsonl")
    assert (result.returncode, len(captures.all())) == (1, 2)
    assert result.stderr.startswith(f"cut.jsonl:{len(data.splitlines()) + 1}: the JSON is broken or cut")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"resourceSpans": [{"resource": "sec', "the JSON is broken or cut"),
        (b'ret"}]}]}', "the JSON is broken or cut"),
        (b'{"resourceSpans": "caf\xe9"}', "this is not UTF-8 text"),
        (b'{"resourceSpans": 5}', "it is not an object with resourceSpans"),
        (b'{"level": "info"}', "this is JSON of another shape"),
        (b"[" * 100_000, "the JSON is nested too deeply"),
        (b'{"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "x"}]}]}]}', "a traceId is not 32 hex"),
    ],
    ids=range(7),
)
def test_a_bad_line_in_the_middle_costs_no_other_line(line, problem):
    first, *rest = AGENT.read_bytes().splitlines()
    Path("bad").write_bytes(b"\n".join([first, line, *rest]))
    [found] = imported("bad").problems
    assert found.startswith(f"bad:2: {problem}")
    assert (stats()["written"], stats()["incomplete"]) == (2, {})


def test_each_of_two_cut_lines_in_a_row_is_named():
    data = AGENT.read_bytes()
    Path("bad").write_bytes(data[:80] + b"\n" + data[:90] + b"\n" + data)
    assert [problem[:6] for problem in imported("bad").problems] == ["bad:1:", "bad:2:"]
    assert stats()["written"] == 2


def test_a_file_that_is_imported_half_written_and_then_whole_gives_each_turn_once():
    imported(save(recorded("pydantic-ai")[:3]))
    imported(AGENT)
    assert stats()["incomplete"] == {"agent_span_missing": 1}
    assert_support_cases(Captures("out").cases())


def test_silence_is_counted_from_the_end_of_a_slow_call():
    first, second, other = recorded("otel-genai-openai.bare")
    [slow] = spans_in([first])
    slow["startTimeUnixNano"] = str(int(slow["startTimeUnixNano"]) - 240 * SECOND)
    imported(save([first, *moved([other], 70), *moved([second], 90)]))
    assert (stats()["written"], stats()["lost"]) == (2, {})


def test_a_cut_gzip_file_gives_what_it_holds():
    Path("cut.gz").write_bytes(gzip.compress(AGENT.read_bytes())[:-6])
    [problem] = imported("cut.gz").problems
    assert "gzip data is cut" in problem
    assert stats()["written"] == 2


def test_a_request_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(files, "DOCUMENT_BYTES", 2**20)
    Path("big.gz").write_bytes(gzip.compress(AGENT.read_bytes() + b" " * 2**23))
    [problem] = imported("big.gz").problems
    assert "is over 1 MiB" in problem
    assert stats()["written"] == 2


@pytest.mark.parametrize(
    "data", [b"a,b\n1,2\n" * 99, b'{\n  "name": "chat"\n}\n', "{}".encode("utf-16")], ids=range(3)
)
def test_a_file_that_is_not_otlp_gets_one_message(data):
    Path("other").write_bytes(data)
    [problem] = imported("other").problems
    assert problem.startswith("other is no trace file of a known shape. other:")
    assert "Jaeger" in problem


def test_a_file_without_genai_spans_says_so():
    requests = recorded("pydantic-ai")
    for span in spans_in(requests):
        span.update(name="GET /", attributes=[], events=[])
    result = import_(save(edited(requests, "pydantic-ai", "http")))
    assert result.returncode == 1
    assert "There are no GenAI spans in spans.jsonl" in result.stdout


def test_a_missing_file_is_named_as_text_and_the_others_are_imported(captures):
    result = import_("[red]\x1b[2J", AGENT)
    assert (result.returncode, len(captures.all())) == (1, 2)
    assert result.stderr == "[red]\\x1b[2J cannot be read: No such file or directory.\n"


def test_a_folder_that_cannot_be_written_fails_the_import():
    Path("taken").touch()
    result = import_(AGENT, "--dir", "taken")
    assert result.returncode == 1
    assert "Not written: 2 runs (sink_failed)" in result.stdout
    assert "Not a directory" in result.stderr
