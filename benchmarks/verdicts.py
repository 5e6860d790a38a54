"""`python -m benchmarks.verdicts`: how often the gate's rules are wrong, on simulated suites.

Each model misses a case by chance, as often as its path's noise says. The turns of a conversation share one
draw, which is the most that they can depend on each other.
"""

import random
from collections import Counter
from itertools import product

from evalshift_otel.cli.gate.verdict import FAIL, PASS, ScoredCase, decide

SHAPES = [(30, 3, 1), (48, 10, 1), (120, 30, 1), (200, 3, 1), (200, 30, 1), (200, 10, 5)]
"""The numbers of cases, of paths, and of turns in a conversation."""
SPREADS = ("even", "varied", "one path", "half of the paths")


def suite(rng, shape, noise, spread="even", broken_path=False, broken_share=0.0):
    """Path 0 has four conversations, and is the one that a candidate may break."""
    cases, paths, turns = shape
    rates = {
        "even": [noise] * paths,
        "varied": [rng.uniform(0, noise) for _ in range(paths)],
        "one path": [0, 0, noise] + [0] * paths,
        "half of the paths": [noise, 0] * paths,
    }[spread]
    scored = []
    for number in range(cases // turns):
        path = 0 if number < 4 else 1 + number % (paths - 1)
        today, candidate = (rng.random() >= rates[path] for _ in range(2))
        if (broken_path and path == 0) or rng.random() < broken_share:
            candidate = False
        scored += [ScoredCase(str(number), (f"path {path}",), [("answer", today, candidate)])] * turns
    return scored


def shares(runs, *settings, **options):
    rng = random.Random(repr((settings, options)))
    verdicts = Counter(decide(suite(rng, *settings, **options)).verdict for _ in range(runs))
    return Counter({verdict: count / runs for verdict, count in verdicts.items()})


def main(runs=500):
    print("| Noise | A good model fails | A broken path: fails / passes | 20% broken: fails / passes |")
    print("|--:|--:|--:|--:|")
    for noise in (0, 0.02, 0.05, 0.15, 0.3):
        false_alarms = max(
            shares(runs, shape, noise, spread)[FAIL] for shape, spread in product(SHAPES, SPREADS)
        )
        broken = [
            shares(runs, (200, 10, 1), noise, **how) for how in ({"broken_path": True}, {"broken_share": 0.2})
        ]
        cells = " | ".join(f"{found[FAIL]:.0%} / {found[PASS]:.0%}" for found in broken)
        print(f"| {noise:.0%} | {false_alarms:.1%} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
