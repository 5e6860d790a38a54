"""The `evalshift_captures` fixture, in pytest sessions of a user's own."""

import os
import re
import sys
from pathlib import Path

from tests.support.processes import ROOT, run, script

AGENT = """
    import os
    import pytest
    from evalshift_otel import MemorySink, capture, configure, record_model_call
    from evalshift_otel.settings import configuration

    @capture.agent(suite="support", tools=[])
    def answer(question):
        record_model_call(model_id="m", input=question, output="Hi")

    def inputs(captures):
        return [one.trace.events[0].input for one in captures]
"""


def passes(source, count, **variables):
    Path("pytest.ini").write_text("[pytest]\n")
    arguments = ["-q", "-p", "evalshift_otel.testing", script(source, "test_user.py")]
    result = run(sys.executable, "-m", "pytest", *arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **variables)
    assert f"{count} passed" in result.stdout


def test_a_test_gets_its_own_captures_whatever_the_user_has_set_and_the_next_test_does_not_notice():
    source = """
    theirs = MemorySink()
    configure(sink=theirs, redact=False)
    os.environ["EVALSHIFT_CAPTURE"] = "0"
    SETTINGS = configuration.settings()

    def variables():
        return {name: value for name, value in os.environ.items() if name.startswith(("EVAL", "OTEL"))}

    VARIABLES = variables()

    @pytest.mark.parametrize("again", range(2))
    def test_with(evalshift_captures, again):
        answer("ann@example.com")
        assert isinstance(evalshift_captures, MemorySink)
        assert inputs(evalshift_captures.captures) == ["avopul@gononufi.example"]

    def test_with_settings_of_its_own(monkeypatch, evalshift_captures):
        monkeypatch.setenv("EVALSHIFT_SAMPLE_RATE", "1")
        monkeypatch.setenv("EVALSHIFT_DEDUP", "off")
        configure(redact=str.upper, sink=theirs)
        answer("a"), answer("a")
        assert inputs(evalshift_captures.flush()) == ["A", "A"]
        assert evalshift_captures.captures == ()

    def test_without():
        answer("b")
        assert theirs.captures == ()
        assert configuration.settings() == SETTINGS
        configure(dedup=True)  # Works the settings out again.
        assert configuration.settings() == SETTINGS
        assert variables() == VARIABLES
    """
    passes(AGENT + source, 4, EVALSHIFT_SAMPLE_RATE="1e-9", OTEL_SDK_DISABLED="true")
    assert not os.path.exists(".evalshift")


def test_a_flush_ends_the_waiting_loops_of_this_test_and_no_others(llm, captures):
    source = """
    import openai
    from evalshift_otel import EvalShiftInstrumentor
    from tests.support import agents

    EvalShiftInstrumentor().instrument()
    create = openai.OpenAI().chat.completions.create

    def begin(question):
        dialogue = agents.chat_dialogue([question])
        second_request = dialogue.send(create(**next(dialogue)))
        return lambda: create(**second_request)

    def rounds(captures):
        return [sum(event.type == "model_call" for event in one.trace.events) for one in captures]

    finish_outside = begin("outside")
    answer("stored")

    def test_a_loop_that_waits(evalshift_captures):
        begin("inside")
        assert evalshift_captures.captures == ()
        [waiting] = evalshift_captures.flush()
        assert waiting.trace.events[0].requested_tool_calls[0]["name"] == "lookup_order"

    def test_looking_does_not_end_a_loop(evalshift_captures):
        finish = begin("inside")
        assert evalshift_captures.captures == ()
        finish()
        assert rounds(evalshift_captures.captures) == [2]
        begin("never finished")

    def test_without():
        finish_outside()
        answer("stored")
    """
    passes(AGENT + source, 3, OPENAI_BASE_URL=f"{llm}/v1", OPENAI_API_KEY="test")
    stored, outside = (capture["trace"]["events"] for capture in captures.all())
    assert stored[0]["input"] == "stored"
    assert outside[0]["input"][-1]["content"] == "outside"
    assert [event["type"] for event in outside].count("model_call") == 2


def test_the_plugin_loads_nothing_until_it_is_asked():
    source = """
    import sys

    def test_nothing_is_loaded():
        loaded = {name for name in sys.modules if name.startswith(("evalshift", "opentelemetry", "orjson"))}
        assert loaded == {"evalshift_otel", "evalshift_otel.testing"}
    """
    passes(source, 1)


def test_pytest_finds_the_plugin_by_itself(request):
    assert request.getfixturevalue("evalshift_captures").captures == ()


def test_the_tests_in_the_manual_pass(llm):
    page = (ROOT / "docs/testing.md").read_text(encoding="utf-8")
    source = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    passes(source, 2, OPENAI_BASE_URL=f"{llm}/v1", OPENAI_API_KEY="test", EVALSHIFT_CAPTURE=None)
