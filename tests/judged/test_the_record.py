"""The capture is the record of a run, and its case is a part of it."""

import json

import openai
import pytest

import evalshift_otel as otel
from evalshift_otel import capture, record_model_call, stats
from evalshift_otel._internal import lifecycle, limits
from fake_llm import ANSWER, CALLS
from tests.cli.tools import ours, said
from tests.support import agents, oracle
from tests.support.calls import user
from tests.support.captures import events, gap, kinds, rounds, shortened
from tests.support.loops import Loop, says

ORDER, WEATHER = CALLS
lookup_order = capture.tool(agents.FUNCTIONS[ORDER.name])
ASKED = [{"name": ORDER.name, "arguments": ORDER.args}]
PROMPT = [user("Where is A-17?")]


@pytest.fixture
def client(llm, instrumented):
    return openai.OpenAI(base_url=f"{llm}/v1", api_key="test")


def session(**options):
    return capture.agent_session(**{"suite": "s", "tools": agents.CHAT_TOOLS, **options})


def later_kinds(written):
    return [event["type"] for event in written["later_events"]]


@pytest.mark.parametrize("requested", [None, ASKED])
@pytest.mark.parametrize("words", ["On it.", ""])
def test_a_run_recorded_by_hand_that_ends_on_a_tool_is_written_event_for_event(words, requested, captures):
    with session():
        record_model_call(model_id="m", input=PROMPT, output=words, requested_tool_calls=requested)
        result = lookup_order(**ORDER.args)
    written = captures.one()
    assert (kinds(written), "later_events" in written) == (["model_call", "tool_call", "tool_result"], False)
    assert (events(written)[-1]["result"], shortened(written)) == (result, None)


def test_a_request_recorded_by_hand_gains_no_event_though_no_tool_answered_it(captures):
    with session():
        record_model_call(model_id="m", input=PROMPT, output="On it.", requested_tool_calls=ASKED)
    assert (kinds(captures.one()), shortened(captures.one())) == (["model_call"], "unanswered_request")


def changing_tools(client, llm, result="shipped"):
    llm.script.extend([says("", ORDER), says("", WEATHER), says("Write to ada@acme.com.")])
    loop = Loop(client, execute=lambda **call: result).step()
    loop.step(tools=agents.CHAT_TOOLS[1:]).step(tools=agents.CHAT_TOOLS[1:])
    lifecycle.finish()


def test_a_loop_whose_tools_change_keeps_its_rest_beside_its_case(client, llm, captures):
    changing_tools(client, llm)
    written, [path] = captures.one(), captures.paths()
    assert kinds(written) == ["model_call", "tool_call", "final_output"]
    assert later_kinds(written) == ["tool_result", "model_call", "tool_call", "tool_result", "model_call"]
    assert [event["sequence_index"] for event in events(written) + written["later_events"]] == list(range(8))
    assert b"ada@acme.com" not in captures.every_byte()
    assert len(list(captures.base.glob("toolsets/*.json"))) == 2

    [case] = oracle.assert_replays(captures, llm.exchanges)
    assert (rounds(case), case["tool_result_fixtures"]) == ([[ORDER[1:]]], None)
    envelope = otel.load_envelope(path.read_bytes())
    assert (len(envelope.trace.events), envelope.later_events[-1].output[:8]) == (3, "Write to")
    assert envelope.to_json() == path.read_bytes()
    case_rows, rest_rows = said(ours("show", path)).split("case ends at round 1 (tools_changed)")
    assert ("shipped" in case_rows, "round 2" in case_rows) == (True, False)
    assert all(text in rest_rows for text in ("round 2", "get_weather(", "round 3", "Write to"))


def test_a_sink_gets_the_case_and_the_rest_apart_and_both_redacted(client, llm):
    def redact(value):
        return json.loads(json.dumps(value).replace("Bluebird", "[PROJECT]"))

    otel.configure(sink=(sink := otel.MemorySink()), redact=redact)
    changing_tools(client, llm, "Bluebird has shipped")
    [envelope] = sink.captures
    assert (len(envelope.trace.events), len(envelope.later_events)) == (3, 5)
    assert (b"Bluebird" in envelope.to_json(), "[PROJECT]" in envelope.later_events[0].result) == (
        False,
        True,
    )


def test_a_rest_that_is_too_large_is_cut_and_the_case_is_kept(client, llm, captures):
    changing_tools(client, llm, "word " * 1000)
    envelope = otel.load_envelope(captures.paths()[0].read_bytes())
    whole, lengths = len(envelope.to_json()), set()
    for limit in range(3000, whole, 250):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(limits, "BYTES_PER_RUN", limit)
            data = otel.FileSink(f"at-{limit}").write(envelope).read_bytes()
        *kept, last = (cut := otel.load_envelope(data)).later_events or [None]
        assert (len(data) <= limit, cut.trace, kept) == (
            True,
            envelope.trace,
            envelope.later_events[: len(kept)],
        )
        assert last is None or "too large" in last.message
        lengths.add(len(kept))
    assert lengths >= {0, 1, 4}


def test_the_calls_of_a_second_prompt_are_beside_the_case(captures):
    with session(tools=[]):
        record_model_call(model_id="m", input="Classify: where is A-17?", output="order_status")
        record_model_call(model_id="m", input="Answer: where is A-17?", output=ANSWER)
    written = captures.one()
    assert (kinds(written), later_kinds(written)) == (["model_call", "final_output"], ["model_call"])
    assert "Answer: where is A-17? round 2" in said(ours("show", captures.paths()[0]))


def test_a_tool_that_the_cli_must_not_expect_is_beside_the_case(captures):
    with session():
        lookup_order(**ORDER.args)
        capture.tool(name="audit")(lambda: "logged")()
        record_model_call(model_id="m", input=PROMPT, output=ANSWER)
    call, result = captures.one()["later_events"]
    assert (call["name"], result["result"], result["call_id"]) == ("audit", "logged", call["call_id"])


def test_an_image_recorded_by_hand_gives_no_case_by_every_account(captures):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with session():
        record_model_call(model_id="m", input=[user([image])], output="A cat.")
    assert (gap(captures.one()), stats()["incomplete"], captures.cases()) == ("non_text", {"non_text": 1}, [])
    assert "non_text" in said(ours("check"))


def test_a_file_that_names_a_reason_which_is_no_longer_given_still_shows(client, llm, captures):
    changing_tools(client, llm)
    [path] = captures.paths()
    path.write_text(path.read_text().replace("tools_changed", "words_dropped"))
    assert "case ends at round 1 (words_dropped)" in said(ours("show", path))
