"""A long loop's file stores each message once, and every reader gets whole prompts."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalshift_otel as otel
from evalshift_otel import capture, record_model_call
from evalshift_otel._internal.jsonio import encode
from evalshift_otel.format.envelope import REPEATED_BYTES, REPEATS
from tests.support.captures import events

STORED = Path(__file__).with_name("stored") / "long_loop.json"


def record_loop(rounds, page_size):
    """Returns each call's prompt."""

    @capture.tool
    def read(page: int):
        return f"page {page}: " + "word " * (page_size // 5)

    messages, prompts = [{"role": "user", "content": "Read the book."}], []
    with capture.agent_session(suite="s", tools=[read]):
        for page in range(rounds):
            call = {"id": f"call_{page}", "name": "read", "arguments": {"page": page}}
            prompts.append(list(messages))
            record_model_call(model_id="m", input=messages, output="", requested_tool_calls=[call])
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "content": read(page), "tool_call_id": call["id"]})
        record_model_call(model_id="m", input=messages, output="The end.", requested_tool_calls=[])
    return [*prompts, messages]


def prompts_of(capture):
    return [call["input"] for call in events(capture, "model_call")]


def test_a_long_loops_file_grows_linearly_and_reads_back_whole(captures):
    prompts = record_loop(40, 3000)
    [path] = captures.paths()
    raw = path.read_bytes()
    assert len(raw) < REPEATED_BYTES + 3 * len(encode(prompts[-1])) < len(encode(prompts)) / 3

    loaded = otel.load_capture(raw)
    assert prompts_of(loaded) == prompts
    assert REPEATS not in json.dumps(loaded)
    assert prompts_of(loaded)[-1][30] is prompts_of(loaded)[-2][30]
    assert otel.load_envelope(raw).to_json() == raw


def test_a_sink_gets_whole_prompts_and_writing_leaves_them_so():
    otel.configure(sink=(sink := otel.MemorySink()))
    prompts = record_loop(8, 20_000)
    [envelope] = sink.captures
    assert REPEATS.encode() in envelope.to_json()
    assert prompts_of(asdict(envelope)) == prompts


def test_a_file_with_less_repetition_has_every_prompt_whole(captures):
    prompts = record_loop(5, 20_000)
    assert prompts_of(captures.one()) == prompts


message = st.sampled_from([{"n": 1}, {"n": True}, {"n": 1.0}, "text", None])


@given(st.lists(st.lists(message, max_size=4) | message, min_size=5, max_size=5))
def test_any_prompts_read_back_exactly(monkeypatch, prompts):
    monkeypatch.setattr("evalshift_otel.format.envelope.REPEATED_BYTES", 0)
    envelope = otel.load_envelope(STORED.read_bytes())
    calls = [event for event in envelope.trace.events if event.type == "model_call"]
    for call, prompt in zip(calls, prompts, strict=True):
        call.input = prompt
    assert encode(prompts_of(otel.load_capture(envelope.to_json()))) == encode(prompts)


def test_a_stored_long_loop_opens_whole():
    last = prompts_of(otel.load_capture(STORED.read_bytes()))[-1]
    said = [message["content"] for message in last if message["content"]]
    assert said == ["Read the book.", *(f"page {page}: word " for page in range(4))]


@pytest.mark.parametrize(
    "damage",
    [
        {"messages": 99},
        {"messages": -1},
        {"messages": "7"},
        {"messages": True},
        {"sequence_index": 1},
        {"sequence_index": 12},
        {"sequence_index": [9]},
    ],
)
@pytest.mark.parametrize("load", [otel.load_capture, otel.load_envelope])
def test_a_damaged_marker_is_a_migration_error(load, damage):
    stored = json.loads(STORED.read_bytes())
    events(stored)[-1]["metadata"]["evalshift"][REPEATS].update(damage)
    with pytest.raises(otel.MigrationError, match=REPEATS):
        load(json.dumps(stored))
