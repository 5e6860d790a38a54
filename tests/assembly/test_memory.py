"""A long loop, and a history that the provider holds, keep each message once."""

import tracemalloc

import pytest

from evalshift_otel._internal import limits
from evalshift_otel.model import reasons
from evalshift_otel.model.records import HeldHistory
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.assembler import Assembler
from tests.support.calls import asks, hooked, user

ROUNDS, CONTEXT = 60, 2_400_000


@pytest.mark.parametrize(
    "style", ["resent", "resent with a nonce", "resent and stored", "previous_response_id"]
)
def test_a_long_loop_takes_and_counts_little_more_than_its_last_prompt(style, monkeypatch):
    for limit in ("MEMORY_PER_RUN", "WAITING_BYTES", "HISTORY_BYTES"):
        monkeypatch.setattr(limits, limit, 1.5 * CONTEXT)
    assembler, messages, previous = Assembler(), [user("Hello"), user("Begin")], None
    other = hooked([user("Hello")], "Hi", response_id="other", held=HeldHistory(None))
    assembler.accept([other], Settings(), 0)

    tracemalloc.start()
    for number in range(ROUNDS):
        request = (f"call_{number}", "get_weather", {"city": str(number)})
        held = None if style in ("resent", "resent with a nonce") else HeldHistory(previous)
        if style == "resent with a nonce":
            messages[:1] = [{"role": "system", "content": f"x-anthropic-billing-header: cch={number:05x};"}]
        call = hooked(messages, requests=[request], response_id=f"r{number}", held=held)
        assert [run.unfinished for run in assembler.accept([call], Settings(), 0)] == [True][number:]
        result = {
            "role": "tool",
            "tool_call_id": request[0],
            "content": f"{number:04}" * (CONTEXT // ROUNDS // 4),
        }
        if style == "previous_response_id":
            messages, previous = [result], call.response_id
        else:
            messages += [asks(request), result]
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert used < 2.5 * CONTEXT  # The test holds the messages too.
    [run] = assembler.accept([hooked(messages, "Done", held=held and HeldHistory(previous))], Settings(), 0)
    assert (len(run.rounds), run.lost, run.flaws) == (ROUNDS + 1, None, frozenset())
    [run] = assembler.accept([hooked([user("More")], "No", held=HeldHistory("other"))], Settings(), 0)
    assert reasons.HISTORY_LOST not in run.flaws
