import random
import time

import pytest

from evalshift_otel import (
    FileSink,
    MemorySink,
    capture,
    configure,
    flush_captures,
    record_model_call,
    reset_config,
    stats,
)
from tests.support.captures import events
from tests.support.recording import ask, run, warnings


def test_a_repeat_is_left_out_until_the_registry_is_cleared(captures):
    run()
    run()
    run(suite="other")
    assert len(captures.all()) == 2
    assert stats()["skipped"] == {"duplicate": 1}
    reset_config()
    run()
    configure(dedup=False)
    run()
    assert len(captures.all()) == 4


def test_a_failure_and_then_a_success_are_both_written(captures):
    with pytest.raises(OSError), capture.agent_session(suite="s", agent_input="hi"):
        ask("hi")
        raise OSError
    run("hi")
    assert len(captures.all()) == 2


def test_a_run_that_can_be_no_case_does_not_keep_out_one_that_can(captures):
    for tools in (["not a definition"], []):
        with capture.agent_session(suite="s"):
            ask("hi", tools=tools)
    assert len(captures.all()) == 2


def test_runs_without_input_differ_by_their_first_prompt(captures):
    questions = iter(range(100))
    agent = capture.agent(suite="decorated")(lambda: ask(str(next(questions))))
    for n in range(5):
        agent()
        with capture.agent_session(suite="session"):
            ask(str(n))
        with capture.agent_session(suite="tools_only"):
            capture.tool(name="t")(abs)(n)
    assert [len(captures.all(suite)) for suite in ("decorated", "session", "tools_only")] == [5, 5, 5]
    assert len({written["input_hash"] for written in captures.all("session")}) == 5


def test_yes_twice_in_a_conversation_is_two_turns_unless_the_index_repeats(captures):
    for _ in range(2):
        run("yes", conversation_id="c1")
        run("yes", suite="indexed", conversation_id="c1", turn_index=3)
    assert (len(captures.all("s")), len(captures.all("indexed"))) == (2, 1)


def test_runs_are_compared_before_masking(captures):
    for name in ("ada", "bob"):
        with capture.agent_session(suite="s", agent_input="same"):
            ask(f"{name}@example.com")
    assert len(captures.all()) == 2


def test_a_run_whose_write_failed_is_written_the_next_time(captures, caplog):
    captures.base.write_text("a file where the folder should be")
    run()
    run()
    assert stats()["lost"] == {"sink_failed": 2}
    assert len(warnings(caplog)) == 1
    assert not flush_captures()
    captures.base.unlink()
    run()
    assert len(captures.all()) == 1
    assert flush_captures()


def test_a_sink_that_raised_is_tried_again_and_not_quoted(caplog):
    class Flaky(MemorySink):
        failures = 1

        def write(self, envelope):
            self.failures -= 1
            if self.failures == 0:
                raise RuntimeError("MARKER")
            super().write(envelope)

    configure(sink=(sink := Flaky()))
    run()
    run()
    assert len(sink.captures) == 1
    assert "MARKER" not in caplog.text


def test_the_same_prompt_to_another_model_is_no_duplicate(captures):
    for model in ("candidate", "source", "source"):
        with capture.agent_session(suite="s", tools=[]):
            record_model_call(model_id=model, input="hi", output="ok")
    assert len(captures.all()) == 2


@pytest.mark.parametrize(("ttl", "days"), [(None, 14), (86_400, 1)])
def test_a_run_is_stored_again_once_its_equal_is_too_old_to_be_a_case(monkeypatch, ttl, days):
    configure(sink=(sink := MemorySink()), capture_ttl=ttl)
    start = time.time_ns()
    for share, stored in ((0, 1), (0.9, 1), (1.1, 2), (1.2, 2)):
        monkeypatch.setattr(time, "time_ns", lambda now=start + int(share * days * 86_400e9): now)
        run()
        assert len(sink.captures) == stored


class Forwarding:
    def write(self, envelope):
        return FileSink().write(envelope)


@pytest.mark.parametrize("sink", [None, Forwarding()])
def test_a_run_that_the_cap_dropped_is_stored_when_it_comes_again(captures, sink):
    configure(max_captures=2, sink=sink)
    for question in "abcac":
        run(question)
    asked = [events(written)[0]["input"][0]["content"] for written in captures.all()]
    assert (asked, stats()["skipped"]) == (["c", "a"], {"duplicate": 1})


def test_a_run_whose_capture_another_process_deleted_is_stored_again(captures):
    run()
    captures.paths()[0].unlink()
    run()
    assert (len(captures.all()), stats()["skipped"]) == (1, {})


def test_the_same_prompt_with_other_tools_is_no_duplicate(captures):
    for names in ([], ["lookup"], ["refund"], ["lookup"]):
        with capture.agent_session(suite="s"):
            ask("hi", tools=[{"name": name, "input_schema": {"type": "object"}} for name in names])
    assert (len(captures.all()), stats()["skipped"]) == (3, {"duplicate": 1})


def test_whatever_is_deleted_in_between_a_run_has_exactly_one_capture_when_it_returns(captures):
    chance = random.Random(22)
    configure(max_captures=4)
    for _ in range(120):
        if captures.paths() and chance.random() < 0.2:
            chance.choice(captures.paths()).unlink()
        run(question := chance.choice("abcdefg"))
        assert [events(written)[0]["input"][0]["content"] for written in captures.all()].count(question) == 1
