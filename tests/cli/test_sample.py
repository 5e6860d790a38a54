"""A suite stands for its traffic, and `check` says what it lacks."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import pytest

from evalshift_otel import MemorySink, capture, configure, flush_captures, record_model_call, reset_config
from evalshift_otel_exporters.sinks import traffic as counting
from tests.cli.tools import checked, ours, said
from tests.support import traffic
from tests.support.captures import events
from tests.support.processes import environment, python, script
from tests.support.recording import ask


def coverage(*arguments):
    flush_captures()
    [suite] = checked(*arguments)["suites"]
    return suite["coverage"]


def by_label(field, *arguments):
    return {path["label"].rpartition("=")[2]: path[field] for path in coverage(*arguments)["paths"]}


@pytest.mark.parametrize("style", ["forced", "response_format", "plain JSON", "one word"])
def test_every_label_outlasts_a_batch_of_spam(style):
    scale = 1 if style == "forced" else 4
    configure(max_captures=200 // scale)
    traffic.triage_day("s", style, scale)
    cases, runs = by_label("cases"), by_label("runs")
    assert cases.keys() == set(traffic.LABELS)
    assert 36 <= cases["fraud"] * scale <= 44
    assert (runs["fraud"], sum(runs.values())) == (58 // scale, 3000 if scale == 1 else 749)


def word(draw):
    return "".join(draw.choices("abcdefghijklmnop", k=7))


def answer(number, fields, labels=None):
    form = {"json_schema": {"schema": {"properties": {"label": {"enum": labels}}}}}
    config = {"response_format": form} if labels else None
    traffic.call("s", f"Ticket {number}", json.dumps(fields), generation_config=config)


@pytest.mark.parametrize("shape", ["many labels", "many flags", "ids as keys"])
def test_no_label_is_lost_to_a_batch_among(shape, captures):
    draw = random.Random(1)
    labels = [word(draw) for _ in range(120 if shape == "many labels" else 12)]
    for number in range(560):
        flags = {f"is_{name}": draw.random() < 0.5 for name in "abcdefgh" * (shape == "many flags")}
        stock = {word(draw): True} if shape == "ids as keys" else {}
        answer(number, {"label": labels[number % len(labels) * (number < 300)], **flags, **stock}, labels)
    kept = {json.loads(events(written)[0]["output"])["label"] for written in captures.all()}
    shown = {name for path in coverage()["paths"] for name in path["decisions"] if "label=" in name}
    assert (kept, shown) == (set(labels), {f"label={label}" for label in labels})


def test_the_runs_of_a_label_without_a_case_count_for_no_other_path(captures):
    for number, label in enumerate(["bug", "bug", "bug", "fraud", "fraud"]):
        answer(number, {"label": label})
    for path in captures.paths()[3:]:
        path.unlink()
    assert (list(by_label("runs").values()), coverage()["traffic"]["on_other_paths"]) == ([3], 2)


def test_counts_past_their_bound_keep_each_labels_share(monkeypatch):
    monkeypatch.setattr(counting, "_lots", draw := random.Random(1))
    monkeypatch.setattr(counting, "_MOST_ROWS", 400)
    counts = counting.Counts(Counter({counting.Row(1, "", "non_text"): 1}))
    for number in range(5000):
        flags = " ".join(f"{name}={draw.randrange(2)}" for name in "abcdefghijklm")
        counts.runs[counting.Row(number % 14, f"{flags} z={'fraud' if number < 1000 else 'bug'}", "")] += 1
    counts.shrink()
    assert (len(counts.runs), counts.runs.total(), counts.runs[1, "", "non_text"]) == (400, 5001, 1)
    assert 800 < sum(number for row, number in counts.runs.items() if "fraud" in row.path) < 1200


def test_free_text_and_ids_make_no_path():
    configure(max_captures=30)
    draw = random.Random(1)
    for number in range(120):
        name = "".join(draw.choices("abcdefgh", k=3))
        answer = {"name": name, "order": f"A-{number % 3}", "user_id": "abc"[number % 3], "why": "it broke"}
        traffic.call("s", f"Extract {number}", json.dumps(answer))
    assert (by_label("cases"), by_label("runs")) == ({"no tool call": 30}, {"no tool call": 120})


def test_the_only_escalation_outlasts_long_chats_with_a_refund_each(captures):
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("escalate", "refund")]
    for chat in range(15):
        for turn in range(25):
            called = [{"name": "refund" if chat else "escalate"}] * (turn == 12)
            with capture.agent_session(suite="s", conversation_id=f"c{chat}", turn_index=turn):
                ask(f"{chat} {turn}", "", tools=tools, requested_tool_calls=called)
    cases, turns = by_label("cases"), {}
    assert (cases["escalate"], cases["refund"]) == (1, 7)
    for written in captures.all():
        turns.setdefault(written["conversation_id"], []).append(written["turn_index"])
    assert list(turns.values()) == [list(range(25))] * 8


def test_turns_without_a_tool_keep_a_fifth_among_many_tool_paths():
    draw, names = random.Random(2), [f"tool_{n}" for n in range(14)]
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in names]
    for number in range(1200):
        used = set(draw.choices(names, [1 / n for n in range(1, 15)], k=draw.randint(1, 4)))
        requests = [{"name": name} for name in used] * (draw.random() > 0.58)
        traffic.call("s", str(number), tools=tools, requested_tool_calls=requests)
    assert by_label("cases")["no tool call"] >= 40
    assert coverage()["untested_tools"] == []


def test_half_of_the_traffic_is_untested_and_why():
    traffic.half_with_images("s")
    assert coverage()["traffic"] == {"runs": 600, "without_case": {"non_text": 300}, "on_other_paths": 0}
    output = ours("check").output
    assert "Of 600 runs in the last 14 days, 50% gave no case (non_text: 300)." in output
    assert "suite traffic\n    195 ━━━━━━━━━━━━━━━━━━━━━━━━  100%     50%  no tool call\n" in output


def test_failed_and_lost_runs_are_untested_but_duplicates_and_unsampled_runs_are_not():
    for number in (1, 1, 1, 2):
        traffic.triage("s", number, "bug")
    with suppress(OSError), capture.agent_session(suite="s"):
        ask("fails")
        raise OSError
    configure(redact=lambda value: 1 / 0)
    traffic.triage("s", 3, "bug")
    configure(redact=True, sample_rate=1e-9)
    traffic.triage("s", 4, "bug")
    lacking = {"run_failed": 1, "redactor_failed": 1}
    assert coverage()["traffic"] == {"runs": 4, "without_case": lacking, "on_other_paths": 0}


def test_a_revision_moves_its_count_even_after_a_save(captures):
    traffic.triage("s", 1, "bug")
    flush_captures()
    with capture.agent_session(suite="s"):
        [call] = events(captures.one(), "model_call")
        requests = [{"name": "triage", "arguments": {"label": "fraud"}}]
        config = call["metadata"]["generation_config"]
        record_model_call(
            model_id="gpt-today",
            input=call["input"],
            tools=[traffic.TRIAGE],
            requested_tool_calls=requests,
            generation_config=config,
        )
    assert (by_label("runs"), coverage()["traffic"]["runs"]) == ({"fraud": 1}, 1)


def test_paths_that_the_suite_lacks_are_counted(captures):
    for number, label in enumerate(["bug", "bug", "bug", "fraud"]):
        traffic.triage("s", number, label)
    captures.paths()[-1].unlink()
    assert coverage()["traffic"]["on_other_paths"] == 1
    assert "25% took paths that the suite lacks" in said(ours("check"))


def test_no_label_is_in_the_counts_or_the_index_and_the_key_decides_its_hash(captures, monkeypatch):
    def marks():
        traffic.triage("s", 1, "fraud")
        flush_captures()
        files = [captures.base / "captures/.s.index", *captures.base.glob("captures/s/.traffic/*")]
        assert not any(word in file.read_text() for file in files for word in ("fraud", "label", "Ticket"))
        return json.loads(files[0].read_text().splitlines()[0])[5].split()

    first = marks()
    shutil.rmtree(captures.base / "captures")
    monkeypatch.setenv("EVALSHIFT_MASK_KEY", "another secret")
    reset_config()
    assert [a == b for a, b in zip(first, marks(), strict=True)] == [True, True, False]


def test_a_copy_of_the_captures_is_read_without_the_key(captures, tmp_path):
    for number in range(30):
        traffic.triage("s", number, "spam" if number % 3 else "fraud")
    flush_captures()
    shutil.copytree(captures.base, tmp_path / "copy", ignore=shutil.ignore_patterns("keys"))
    assert by_label("runs", tmp_path / "copy") == {"spam": 20, "fraud": 10}
    assert not (tmp_path / "copy/keys").exists()


def test_processes_forks_and_restarts_add_up_in_few_files(captures):
    app = script("""
        import multiprocessing, sys
        from evalshift_otel import flush_captures
        from tests.support import traffic

        def work(name, flushes=True):
            for number in range(25):
                traffic.triage("s", f"{sys.argv[1]} {name} {number}", "bug")
                if flushes:
                    flush_captures()

        work("before the fork", flushes=False)
        child = multiprocessing.get_context("fork").Process(target=work, args=["child", False])
        child.start()
        work("parent")
        child.join()
        work("last", flushes=False)
    """)
    env = environment(EVALSHIFT_MAX_CAPTURES=10)
    writers = [subprocess.Popen([sys.executable, app, str(n)], env=env) for n in range(3)]
    assert [writer.wait(200) for writer in writers] == [0, 0, 0]
    assert by_label("runs") == {"bug": 300}
    assert len(os.listdir(captures.base / "captures/s/.traffic")) <= 25


def test_a_process_that_is_killed_has_saved_all_but_its_last_seconds():
    python("""
        import os
        from evalshift_otel_exporters.sinks import traffic as counting
        from tests.support import traffic

        counting.FOLDER_SECONDS = 0
        traffic.triage("s", 1, "bug")
        os._exit(0)
    """)
    assert by_label("runs") == {"bug": 1}


def test_a_kill_while_files_are_merged_loses_no_counts():
    python("""
        import os, sys
        from evalshift_otel import flush_captures
        from tests.support import traffic

        for number in range(21):
            traffic.triage("s", number, "bug")
            if number == 20:
                removals = iter(range(19))
                is_last = lambda event: event == "os.remove" and next(removals, None) is None
                sys.addaudithook(lambda event, _: is_last(event) and os._exit(0))
            flush_captures()
        sys.exit("nothing was merged")
    """)
    assert by_label("runs") == {"bug": 21 + 2}  # The sum, and the two files that were not yet deleted.


def test_counts_are_bounded_and_keep_their_sum_and_common_paths(captures, monkeypatch):
    monkeypatch.setattr(counting, "_MOST_ROWS", 28)
    configure(max_captures=20)
    for number in range(400):
        tool = f"tool_{number}" if number % 2 else "usual"
        tools = [{"name": tool, "input_schema": {"type": "object"}}]
        traffic.call("s", str(number), tools=tools, requested_tool_calls=[{"name": tool}])
        flush_captures() if number % 4 == 3 else None
    assert (by_label("runs")["usual"], coverage()["traffic"]["runs"]) == (200, 400)
    assert len(counting.Counts.read(counting.files_in(captures.base / "captures/s/.traffic")).runs) < 80


def test_old_and_damaged_counts_are_passed_over(captures):
    traffic.triage("s", 1, "bug")
    flush_captures()
    old = [[[time.time() // 86400 - 15, "", "non_text", 50]], []]
    for number, text in enumerate([json.dumps(old), "", "{}", "[[[1]], []]", "[7, 7]", "\0"]):
        (captures.base / f"captures/s/.traffic/{number}.counts").write_text(text)
    assert coverage()["traffic"] == {"runs": 1, "without_case": {}, "on_other_paths": 0}


def test_a_few_counted_runs_do_not_speak_for_older_captures(captures):
    traffic.half_with_images("s", 30)
    flush_captures()
    shutil.rmtree(captures.base / "captures/s/.traffic")
    traffic.triage("s", 1, "bug")
    assert coverage()["traffic"] is None
    assert "There are no traffic counts" in said(ours("check"))


def test_counts_bring_back_no_deleted_folder_and_another_sink_gets_none(captures):
    traffic.triage("s", 1, "bug")
    shutil.rmtree(captures.base)
    configure(sink=MemorySink())
    traffic.call("s", "Hello")
    flush_captures()
    assert not captures.base.exists()


def test_the_cli_takes_no_counts_for_captures(captures):
    traffic.support_day("s", 3)
    flush_captures()
    assert Counter(case["inputs"]["input"].split()[1] for case in captures.cases()) == {
        "escalate": 1,
        "look": 2,
    }
    assert "traffic" not in captures.sync_output
