"""A loop stays one run although its agent forgets, renames or retries, and is seldom handed on."""

import math

import pytest

from evalshift_otel import stats
from evalshift_otel._internal import limits
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Draw
from evalshift_otel.model.records import Agent, Failure, HeldHistory, Source
from evalshift_otel.model.toolsets import NO_TOOLS
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.assembler import Assembler
from tests.dialects import replay
from tests.support.calls import asks, hooked, user
from tests.support.captures import events, gap

RANDOM, COUNTED = "call_{who}Xk29fLq{n}aZr7", "call_0"
OUTPUT = "gen_ai.output.messages"


def calls_of(who, ids=RANDOM, renamed=None, system="Be brief.", cleared=None, rounds=10, **fields):
    """One user's loop. All ask the same, but each has results of their own."""
    messages = [user("Fix the bug")]
    for n in range(rounds + 1):
        if cleared and n >= 7:
            old = [m for m in messages if m["role"] == "tool"][:-2]
            messages = [{**m, "content": cleared} if any(m is o for o in old) else m for m in messages]
        prompt = [{"role": "system", "content": system.format(who=who, n=n)}, *messages]
        request = (ids.format(who=who, n=n), "get_weather", {"city": str(n)})
        yield (
            hooked(prompt, f"Done, {who}", **fields)
            if n == rounds
            else hooked(prompt, "", [request], **fields)
        )
        echoed = (renamed or ids).format(who=who, n=n)
        result = {"role": "tool", "tool_call_id": echoed, "content": f"{who} {n}"}
        messages = [*messages, asks((echoed, *request[1:])), result]


def statements(trees, assembler=None):
    assembler = assembler or Assembler()
    runs = [run for tree in trees for run in assembler.accept(tree, Settings(), 0)]
    return runs + assembler.accept([], Settings(), math.inf)


def results_by_run(trees):
    runs = [run for run in statements(trees) if not (run.provisional or run.lost or run.flaws)]
    return sorted([tool.result for round_ in run.rounds for tool in round_.tools] for run in runs)


def whole(*users, rounds=10):
    return [[f"{who} {n}" for n in range(rounds)] for who in users]


def in_turn(*loops):
    return [call for calls in zip(*loops, strict=True) for call in calls]


@pytest.mark.parametrize("ids", [RANDOM, COUNTED])
@pytest.mark.parametrize(
    "options",
    [
        {"cleared": "[cleared]"},
        {"cleared": "[Old tool result content cleared]"},
        {"system": "x-anthropic-billing-header: cc_version=2.1; cch=1a2b{n};\nBe brief."},
    ],
)
def test_loops_that_forget_or_have_a_nonce_are_whole_and_stay_apart(options, ids):
    calls = in_turn(*(calls_of(who, ids, **options) for who in ("Ada", "Bob")))
    assert results_by_run([call] for call in calls) == whole("Ada", "Bob")


def test_a_result_that_merely_says_cleared_is_not_taken_for_a_forgotten_one():
    ada, bob = list(calls_of("Ada", COUNTED, rounds=2)), list(calls_of("Bob", COUNTED, rounds=2))
    bob[2].input[3]["content"] = "Bob's payment cleared"
    assert results_by_run([[ada[0]], [ada[1]], [bob[2]]]) == [["Ada 0"]]


@pytest.mark.parametrize("options", [{"cleared": "[cleared]"}, {"system": "It is 9:0{n}."}])
def test_a_failed_round_that_is_sent_again_with_such_a_change_continues_the_run(options):
    calls, failed = list(calls_of("Ada", **options)), list(calls_of("Ada", system="It is 8:00."))[7]
    failed.requested, failed.failure, failed.start = None, Failure("Error", "Too long"), calls[6].end
    assert results_by_run([call] for call in (*calls[:7], failed, *calls[7:])) == whole("Ada")


def under_agent(calls, span_id=-5):
    for call in calls:
        call.parent_id, call.trace_id = span_id, span_id
    return [Agent(name="shop", span_id=span_id, trace_id=span_id, source=Source.THIRD_PARTY), *calls]


@pytest.mark.parametrize("renamed", ["get_weather_0", "fn_{who}7Hq2Lm9{n}"])
def test_within_an_agent_span_renamed_ids_split_no_run(renamed):
    calls = list(calls_of("Ada", "adk-5f0c1e9a-{n}", renamed, rounds=3))
    assert results_by_run([under_agent(calls)]) == whole("Ada", rounds=3)


@pytest.mark.parametrize("system", ["Be brief.", "You serve {who}."])
def test_two_users_with_renamed_ids_in_one_agent_span_stay_apart(system):
    calls = in_turn(*(calls_of(who, RANDOM, "get_weather_0", system, rounds=3) for who in ("Ada", "Bob")))
    assert results_by_run([under_agent(calls)]) == whole("Ada", "Bob", rounds=3)


def test_renamed_ids_join_nothing_across_agent_spans_or_without_one():
    ada, bob = (list(calls_of(who, RANDOM, "get_weather_0", rounds=1)) for who in ("Ada", "Bob"))
    assert results_by_run([[ada[0]], [bob[1]]]) == [[]]
    assert results_by_run([under_agent(ada[:1]), under_agent(bob[1:], -6)]) == [[]]


def test_google_adks_own_ids_in_the_reply_split_no_run(captures):
    spans = replay.load("google-adk")
    asking = next(span for span in spans if "lookup_order_0" in span.attributes.get(OUTPUT, ""))
    tools = [span.attributes["gen_ai.tool.call.id"] for span in spans if span.name.startswith("execute_tool")]
    for numbered, own in zip(("lookup_order_0", "get_weather_1"), tools, strict=False):
        asking.attributes[OUTPUT] = asking.attributes[OUTPUT].replace(numbered, own)
    replay.write(spans, captures)
    told = sorted((len(events(each, "tool_result")), gap(each)) for each in captures.all())
    assert (told, replay.refusals()) == ([(0, None), (2, None)], {})


def handed_on(calls, assembler=None):
    runs = statements(([call] for call in calls), assembler)
    return [(len(run.rounds), run.unfinished, run.incomplete_reason) for run in runs]


def test_a_loop_is_handed_on_at_its_first_round_and_at_its_end():
    assert handed_on(calls_of("Ada", rounds=50)) == [(1, True, None), (51, False, None)]


def test_a_long_loop_that_forces_a_tool_in_each_round_is_not_copied_in_each():
    calls = list(calls_of("Ada", rounds=50, forced=True))[:-1]
    calls[-1].requested = [calls[-1].requested[0]._replace(name="lookup_order")]
    assert [count for count, _, _ in handed_on(calls)] == [*range(1, 9), 50, 50]


def test_a_long_loop_that_may_have_ended_on_a_forced_tool_makes_room_without_loss(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_RUNS", 1)
    calls = [*list(calls_of("Ada", rounds=12, forced=True))[:-1], *calls_of("Bob", rounds=1)]
    assert results_by_run([call] for call in calls) == [*whole("Ada", rounds=11), ["Bob 0"]]


def test_a_forced_call_that_ends_a_long_free_loop_is_handed_on_at_once():
    calls = list(calls_of("Ada", rounds=12))[:-1]
    calls[-1].forced = True
    assert handed_on(calls) == [(1, True, None), (12, False, None), (12, False, None)]


def test_each_round_is_searched_once_and_each_revealed_value_gives_one_more_copy():
    searched = []

    def revealed(new, held):
        searched.extend(part["content"] for part in new if type(part) is dict and part.get("role") == "tool")
        return {"bug"} if len(searched) > 3 and "Fix the bug" in repr(held) else set()

    copies = handed_on(calls_of("Ada"), Assembler(revealed))
    assert (copies, searched) == ([(1, True, None), (5, True, None), (11, False, None)], whole("Ada")[0][:9])


@pytest.mark.parametrize("fails", [False, True])
def test_a_copy_whose_round_is_rejected_is_replaced_at_once(fails):
    first, second, _ = calls_of("Ada", rounds=2)
    second.input[-1]["content"] = "Error: Validation failed for input parameters: city"
    if fails:
        second.requested, second.failure = None, Failure("Error", "Overloaded")
    assert handed_on([first, second])[:2] == [(1, True, None), (2 - fails, True, reasons.REPLY_REJECTED)]


@pytest.mark.parametrize("before", ["a request", "a failure", "nothing"])
def test_an_answer_that_was_not_drawn_is_left_out_only_if_it_is_a_whole_run(before):
    first, answer = calls_of("Ada", rounds=1)
    if before != "a request":
        answer.input, first.requested, first.failure = first.input, None, Failure("Error", "Overloaded")
    first.draw, answer.draw = Draw(0.5, 0.1), Draw(0.5, 0.9)
    runs = statements([[answer]] if before == "nothing" else [[first], [answer]])
    answers = [run.last.output for run in runs if run.destination.kept and not run.provisional]
    assert (answers, stats()["skipped"]) == (
        ([], {"sampled_out": 1}) if before == "nothing" else (["Done, Ada"], {})
    )


def test_a_retry_that_was_not_drawn_finds_its_run_although_the_provider_holds_the_history():
    first = hooked([user("Hi")], "Hello", held=HeldHistory(None), response_id="r1")
    failed, retry = (hooked([user("Fix it")], "Done", held=HeldHistory("r1")) for _ in range(2))
    failed.output, failed.requested, failed.failure = "", None, Failure("Error", "Overloaded")
    failed.draw, retry.draw = Draw(0.5, 0.1), Draw(0.5, 0.9)
    runs = statements([[first], [failed], [retry]])
    assert ([run.last.output for run in runs], stats()["skipped"]) == (["Hello", "Done"], {})


def test_a_broken_side_call_by_hand_leaves_the_agents_turn_its_case():
    turn, side = hooked([user("Fix the bug")], "Done", tools=NO_TOOLS), hooked([], tools=NO_TOOLS)
    side.source, side.input, side.flaws = Source.HAND, None, frozenset({reasons.CUT_SHORT})
    assert [run.incomplete_reason for run in statements([under_agent([turn, side])])] == [
        None,
        reasons.CUT_SHORT,
    ]


def test_a_loop_goes_on_after_a_prompt_that_is_sent_again_and_has_its_request_in_the_history():
    request = (COUNTED, "get_weather", {"city": "Oslo"})
    round_ = [asks(request), {"role": "tool", "tool_call_id": COUNTED, "content": "rain"}]
    prompt = [user("Weather?"), *round_, user("And now?")]
    calls = [*(hooked(prompt, "", [request], forced=True) for _ in range(2)), hooked(prompt + round_, "Rain")]
    assert [(len(run.rounds), run.lost) for run in statements([under_agent(calls)])] == [(2, None)]


def test_a_side_call_names_the_capture_of_a_loop_that_began_before_its_agent_span():
    first, answer = calls_of("Ada", rounds=1)
    title = hooked([user("A title?")], "Bugs", tools=NO_TOOLS)
    turn, side = statements([[first], under_agent([answer, title])])[1:]
    assert (len(turn.rounds), side.destination.parent_capture_id) == (2, turn.destination.capture_id)
