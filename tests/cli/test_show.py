import random
import re
import unicodedata

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import fake_llm
from evalshift_otel import capture
from evalshift_otel.model.toolsets import NO_TOOLS
from tests.cli import test_check_agreement as generated
from tests.cli.tools import BASE, NOON, TOOLS, model_call, ours, said, tool, write
from tests.support import agents, recording
from tests.support.processes import BIN, run

ID = f"cap_1a2b3c4d{'0' * 24}"
JOINERS_AND_EMOJI = re.compile(r"[\u200c\u200d\U0001f300-\U0001faff]")


def at(seconds):
    return f"2026-05-01T12:00:{seconds:06.3f}+00:00"


def test_a_capture_reads_as_a_timeline():
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Pay order 7."}]
    look, pay = tool("look", "c1", {"due": 12.5}), tool("pay", "c2", None, error="card declined")
    events = [
        model_call(prompt, "", latency_ms=600, input_tokens=1200, output_tokens=30),
        {**look[0], "timestamp": at(0.6)},
        {**pay[0], "timestamp": at(0.6)},
        {**pay[1], "timestamp": at(0.8)},
        {**look[1], "timestamp": at(1.2)},
        {"type": "retrieval", "source": "wiki", "query": "cards", "documents": [{"page": 3}]},
        model_call(None, "It failed.", [("mail", "c3")], latency_ms=600, timestamp=at(1.2)),
        {"type": "guardrail", "name": "tone", "verdict": "pass"},
        {"type": "final_output", "text": "It failed."},
        {"type": "error", "message": "no mail server", "category": "OSError"},
    ]
    write(ID, events, created_at=NOON)
    assert ours("show", ID).output == (
        "support\n"
        "\n"
        "cap_1a2b3c4d · 2026-05-01 12:00:00 UTC · 1.8 s · 1,230 tokens\n"
        "system     Be brief.\n"
        "user       Pay order 7.\n"
        "round 1    gpt-a · 1,200 in, 30 out                   ━━━━━━              600 ms\n"
        "tool       look(id=7)                                       ━━━━━━        600 ms\n"
        '           → {"due": 12.5}\n'
        "tool       pay(id=7)                                        ━━            200 ms\n"
        "failed     card declined\n"
        "retrieval  wiki: cards\n"
        '           → {"page": 3}\n'
        "round 2    gpt-a                                                  ━━━━━━  600 ms\n"
        "assistant  It failed.\n"
        "requested  mail()\n"
        "guardrail  tone · pass\n"
        "error      OSError: no mail server\n"
    )


@pytest.mark.parametrize("layout", ["conversation", "flat"])
def test_a_conversation_shows_each_message_once(layout, llm, captures, monkeypatch, request):
    monkeypatch.setenv("EVALSHIFT_CAPTURE_LAYOUT", layout)
    request.getfixturevalue("instrumented")
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")
    with capture.conversation("conv-42"):
        agents.converse(agents.chat_dialogue(), client.chat.completions.create)

    output = ours("show", "conv-42").output
    texts = [fake_llm.SYSTEM, fake_llm.QUESTION, "→ ", fake_llm.ANSWER, fake_llm.THANKS, fake_llm.WELCOME]
    assert "conversation conv-42 · 2 turns" in output
    assert [output.count(text) for text in texts] == [1, 1, 2, 1, 1, 1]
    assert sorted(texts, key=output.index) == texts
    assert ours("show", captures.paths()[0].parent).output == output
    assert ours("show", BASE / "captures/default").output == output
    # The tools are known only from the next request, so only the rounds were timed.
    assert {line.split()[0] for line in output.splitlines() if "━" in line} == {"round"}
    assert ours("show", "--full", "conv-42").output.count(fake_llm.QUESTION) == 2
    assert fake_llm.QUESTION in ours("show", captures.paths()[1]).output


def test_history_that_differs_from_the_turn_before_is_shown():
    for turn, system in enumerate(["Be brief.", "Be kind."]):
        prompt = [{"role": "system", "content": system}, *[{"role": "user", "content": "a"}] * (turn + 1)]
        write(f"cap_{turn}", [model_call(prompt)], conversation_id="c", turn_index=turn)
    assert "Be kind." in ours("show", "c").output


@pytest.mark.parametrize(
    "wanted", [ID, "cap_1a2b", "1A2B3C", f" {ID} ", f"{BASE}/captures/support/{ID}.json"]
)
def test_a_capture_is_found_by_path_id_or_the_beginning_of_its_id(wanted):
    write(ID, [model_call("this one")])
    write("cap_1b", [model_call("another")])
    assert "this one" in ours("show", wanted).output


def test_an_id_is_looked_for_in_the_folder_given():
    write(ID, [model_call("this one")])
    BASE.rename("fetched")
    assert "this one" in ours("show", ID, "--dir", "fetched").output


@pytest.mark.parametrize(
    ("wanted", "message"), [("cap_1", "2 captures begin with cap_1."), ("nothing", "nothing is no capture")]
)
def test_an_ambiguous_or_unknown_id_is_refused(wanted, message):
    write("cap_1a", [model_call()])
    write("cap_1b", [model_call()])
    result = ours("show", wanted)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_damaged_turn_is_named_and_the_others_are_shown():
    folder = write("cap_1", [model_call("sound")]).parent
    write("cap_2", [model_call(input_tokens="many")])
    result = ours("show", folder)
    assert result.exit_code == 1
    assert "sound" in result.stdout
    assert "cap_2.json: 0.model_call.input_tokens" in result.stderr


@pytest.mark.parametrize(
    ("events", "fields"),
    [
        ([model_call("asked", reviewed_by="Ada")], {}),
        ([model_call("asked")], {"conversation_id": 42, "code_version": None}),
        ([model_call("asked", timestamp="0001-01-01T00:00:00", latency_ms=5)], {}),
    ],
)
def test_a_file_that_the_cli_refuses_can_still_be_looked_at(events, fields):
    result = ours("show", write("cap_1", events, **fields))
    assert (ours("check").exit_code, result.exit_code) == (1, 0)
    assert "input asked round 1" in said(result)


def test_a_file_of_the_first_schema_is_shown():
    call = {"type": "model_call", "model_id": "m", "input": {"city": "Bern"}, "output": "Rain"}
    assert 'input {"city": "Bern"} round 1 m assistant Rain' in said(
        ours("show", write("cap_1", [call], schema_version="1.0.0"))
    )


def test_a_file_of_a_newer_minor_schema_is_shown_without_its_new_fields():
    rest = [{**model_call("later", new=1), "sequence_index": 1, "timestamp": NOON}]
    path = write("cap_1", [model_call(new=1)], schema_version="2.9.0", later_events=rest)
    assert "input later round 2" in said(ours("show", path))


def test_long_text_is_clipped_unless_all_is_asked_for():
    path = write("cap_1", [model_call("word " * 2000 + "end")])
    clipped = ours("show", path).output
    assert "10,003 characters in all" in clipped
    assert len(clipped.splitlines()) < 12
    assert ours("show", "--full", path).output.count("word") == 2000


@given(
    st.lists(
        st.sampled_from(
            ["\x1b[2J", "[/b]", ":smile:", "\n", "\r", "\t", "\u202e", "\u200d", "\xa0", "界", "\ud83d"]
        )
        | st.text()
    )
)
def test_recorded_text_stays_text_within_the_width(pieces):
    text = "".join(pieces)
    events = [
        model_call(text, text, model_id=f"m{text}".replace("\ud83d", ""), latency_ms=5),
        *tool(result=text),
    ]
    result = ours("show", "--full", write("cap_1", events))
    assert result.exit_code == 0
    for line in result.output.split("\n")[3:]:
        assert not any(
            unicodedata.category(character).startswith("C") for character in JOINERS_AND_EMOJI.sub("", line)
        )
        assert cell_len(line) <= 80
        assert line[:11].strip() in ("", "input", "round 1", "assistant", "tool")


def test_joiners_and_spaces_stay_and_what_reorders_or_hides_text_is_spelled_out():
    ordinary = "\u0645\u06cc\u200c\u0631\u0648\u0645 👩\u200d💻 5\xa0km 界\u3000界"
    output = ours("show", write("cap_1", [model_call(ordinary, "\u202e\u2066\x85\u2028\U000e0041")])).output
    assert ordinary in output
    assert r"\u202e\u2066\x85\u2028\U000e0041" in output


def test_a_suites_folder_shows_its_conversations_and_its_single_runs():
    write("cap_1", [model_call("alone")])
    write("cap_2", [model_call("a turn")], folder=f"conv_{'a' * 16}", conversation_id="c")
    output = ours("show", BASE / "captures/support").output
    assert ("alone" in output, "a turn" in output) == (True, True)


def test_markup_is_shown_as_it_was_recorded():
    path = write("cap_1", [model_call("[bold]:smile:[/] \x1b[31m")])
    assert "[bold]:smile:[/] \\x1b[31m" in ours("show", path).output


def test_every_generated_or_damaged_file_is_shown_or_named():
    generated.generate(random.Random(0), 300, suites=1)
    for path in BASE.glob("captures/**/*.json"):
        result = ours("show", path)
        assert path.name in result.stderr if result.exit_code else result.stdout


def test_a_request_that_was_not_run_is_shown_though_the_tool_ran_before():
    events = [model_call(requests=[("look", "c1")]), *tool(), model_call(requests=[("look", "c2")])]
    assert said(ours("show", write("cap_1", events))).endswith("round 2 gpt-a assistant Hi requested look()")


def test_an_output_that_takes_only_ascii_gets_stand_ins():
    path = write("cap_1", [model_call("Zürich", latency_ms=5)])
    assert "Z?rich" in run(BIN / "evalshift-otel", "show", path, PYTHONIOENCODING="ascii").stdout


@pytest.mark.parametrize(
    ("calls", "title"),
    [
        ("router:a shop:a summary:x router:b shop:b summary:y", "2 turns · 6 captures"),
        ("router:a chat:a summary:x router:b chat:b", "2 turns · 5 captures"),
        ("triage:a shop:a triage:b billing:b", "2 turns · 4 captures"),
        ("shop:a billing:b shop:yes shop:yes", "4 turns"),
    ],
)
def test_only_the_users_turns_are_counted(calls, title):
    for number, call in enumerate(calls.split()):
        agent, question = call.split(":")
        tools = NO_TOOLS if agent in ("router", "summary", "chat") else TOOLS
        event = model_call(question, tools=tools, metadata={"evalshift": {"agent": agent}})
        write(f"cap_{number}", [event], conversation_id="c")
    assert ours("show", "c").output.startswith(f"support · conversation c · {title}\n")


@pytest.mark.parametrize("layout", ["conversation", "flat"])
def test_a_conversation_is_found_by_an_id_that_was_masked(layout, captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_CAPTURE_LAYOUT", layout)
    recording.run("this one", conversation_id="ada@x.org")
    output = ours("show", "ada@x.org").output
    assert ("this one" in output, "ada@x.org" in output) == (True, False)
    assert f"conversation {captures.one()['conversation_id']}" in output
    assert captures.one()["conversation_id"].startswith("conv_")
