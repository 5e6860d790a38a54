"""The real CLI reads a long loop, whose later prompts are stored as what they add."""

import tracemalloc

from evalshift_otel import capture, record_model_call
from evalshift_otel._internal import limits
from evalshift_otel.format.envelope import REPEATS
from tests.core.test_long_loops import record_loop
from tests.core.test_memory import memory  # noqa: F401
from tests.support import oracle
from tests.support.captures import rounds


def test_the_cli_replays_every_round_of_a_long_loop(captures):
    record_loop(8, 20_000)
    assert REPEATS.encode() in captures.every_byte()
    [case] = oracle.assert_replays(captures)
    assert len(case["tool_result_fixtures"]) == 8


@capture.tool
def read(page: int):
    return f"page {page} " + "word " * 530


def test_a_turn_of_150_rounds_is_a_case_and_takes_linear_room(captures, memory):  # noqa: F811
    messages = [{"role": "user", "content": "Read it all."}]
    with capture.agent_session(suite="s", tools=[read]):
        before = memory()
        for page in range(150):
            call = {"id": f"call_{page}", "name": "read", "arguments": {"page": page}}
            record_model_call(model_id="m", input=messages, output="", requested_tool_calls=[call])
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": read(page)})
        record_model_call(model_id="m", input=messages, output="Done.", requested_tool_calls=[])
        held = memory() - before
    tracemalloc.stop()
    [case] = captures.cases()
    assert (len(rounds(case)), case["expected"]) == (150, {"final_output": "Done."})
    assert captures.paths()[0].stat().st_size < 1.5 * limits.MIB
    assert held < 3 * limits.MIB
