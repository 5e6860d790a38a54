"""Weighs the candidate's losses against the noise of today's model.

A case is *lost* if today's model reproduced a part of it that the candidate did not, and *won* the other way
round. A candidate as good as today's model wins as often as it loses. The turns of a conversation are not
independent, so each test counts five of them as one. `benchmarks/verdicts.py` simulates these rules.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, count
from math import comb, sqrt
from typing import NamedTuple

from evalshift_otel.cli.terminal import counted

PASS, CANNOT_TELL, FAIL = BY_SEVERITY = ("pass", "cannot tell", "fail")
FEWEST_CASES, _TURNS_AS_ONE = 20, 5
_LEVEL = 0.02  # The chance of a false alarm in the whole suite's test. All paths' tests share as much again.
_DOUBT = 0.05


class ScoredCase(NamedTuple):
    conversation: str
    paths: tuple[str, ...]  # Its own path first, then the wider ones that it is on.
    parts: list[tuple[str, bool | None, bool | None]]  # The name, and whether each model reproduced it.


class Verdict(NamedTuple):
    verdict: str
    reason: str
    path: str = ""


class Tally(NamedTuple):
    """Counts of cases, among those that have a part for which both models' replies are known."""

    cases: int = 0
    lost: int = 0
    won: int = 0
    missed: int = 0  # Those of which today's model did not reproduce every part.


def total(tallies: Collection[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


def tallied(cases: Sequence[ScoredCase], without: Collection[str] = ()) -> dict[str, list[Tally]]:
    """For each path, and under "" for the whole suite, one tally for the turns that count as one."""
    found: dict[str, dict[object, list[Tally]]] = defaultdict(lambda: defaultdict(list))
    turns_so_far: dict[str, Iterator[int]] = defaultdict(count)
    for conversation, paths, parts in cases:
        stretch = conversation, next(turns_so_far[conversation]) // _TURNS_AS_ONE
        known = {(a, b) for name, a, b in parts if name not in without and a is not None and b is not None}
        tally = Tally(1, (True, False) in known, (False, True) in known, not all(a for a, _ in known))
        for path in ("", *paths) if known else ():
            found[path][stretch].append(tally)
    return {path: list(map(total, turns.values())) for path, turns in found.items()}


def decide(cases: Sequence[ScoredCase], tolerate: float = 0.0, without_case: float = 0.0) -> Verdict:
    """`without_case` is the share of the traffic that gave no case."""
    weighed = _weigh(cases, tolerate)
    unknown = sum(any(None in part for part in case.parts) for case in cases)
    at_worst = (c._replace(parts=[(name, a is not False, bool(b)) for name, a, b in c.parts]) for c in cases)
    measured = [sum(bool(today) and new is not None for _, today, new in case.parts) for case in cases]
    parts, enough = sum(len(case.parts) for case in cases), sum(map(bool, measured))
    if weighed.verdict == FAIL:
        return weighed
    worst = _weigh(list(at_worst), tolerate).verdict if unknown else PASS
    if worst == FAIL or (worst != weighed.verdict and unknown > 1):
        reason = f"Errors, cut replies or unjudged prose in {counted(unknown, 'case')} could hide a fail."
    elif without_case > 0.25:
        reason = f"{without_case:.0%} of the traffic gave no case."
    elif sum(measured) * 2 < parts:
        reason = f"Only {sum(measured):,} of {counted(parts, 'part')} could be measured."
    elif enough < FEWEST_CASES:
        reason = f"Only {counted(enough, 'case')} could be measured, and a pass needs {FEWEST_CASES}."
    else:
        return weighed
    return Verdict(CANNOT_TELL, reason)


def _weigh(cases: Sequence[ScoredCase], tolerate: float) -> Verdict:
    """Test all parts, and then the steady ones by themselves, so that a noisy field hides no other's loss."""
    known = [part for case in cases for part in case.parts if None not in part]
    seen = Counter(name for name, _, _ in known)
    # A field is noisy if both models often miss it, so the choice of fields favours neither model.
    misses = Counter(name for name, a, _ in known if not a) & Counter(name for name, _, b in known if not b)
    noisy = {name for name in misses if misses[name] * 10 >= seen[name]}
    views = [tallied(cases), *([tallied(cases, noisy)] if 0 < len(noisy) < len(seen) else [])]
    found = [verdict for view in views if view for verdict in _test(view, tolerate, _LEVEL / len(views))]
    # Wins in one field must not pay for losses in another. Under five differences, no sign test is sure.
    disputed = [name for name, n in Counter(name for name, a, b in known if a != b).items() if n >= 5]
    for name in disputed if len(seen) > 1 else ():
        tallies = tallied(cases, seen.keys() - {name})[""]
        if (chance := _sign_test(*_balance(tallies, tolerate)) * len(disputed)) <= _DOUBT:
            found.append(_found(chance <= _LEVEL / 2, total(tallies), f" in {name}"))
    whole = total(views[0].get("", []))
    allowed = ", which is within noise" + " and tolerance" * bool(tolerate)
    reason = f"The candidate lost {whole.lost or 'none'} of {whole.cases} cases{allowed * bool(whole.lost)}."
    return max(found, key=lambda verdict: BY_SEVERITY.index(verdict.verdict), default=Verdict(PASS, reason))


def _test(paths: dict[str, list[Tally]], tolerate: float, level: float) -> Iterator[Verdict]:
    missed, controls = sum(bool(tally.missed) for tally in paths[""]), len(paths[""])
    tests = sum(len(tallies) > 1 for path, tallies in paths.items() if path)
    # The reason names the first to fail: the one with most losses, and of those the narrowest.
    for path, tallies in sorted(paths.items(), key=lambda item: (-total(item[1]).lost, total(item[1]).cases)):
        whole, limit = total(tallies), level / max(1, tests) if path else level
        lost, won = _balance(tallies, tolerate)
        chance = _sign_test(lost, won)
        # A sign test needs many cases. Fisher's does with fewer, but takes noise to be the same everywhere.
        stands_out = path and lost > 1 and not won and _fisher(lost, len(tallies), missed, controls) <= limit
        is_wiped_out = whole.lost == whole.cases and lost >= 3 and not missed
        is_clear = chance <= limit or is_wiped_out or bool(stands_out and lost >= 4 and not whole.missed)
        # A few long conversations are too little evidence for a fail, but their turns may bar a pass.
        is_doubtful = not missed or chance <= _DOUBT or _sign_test(whole.lost, whole.won) <= _LEVEL / 20
        if is_clear or stands_out or (lost and not path and is_doubtful):
            yield _found(is_clear, whole, f" on the path '{path}'" * bool(path))._replace(path=path)


def _found(is_clear: bool, tally: Tally, where: str) -> Verdict:
    reason = f"The candidate lost {tally.lost} of {counted(tally.cases, 'case')}{where}; "
    reason += f"today's model missed {tally.missed or 'none'}."
    doubt = Verdict(CANNOT_TELL, f"{reason} That is too little for a clear fail.")
    return Verdict(FAIL, reason) if is_clear else doubt


def _balance(tallies: list[Tally], tolerate: float) -> tuple[int, int]:
    """How many tallies have more losses than wins, once the tolerated losses are off, and how many fewer."""
    margins = sorted(tally.lost - tally.won for tally in tallies)
    forgiven = int(tolerate * total(tallies).cases + 1e-9)
    lost = sum(so_far > forgiven for so_far in accumulate(margin for margin in margins if margin > 0))
    return lost, sum(margin < 0 for margin in margins)


def _sign_test(lost: int, won: int) -> float:
    """The chance of so few wins, if a loss and a win are equally likely."""
    return sum(comb(lost + won, wins) for wins in range(won + 1)) / (1 << (lost + won))


def _fisher(lost: int, cases: int, missed: int, controls: int) -> float:
    """The chance of so many losses among `cases`, if they are as likely as misses among `controls`."""
    ways = sum(comb(cases, k) * comb(controls, lost + missed - k) for k in range(lost, lost + missed + 1))
    return ways / comb(cases + controls, lost + missed)


def could_miss(tallies: list[Tally]) -> float:
    """About the largest share that such a candidate may break, at 95%. Without noise, the rule of three."""
    lost, won = sum(t.lost > t.won for t in tallies), sum(t.lost < t.won for t in tallies)
    return min(1.0, (max(0, lost - won) + 1.645 * sqrt(lost + won) + 3) / max(1, len(tallies)))
