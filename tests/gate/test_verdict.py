"""The rules of the verdict, on made-up outcomes and seeded simulations."""

import pytest

from benchmarks import verdicts
from evalshift_otel.cli.gate.verdict import CANNOT_TELL, FAIL, PASS, ScoredCase, could_miss, decide, tallied

KEPT, LOST, WON, UNFAIR = (True, True), (True, False), (False, True), (False, False)
ERROR, CONTROL_ERROR = (True, None), (None, True)


def cases(count, outcome=KEPT, path="common", turns=1, **more_parts):
    parts = [("answer", *outcome), *((name, *other) for name, other in more_parts.items())]
    return [ScoredCase(f"{path}{outcome}{more_parts}{n // turns}", (path,), parts) for n in range(count)]


@pytest.mark.parametrize(
    ("suite", "expected", "words"),
    [
        (cases(20), PASS, "lost none of 20"),
        (cases(19), CANNOT_TELL, "Only 19 cases"),
        ([], CANNOT_TELL, "Only 0 cases"),
        (cases(19) + cases(5, UNFAIR), CANNOT_TELL, "Only 19 cases"),
        (cases(25) + cases(26, UNFAIR), CANNOT_TELL, "Only 25 of 51 parts"),
        (cases(25) + cases(5, UNFAIR), PASS, "lost none"),
        (cases(199) + cases(1, LOST), CANNOT_TELL, "too little for a clear fail"),
        (cases(194) + cases(6, LOST), FAIL, "lost 6 of 200"),
        (cases(180) + cases(12, LOST) + cases(8, WON), PASS, "within noise"),
        (cases(160) + cases(30, LOST) + cases(10, WON), FAIL, "lost 30"),
        (cases(16) + cases(4, LOST, "rare"), FAIL, "path 'rare'"),
        (cases(27) + cases(3, LOST, "rare"), FAIL, "path 'rare'"),
        (cases(8, LOST), FAIL, "lost 8"),
        (cases(59) + cases(1, ERROR), PASS, "lost none"),
        (cases(25) + cases(5, ERROR), CANNOT_TELL, "could hide a fail"),
        (cases(28) + cases(2, ERROR, "rare"), CANNOT_TELL, "could hide a fail"),
        (cases(30) + cases(30, ERROR), CANNOT_TELL, "could hide a fail"),
        (cases(60) + cases(4, ERROR, "rare"), CANNOT_TELL, "could hide a fail"),
        (cases(30) + cases(10, (None, False)), CANNOT_TELL, "could hide a fail"),
        (cases(30) + cases(10, CONTROL_ERROR), PASS, "lost none"),
        (cases(10, LOST) + cases(50, ERROR), FAIL, "lost 10"),
    ],
)
def test_the_verdict_and_its_reason(suite, expected, words):
    verdict, reason, _ = decide(suite)
    assert verdict == expected
    assert words in reason


def test_over_a_quarter_of_traffic_without_a_case_bars_a_pass_but_not_a_fail():
    assert decide(cases(30), without_case=0.25).verdict == PASS
    assert decide(cases(30), without_case=0.26) == (CANNOT_TELL, "26% of the traffic gave no case.", "")
    assert decide(cases(30, LOST), without_case=0.9).verdict == FAIL


def test_a_broken_path_is_no_pass_because_todays_model_slipped_on_it_once():
    noise = cases(3, LOST) + cases(3, WON)
    broken = cases(3, LOST, "rare") + cases(1, UNFAIR, "rare")
    assert decide(cases(190) + noise + broken).verdict == CANNOT_TELL


@pytest.mark.parametrize("noise", [[UNFAIR], [LOST, WON, KEPT, UNFAIR]])
def test_a_noisy_field_does_not_hide_a_broken_one(noise):
    steady = [case for outcome in noise for case in cases(40 // len(noise), note=outcome)]
    assert decide(steady).verdict == PASS
    assert decide(steady + cases(4, LOST, "rare", note=UNFAIR)).verdict == FAIL


def test_five_turns_of_one_conversation_count_once():
    assert decide(cases(100, turns=10) + cases(10, LOST, turns=10)).verdict == CANNOT_TELL
    assert decide(cases(100, turns=10) + cases(10, LOST)).verdict == FAIL
    assert decide(cases(30, LOST, turns=30)).verdict == FAIL


@pytest.mark.parametrize(("turns", "expected"), [(20, CANNOT_TELL), (40, FAIL)])
def test_a_mute_model_does_not_pass_on_one_conversation_in_which_todays_model_slipped(turns, expected):
    suite = [case._replace(conversation="one") for case in cases(1, UNFAIR) + cases(turns - 1, LOST)]
    assert decide(suite + cases(1)).verdict == expected


def test_wins_in_one_field_do_not_pay_for_losses_in_another():
    verdict = decide(cases(12, LOST, summary=WON) + cases(12, summary=KEPT))
    assert verdict.verdict == FAIL and "12 of 24 cases in answer" in verdict.reason


def test_the_tolerated_share_holds_for_the_suite_and_for_each_path():
    assert decide(cases(190) + cases(10, LOST), tolerate=0.05).verdict == PASS
    assert decide(cases(188) + cases(12, LOST), tolerate=0.05).verdict == CANNOT_TELL
    assert decide(cases(180) + cases(20, LOST), tolerate=0.05).verdict == FAIL
    assert decide(cases(196) + cases(4, LOST, "rare"), tolerate=0.05).verdict == FAIL


def test_more_cases_and_less_noise_leave_less_to_miss():
    noisy = cases(160) + cases(20, LOST) + cases(20, WON)
    shares = [could_miss(tallied(suite)[""]) for suite in (cases(30), noisy, cases(200))]
    assert shares == pytest.approx([0.1, 0.067, 0.015], abs=0.001)


@pytest.mark.parametrize("spread", verdicts.SPREADS)
@pytest.mark.parametrize(("shape", "noise"), [((48, 10, 1), 0.3), ((120, 30, 1), 0.15), ((100, 3, 5), 0.3)])
def test_a_model_as_good_as_todays_fails_at_most_one_time_in_twenty(shape, noise, spread):
    assert verdicts.shares(200, shape, noise, spread)[FAIL] <= 0.05


@pytest.mark.parametrize("shape", verdicts.SHAPES)
def test_a_broken_path_of_four_fails_where_todays_model_is_steady(shape):
    assert verdicts.shares(1, shape, 0, broken_path=True)[FAIL] == 1


def test_the_reason_names_a_path_only_if_it_has_all_the_losses():
    assert decide(cases(30) + cases(10, LOST, "rare")).path == "rare"
    assert decide(cases(30) + cases(20, LOST) + cases(4, LOST, "rare")).path == ""
