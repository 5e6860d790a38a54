import json
import os
import sys
from pathlib import Path

import pytest

from evalshift_otel import capture, record_model_call
from evalshift_otel.model.toolsets import NO_TOOLS, Toolset
from tests.cli.tools import (
    BASE,
    OTHER_TOOLS,
    TOOLS,
    assert_sync_agrees,
    checked,
    found,
    model_call,
    ours,
    said,
    sidecar,
    sync,
    tool,
    tool_loop,
    write,
)
from tests.support.processes import BIN, python, run

IMAGE = [{"role": "user", "content": [{"type": "image_url"}]}]
FOLDER = f"conv_{'a' * 16}"


def configure_project(text):
    prompts = "prompts: [{id: replay, detection: manual, content: '{input}', variables: [input]}]"
    Path("evalshift.yaml").write_text(f"version: 1\n{prompts}\n{text}\n")


def totals(report):
    [suite] = report["suites"]
    return [suite[key] for key in ("captures", "conversations", "promoted_before", "to_promote", "left_out")]


@pytest.mark.parametrize(
    ("reason", "exit_code", "events", "fields"),
    [
        ("run_failed", 0, [model_call(), {"type": "error", "message": "No"}], {}),
        ("no_model_call", 0, tool(), {}),
        ("no_model_call", 0, [], {}),
        ("tools_changed", 0, [model_call(), model_call(tools=OTHER_TOOLS)], {}),
        ("tools_not_offered", 0, [model_call(requests=[("look", "c1")], tools=NO_TOOLS)], {}),
        ("non_text", 0, [model_call(IMAGE)], {}),
        ("negative_turn", 0, [model_call()], {"turn_index": -1}),
        ("misplaced", 0, [model_call()], {"folder": "old"}),
        ("tools_unknown", 1, [model_call(tools=None)], {}),
        ("toolset_missing", 1, [model_call(toolset_ref="sha256:00")], {}),
        ("other_schema", 1, [model_call()], {"schema_version": "1.1.0"}),
        ("unreadable_file", 1, [model_call(latency_ms=1.5)], {}),
        ("unreadable_file", 1, [model_call(), tool()[1]], {}),
    ],
)
def test_a_capture_that_sync_refuses_gets_its_reason(reason, exit_code, events, fields):
    write("cap_1", events, **fields)
    report = assert_sync_agrees()
    assert found(report) == {reason: ["cap_1"]}
    assert totals(report) == [1, 0, 0, 0, 1]
    result = ours("check")
    assert result.exit_code == exit_code
    assert f"{reason} 1 capture" in said(result)
    assert report["suites"][0]["findings"][0]["text"] in said(result)


@pytest.mark.parametrize(
    ("reason", "events"),
    [
        ("needs_all_rounds", tool_loop()),
        ("result_missing", [model_call(requests=[("look", "c1")]), model_call()]),
        ("empty_question", [model_call([{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}])]),
        ("prompt_cut", [model_call([{"role": "user", "content": "a"}, {"role": "system", "content": "b"}])]),
        ("settings_ignored", [model_call(metadata={"generation_config": {"top_p": 1, "temperature": 0}})]),
    ],
)
def test_a_case_with_a_catch_is_promoted_with_a_note(reason, events):
    write("cap_1", events)
    report = assert_sync_agrees()
    assert (found(report), totals(report), report["ok"]) == ({reason: ["cap_1"]}, [1, 0, 0, 1, 0], True)


def test_the_settings_said_to_be_ignored_are_those_that_replay_ignores(caplog):
    from evalshift_cli.runner.generation import translate_generation_config

    names = "temperature top_p max_tokens max_output_tokens response_format response_mime_type"
    config = dict.fromkeys(f"{names} response_schema tool_choice parallel_tool_calls tool_config x".split())
    write("cap_1", [model_call(metadata={"generation_config": config})])
    translate_generation_config(config)
    [ignored] = [record.args[0] for record in caplog.records if "ignored at dispatch" in record.msg]
    assert list(checked()["suites"][0]["findings"][0]["files"].values()) == [", ".join(ignored)]


def _not_utf8():
    write("cap_1", [model_call()]).write_bytes("{}".encode("utf-16"))


def _odd_schema():
    odd = Toolset.of([{"name": "look", "description": "", "input_schema": {"properties": ["id"]}}])
    write("cap_1", [model_call(tools=odd)])
    sidecar(odd).write_bytes(odd.to_json())


def _broken_case():
    write("cap_1", [model_call()])
    sync()
    (BASE / "suites/support/cap_1.json").write_text("{")


@pytest.mark.parametrize(
    "make",
    [
        _not_utf8,
        _odd_schema,
        _broken_case,
        lambda: write("cap_1", [model_call()], "overall"),
        lambda: write("cap_1", [model_call("half of \ud83d")]),
        lambda: write("cap_1", [model_call({"deep": json.loads("[" * 300 + "]" * 300)})]),
    ],
)
def test_what_crashes_the_whole_sync_is_an_error(make):
    make()
    report = checked()
    assert (found(report), report["ok"]) == ({"stops_sync": ["cap_1"]}, False)
    with pytest.raises((ValueError, AttributeError)):
        sync()


def test_an_edited_toolset_is_an_error_though_sync_promotes_its_captures():
    from evalshift_cli.captures.reader import CaptureError, load_toolset

    write("cap_1", [model_call()])
    sidecar(TOOLS).write_bytes(TOOLS.to_json().replace(b"look", b"peek"))
    report = assert_sync_agrees()
    assert (found(report), report["ok"]) == ({"toolset_damaged": ["cap_1"]}, False)
    with pytest.raises(CaptureError):
        load_toolset(TOOLS.ref, base=BASE)


def test_a_byte_order_mark_is_named_as_the_cause():
    path = write("cap_1", [model_call()])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    assert_sync_agrees()
    assert "byte order mark" in said(ours("check"))


def test_other_json_files_are_no_error_and_temporary_files_are_not_counted():
    folder = write("cap_1", [model_call()]).parent
    (folder / "notes.json").write_text("[]")
    (folder / "cap_2.json.tmp").write_text("{")
    report = assert_sync_agrees()
    assert (found(report), report["ok"]) == ({"not_a_capture": ["notes"]}, True)


def test_the_same_words_are_no_duplicate_at_another_point_of_a_conversation():
    for turn in range(2):
        for name in "ab":
            write(
                f"cap_{name}{turn}", [model_call("yes")], folder=FOLDER, conversation_id=name, turn_index=turn
            )
    report = assert_sync_agrees()
    assert found(report) == {"same_prompt": ["cap_b0", "cap_b1"]}
    assert totals(report) == [4, 2, 0, 2, 2]


def test_a_case_promoted_before_keeps_its_prompt_even_when_its_capture_is_gone():
    first = write("cap_2", [model_call()])
    sync()
    write("cap_1", [model_call()])
    assert totals(assert_sync_agrees()) == [2, 0, 1, 0, 1]
    first.unlink()
    assert found(assert_sync_agrees()) == {"same_prompt": ["cap_1"]}


def test_a_case_promoted_without_all_rounds_is_noted_until_it_is_promoted_again():
    write("cap_1", tool_loop())
    sync("--rounds", "first")
    assert found(checked()) == {"first_round_only": ["cap_1"]}
    sync("--rounds", "all", "--force")
    assert found(checked()) == {}


def test_the_limits_in_evalshift_yaml_apply():
    configure_project("captures: {max_age: 14d, max_cases: 2, rounds: all}\ndefaults: {source_model: gpt-a}")
    write("cap_old", [model_call("old")], created_at="2020-01-01T00:00:00Z")
    write("cap_other", [model_call("other", model_id="gpt-b")])
    write("cap_late", [model_call("late")], folder=FOLDER, conversation_id="c", turn_index=3)
    for number in range(3):
        write(f"cap_{number}", tool_loop(str(number + 1)))
    report = assert_sync_agrees()
    assert found(report) == {
        "too_old": ["cap_old"],
        "other_model": ["cap_other"],
        "turns_missing": ["cap_late"],
        "suite_full": [],
    }
    assert totals(report) == [6, 1, 0, 2, 4]


@pytest.mark.parametrize("text", ["captures: {max_age: 14}", "captures: {max_age: 1d, rounds: ALL}", "["])
def test_a_malformed_evalshift_yaml_is_named_and_limits_nothing(text):
    configure_project(text)
    write("cap_old", [model_call()], created_at="2020-01-01T00:00:00Z")
    assert totals(assert_sync_agrees()) == [1, 0, 0, 1, 0]
    assert "Sync will ignore" in said(ours("check"))


def test_a_bucket_in_evalshift_yaml_is_mentioned_but_not_shown():
    configure_project("captures: {store: 's3://private/x'}")
    output = said(ours("check"))
    assert "evalshift capture fetch" in output
    assert "s3://" not in output


def test_our_own_captures_carry_their_reasons_and_marks():
    python(
        """
        from evalshift_otel import capture, record_model_call

        @capture.tool
        def look(id: int): ...

        @capture.agent(suite="support", conversation_id="fixed")
        def answer(question):
            with capture.model_call(model_id="m", input=question) as call:
                call.add_text("Hi")
                yield

        for question in "ab":
            list(answer(question))
        next(answer("c"))
        """
    )
    counts = {reason: len(names) for reason, names in found(assert_sync_agrees()).items()}
    assert counts == {"cut_short": 1, "shared_conversation_id": 2, "toolset_inferred": 2}


def test_files_of_evalshift_sdk_are_judged_too():
    python(
        """
        from evalshift import capture, record_model_call

        @capture.tool
        def look(id): return "found"

        @capture.agent(suite="support", redact=True, tools=[{"name": "look", "input_schema": {}}])
        def answer(question):
            record_model_call(model_id="m", tools=None, input=question, output="")
            look(7)
            record_model_call(model_id="m", tools=None, input=question, output=str(1 / len(question)))

        answer("a")
        try:
            answer("")
        except ZeroDivisionError:
            pass
        """
    )
    report = assert_sync_agrees()
    assert (totals(report), found(report).keys()) == ([2, 0, 0, 1, 1], {"run_failed", "needs_all_rounds"})
    shown = ours("show", BASE / "captures/support").output
    assert "look(id=7)" in shown
    assert "ZeroDivisionError" in shown


@pytest.mark.parametrize("given", ["project", "project/.evalshift", "project/.evalshift/captures/"])
def test_the_project_its_base_folder_and_its_captures_all_mean_the_same(given, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_DIR", "project/.evalshift")
    with capture.agent_session(suite="support"):
        record_model_call(model_id="m", input="Hello", output="Hi", tools=[])
    Path("project/evalshift.yaml").write_text("captures: {max_cases: 3}")
    expected = checked()
    monkeypatch.delenv("EVALSHIFT_DIR")
    assert checked(given) == expected
    assert (totals(expected), expected["config"]) == (
        [1, 0, 0, 1, 0],
        os.path.abspath("project/evalshift.yaml"),
    )


def test_no_captures_is_no_error_but_a_mistyped_folder_is():
    result = run(BIN / "evalshift-otel", "check")
    assert "evalshift-otel doctor" in result.stdout
    assert ours("check", "nowhere").exit_code == 2


def test_names_and_messages_from_files_stay_text():
    error = {"type": "error", "message": "[red]\x1b[2J", "category": "IncompleteCapture"}
    path = write("cap_1", [model_call(), error])
    path.write_text(path.read_text().replace('"suite": "support"', '"suite": "[/b]\\u001b]0;x\\u0007"'))
    output = ours("check").output
    assert "\x1b" not in output
    assert "[red]\\x1b[2J" in output
    assert "[/b]\\x1b]0;x\\x07" in output


@pytest.mark.parametrize(
    ("terminal", "no_color", "coloured"), [("1", "", True), ("1", "1", False), ("0", "", False)]
)
def test_only_a_terminal_that_wants_colour_gets_it(terminal, no_color, coloured):
    write("cap_1", [model_call()])
    shown = run(BIN / "evalshift-otel", "check", TTY_COMPATIBLE=terminal, NO_COLOR=no_color, TERM="xterm")
    assert ("\x1b[32m" in shown.stdout, "\x1b" in shown.stdout) == (coloured, coloured)


def test_a_value_that_the_cli_refuses_is_named_by_its_place():
    write("cap_1", [model_call(latency_ms=-1)])
    assert "trace.events.0.latency_ms: " in ours("check").output


def test_the_rarest_of_many_paths_are_only_counted():
    for number in range(23):
        write(f"cap_{number}", [model_call(f"Question {number}", requests=[(f"tool_{number}", "c1")])])
    output = ours("check").output
    assert (output.count(" tool_"), "and 3 rarer paths" in output) == (20, True)


def test_help_loads_nothing_that_only_a_command_needs():
    source = "import atexit, sys, evalshift_otel.cli as c; atexit.register(lambda: print(*sys.modules))"
    loaded = run(sys.executable, "-c", f"{source}; c.main()", "--help").stdout.split()
    assert {"doctor", "typer"} <= set(loaded)
    assert not {"pydantic", "yaml", "opentelemetry.sdk.trace", "evalshift_otel_exporters"} & set(loaded)


@pytest.mark.parametrize("within", ["", FOLDER])
def test_the_folder_of_a_suite_or_conversation_checks_that_suite(within):
    write("cap_1", [model_call()], folder=FOLDER, conversation_id="c")
    write("cap_2", [model_call(tools=None)], "billing")
    report = checked(BASE / "captures/support" / within)
    assert (totals(report), report["ok"]) == ([1, 1, 0, 1, 0], True)
    assert found(checked(BASE / "captures/billing")) == {"tools_unknown": ["cap_2"]}


def test_a_suites_folder_outside_captures_is_refused_with_the_fix():
    write("cap_1", [model_call()]).parent.rename("copied")
    result = ours("check", "copied")
    assert result.exit_code == 2
    assert "captures/<suite>/" in result.output


def test_an_input_without_the_templates_variable_is_reported():
    for given in ({"system": "Be brief.", "messages": []}, {"input": "Hi", "tone": "brief"}):
        with capture.agent_session(suite="s", tools=[]):
            record_model_call(model_id="m", input=given, output="ok")
    assert len(found(assert_sync_agrees())["own_variables"]) == 1
