import pytest

from evalshift_otel import FileSink, capture, configure, reset_config, stats
from evalshift_otel.model.conversations import Conversation
from evalshift_otel_exporters.sinks import file
from tests.support.recording import ask, run, warnings

GOLDEN = [
    ("c1", "conv_d0f631ca1ddba8db", 0.598775),
    ("planner:session-1", "conv_e1961a13f5bd6642", 0.495590),
    ("conv-42", "conv_49933ea253b58d70", 0.327283),
    ("Zürich", "conv_4251685e06cab635", 0.218859),
]


@pytest.mark.parametrize(("name", "folder", "draw"), GOLDEN)
def test_a_conversation_has_its_golden_folder_and_draw(name, folder, draw, captures):
    assert Conversation.named(name).draw == pytest.approx(draw, abs=1e-6)
    for rate in (draw - 1e-5, draw + 1e-5):
        configure(sample_rate=rate)
        with capture.conversation(name):
            run()
            run()
    assert [path.parent.name for path in captures.paths("s")] == [folder] * 2
    assert stats()["skipped"] == {"sampled_out": 2}


def test_a_turns_input_hash_is_golden(captures):
    run("yes", conversation_id="c1", turn_index=2)
    assert captures.one()["input_hash"] == "f62483db1efd4ae7ca3c46b04c5bf8feeda226c277f7a640f96a8a17329334f7"


def test_an_id_on_the_decorator_is_flat_and_warned_of_once(captures, caplog):
    agent = capture.agent(suite="s", conversation_id="fixed")(ask)
    agent("one")
    agent("two")
    assert [path.parent.name for path in captures.paths()] == ["s", "s"]
    assert {written["conversation_id"] for written in captures.all()} == {"fixed"}
    [warning] = warnings(caplog)
    assert "capture.conversation" in warning


def test_a_conversation_named_inside_the_run_is_the_runs(captures):
    with capture.agent_session(suite="s"), capture.conversation("c1"):
        ask("hi")
    assert captures.paths()[0].parent.name == "conv_d0f631ca1ddba8db"


def test_an_id_that_masking_would_change_gives_way_to_its_folder(captures):
    run(conversation_id="ada@example.com")
    guessable = Conversation.named("ada@example.com").folder
    assert captures.one()["conversation_id"] == captures.paths()[0].parent.name != guessable
    assert b"example.com" not in captures.every_byte()


def test_flat_runs_are_drawn_once_for_the_outermost(captures):
    configure(sample_rate=0.5)
    for n in range(80):
        with capture.agent_session(suite="outer", agent_input=n):
            run(str(n), suite="inner")
    outer, inner = captures.all("outer"), captures.all("inner")
    assert 10 < len(outer) < 70
    assert {written["parent_capture_id"] for written in inner} == {written["capture_id"] for written in outer}


def test_a_turn_is_kept_by_its_own_conversation_inside_a_run_that_is_not(captures):
    configure(sample_rate=0.4)
    with capture.agent_session(suite="outer", conversation_id="c1"):
        run(suite="inner", conversation_id="conv-42")
        ask("hi")
    assert len(captures.one("inner")["trace"]["events"]) == len(captures.all()) == 1


@pytest.mark.parametrize(
    ("on_sink", "variable", "cli", "flat", "warned"),
    [
        (None, None, None, False, False),
        (None, None, "1.6.0rc1", False, False),
        (None, None, "garbage", False, False),
        (None, None, "1.5.9", True, True),
        (None, "Conversation", "1.5.9", False, False),
        (None, " FLAT ", None, True, False),
        ("conversation", "flat", None, False, False),
    ],
)
def test_the_layout_is_the_first_that_is_given(
    on_sink, variable, cli, flat, warned, captures, request, monkeypatch, caplog, tmp_path
):
    if cli:
        (tmp_path / f"evalshift-{cli}.dist-info").mkdir()
        monkeypatch.syspath_prepend(tmp_path)
    if variable:
        monkeypatch.setenv("EVALSHIFT_CAPTURE_LAYOUT", variable)
    file.cli_version.cache_clear()
    request.addfinalizer(file.cli_version.cache_clear)
    reset_config()
    configure(sink=FileSink(layout=on_sink))
    run(conversation_id="c1")
    run(conversation_id="c1")
    assert cli is None or file.cli_version() == cli
    assert {path.parent.name == "s" for path in captures.paths()} == {flat}
    assert len(warnings(caplog)) == warned
