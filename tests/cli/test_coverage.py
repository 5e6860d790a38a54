import json

import openai
import pytest

from evalshift_otel import capture, configure, default_redactor, record_model_call
from evalshift_otel.model.toolsets import NO_TOOLS
from fake_llm import Call, Canned, Reply
from tests.cli.test_check import configure_project
from tests.cli.tools import (
    BASE,
    assert_sync_agrees,
    checked,
    found,
    model_call,
    ours,
    said,
    sync,
    tool,
    write,
)

LOOK = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}


def by(agent):
    return {"metadata": {"evalshift": {"agent": agent}}}


def loop(name, tool_name="look", agent="shop", suite="support", **result):
    asking = model_call(f"About {name}", "", [(tool_name, "c1")], **by(agent))
    return write(name, [asking, *tool(tool_name, **result), model_call(None, "That has been done.")], suite)


def coverage():
    [suite] = checked()["suites"]
    return suite["coverage"]


def warned():
    return {warning["reason"]: warning["detail"] for warning in coverage()["warnings"]}


def test_cases_are_drawn_as_bars_by_agent_and_path():
    configure_project("captures: {rounds: all}")
    for number in range(12):
        loop(f"cap_{number}")
    loop("cap_failed", error="down")
    for number in range(3):
        write(
            f"cap_r{number}",
            [model_call(str(number + 1), "I will pass you on.", tools=NO_TOOLS, **by("router"))],
        )
    assert ours("check").output.partition("\n\nsupport\n")[2] == (
        "  16 captures, 0 conversations: 16 to promote, 0 promoted, 0 left out.\n"
        "  There are no traffic counts, so these figures are of the captures alone.\n"
        "  agent shop  13 cases\n"
        "    12 ━━━━━━━━━━━━━━━━━━━━━━━━ look\n"
        "     1 ━━                       look (a tool failed)\n"
        "  agent router  3 cases\n"
        "     3 ━━━━━━                   no tool call\n"
        "? tools_untested\n"
        "  No case expects these tools, so a model that never calls them will pass.\n"
        "  Record runs that use them.\n"
        "  pay\n"
        "? mixed_agents\n"
        "  The suite mixes agents, so one that breaks can hide among the others. Give\n"
        "  each a suite of its own: in code, if that names the suite, or else with\n"
        "  EVALSHIFT_SUITE=support_{agent}\n"
    )
    assert (coverage()["agents"], coverage()["untested_tools"]) == ({"shop": 13, "router": 3}, ["pay"])
    assert coverage()["paths"][1] == {
        "agent": "shop",
        "tools": ["look"],
        "tool_failed": True,
        "decisions": [],
        "label": "look (a tool failed)",
        "cases": 1,
        "runs": None,
    }


def test_only_a_case_tests_a_tool_and_it_does_so_when_its_capture_is_gone():
    loop("cap_1")
    write("cap_2", [model_call("x", requests=[("pay", "c1")]), {"type": "error", "message": "No"}])
    assert warned() == {"tools_untested": "pay"}
    paying = loop("cap_3", "pay")
    before = coverage()
    sync()
    paying.unlink()
    assert (coverage(), warned()) == (before, {})


def test_a_capture_that_finds_no_room_in_a_full_suite_tests_nothing():
    configure_project("captures: {max_cases: 1}")
    loop("cap_1")
    sync()
    loop("cap_2", "pay")
    assert_sync_agrees()
    assert warned() == {"tools_untested": "pay"}


def test_a_suite_without_tools_is_told_that_it_gets_no_verdict():
    write("cap_1", [model_call(tools=NO_TOOLS)])
    assert warned() == {"no_tools": ""}


def test_files_without_an_agents_name_are_told_apart_by_their_tools_but_not_from_named_ones():
    write("cap_1", [model_call("a", tools_offered=["pay", "look"])])
    write("cap_2", [model_call("b", tools=NO_TOOLS)])
    assert (coverage()["agents"].keys(), "mixed_agents" in warned()) == (
        {"unnamed", "unnamed (look +1)"},
        True,
    )
    loop("cap_3")
    assert "mixed_agents" not in warned()


@pytest.fixture
def chat(llm, instrumented):
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")

    def chat(messages, reply, **fields):
        llm.script.append(Canned(reply=reply))
        return client.chat.completions.create(model="m", messages=messages, **fields).choices[0].message

    return chat


def tool_rounds(chat, *fields_by_round, result="found", arguments=None):
    messages = [{"role": "user", "content": "Mail ada@x.org"}]
    for number, fields in enumerate(fields_by_round[:-1]):
        reply = Reply("", (Call(f"call_{number}", "look", arguments or {}),), 9, 1)
        messages.append(chat(messages, reply, tools=[LOOK], **fields))
        messages.append({"role": "tool", "tool_call_id": f"call_{number}", "content": result})
    chat(messages, Reply("Done", (), 9, 1), tools=[LOOK], **fields_by_round[-1])


def test_check_and_show_say_where_a_shortened_case_ends_and_why(chat, captures):
    tool_rounds(chat, {"tool_choice": "required"}, {"tool_choice": "required"}, {"tool_choice": "auto"})
    configure_project("captures: {rounds: all}")
    [note] = assert_sync_agrees()["suites"][0]["findings"]
    assert (note["reason"], note["level"], note["misleads"]) == ("settings_changed", "note", False)
    assert len(captures.cases()[0]["expected_tool_rounds"]) == 2
    assert "ends at round 2" in said(ours("check"))
    assert "case ends at round 2 (settings_changed). A later" in said(ours("show", captures.paths()[0]))


def test_a_case_that_ends_on_an_answer_before_its_last_call_says_so(captures):
    with capture.agent_session(suite="s"):
        for question in "ab":
            record_model_call(model_id="m", input=question, output="Hi", tools=[])
    assert "case ends at round 1 (several_prompts)" in said(ours("show", captures.paths()[0]))


def test_every_ignored_setting_and_unknown_field_is_named(chat):
    tool_rounds(chat, {"seed": 1, "temperature": 0}, {"temperature": 0, "extra_body": {"sparkle": 1}})
    for number, fields in enumerate([{"stop": ["x"]}, {"top_p": 0.5}]):
        chat([{"role": "user", "content": str(number)}], Reply("Hi", (), 9, 1), **fields)
    output = ours("check").output
    assert ("\n  seed, stop, top_p\n" in output, "\n  sparkle\n" in output) == (True, True)


@pytest.mark.parametrize("redact", [True, default_redactor])
def test_an_expected_argument_with_a_bare_marker_is_reported_and_a_stand_in_is_not(redact, chat):
    configure(redact=redact)
    tool_rounds(chat, {}, {}, arguments={"id": 7, "mail": {"to": ["<ada@x.org>"]}})
    marked = [f for f in checked()["suites"][0]["findings"] if f["reason"] == "marker_expected"]
    assert [([*f["files"].values()], f["misleads"]) for f in marked] == [(["look.mail"], True)] * callable(
        redact
    )


def test_a_long_loop_that_stores_only_additions_is_checked_and_shown(chat, captures):
    tool_rounds(chat, *[{}] * 8, result="word " * 8000)
    [path] = captures.paths()
    assert b"input_repeats" in path.read_bytes()
    assert found(assert_sync_agrees()) == {"needs_all_rounds": [path.stem]}
    assert "round 8" in ours("show", path).output


def test_a_case_that_ends_on_a_request_or_was_recorded_with_its_reply_has_no_catch():
    write("cap_1", [model_call("a", "", [("look", "c1")])])
    write("cap_2", [model_call([{"role": "user", "content": "b"}, {"role": "assistant", "content": "Hi"}])])
    assert found(assert_sync_agrees()) == {}


def listed(*options):
    return [entry["capture_id"] for entry in json.loads(ours("list", "--json", *options).stdout)]


def test_list_has_a_line_for_each_capture_oldest_first():
    write("cap_b", [model_call("Hello\n\x1b[2J")], "chat", created_at="2026-05-01T13:00:00+02:00")
    sync()
    failed = [model_call("Pay"), *tool("pay"), *tool(), {"type": "error", "message": "No"}]
    write(f"cap_1a2b3c4d{'0' * 24}", failed, created_at="2026-05-01T12:00:00Z")
    write("cap_c", [model_call()], created_at="2026-05-02T09:30:00Z")
    (BASE / "captures/support/cap_d.json").write_text("{")
    assert ours("list").output == (
        "capture       time (UTC)   suite    status           tools     question\n"
        "cap_d         -            support  unreadable_file  -         -\n"
        "cap_b         05-01 11:00  chat     promoted         -         Hello \\x1b[2J\n"
        "cap_1a2b3c4d  05-01 12:00  support  run_failed       look,pay  Pay\n"
        "cap_c         05-02 09:30  support  new              -         Hello\n"
    )


def test_list_filters_by_suite_tool_and_reason_together():
    loop("cap_1")
    loop("cap_2", "pay")
    loop("cap_3", "pay", suite="billing")
    write("cap_4", [model_call(), *tool("pay"), {"type": "error", "message": "No"}])
    assert listed("--suite", "billing") == listed(BASE / "captures/billing") == ["cap_3"]
    assert listed("--tool", "PAY") == ["cap_2", "cap_3", "cap_4"]
    assert listed("--reason", "run_failed") == ["cap_4"]
    assert listed("--suite", "support", "--tool", "pay", "--reason", "needs_all_rounds") == ["cap_2"]
    assert listed("--tool", "pya") == []
    assert "The tools here are: look, pay." in ours("list", "--tool", "pya").stderr


def test_list_fits_a_terminal_and_gives_a_pipe_whole_lines(monkeypatch):
    write("cap_1", [model_call("界 " * 60 + "end")])
    assert ours("list").output.rstrip().endswith("end")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert ours("list").output.rstrip().endswith("…")


def test_list_without_captures_points_to_doctor():
    assert "evalshift-otel doctor" in ours("list").stderr


def test_a_run_that_ends_on_a_tool_is_pointed_out_and_its_words_are_no_answer():
    configure_project("captures: {rounds: all}")
    write("cap_1", [model_call("a", "On it.", [("look", "c1")]), *tool()])
    write("cap_2", [model_call("b", "On it.", [("look", "c1")])])
    assert found(checked()) == {"ends_on_tool": ["cap_1"]}
