"""A suite's result as plain data, which `--json` prints, and as the text that is drawn from that data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from textwrap import wrap

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.cli import sample
from evalshift_otel.cli.gate import verdict
from evalshift_otel.cli.gate.cases import Case, Suite
from evalshift_otel.cli.gate.parts import NOT_GIVEN, TOOLS, Part
from evalshift_otel.cli.promotion.single_case import PredictedCase
from evalshift_otel.cli.terminal import counted, percent, printable, short_ids
from evalshift_otel.format import traits
from evalshift_otel.messages.transcript import as_text
from evalshift_otel.model.prompts import equal_start

_SHOWN, _EXCERPT, _COLUMN = 5, 280, 46


def _paths(cases: list[Case]) -> Iterator[tuple[traits.RunPath, tuple[str, ...]]]:
    """Each case's path, its name, and a wider name for each tool or decision that other paths share."""
    raw = [case.capture.path for case in cases if case.capture.path]
    final = traits.settled(Counter(raw))
    steps = {p: [*p.tools, *map(str, p.decisions)] for p in final.values()}
    shared = Counter(step for path in steps for step in steps[path])
    several_agents = len({path.agent for path in raw}) > 1
    for path in map(final.__getitem__, raw):
        wider = [f"any with {step}" for step in steps[path] if shared[step] > 1]
        yield path, (f"{path.agent}: " * several_agents + path.label, *wider)


def result_of(
    suite: Suite, parts: dict[Case, list[Part]], tolerate: float, base: str, captures: list[PredictedCase]
) -> Json:
    named = list(_paths(suite.cases))
    paths = {case: names for case, (_, names) in zip(suite.cases, named, strict=True)}
    traffic, on_path = sample.traffic_of(base, captures, dict(named))
    runs = Counter[str]()
    for path, names in dict(named).items():
        runs.update(dict.fromkeys(names, on_path.get(path, 0)))
    scored: list[verdict.ScoredCase] = []
    differences: list[Json] = []
    for case, capture in ((case, case.capture) for case in suite.cases):
        outcomes = [(part.name, part.agrees[0], part.agrees[1]) for part in parts[case]]
        scored.append(verdict.ScoredCase(capture.conversation_id or capture.file.path, paths[case], outcomes))
        where = {"capture": capture.capture_id, "paths": paths[case], "question": capture.question}
        for name, number, recorded, (_, given), agrees in parts[case]:
            if agrees == [True, False]:
                values = {"recorded": recorded, "candidate": None if given is NOT_GIVEN else given}
                differences.append({**where, "round": number + 1, "part": name, **values})
    decided = verdict.decide(scored, tolerate, sample.untested_share(traffic, suite.left_out, suite.captures))
    tallies, measured = verdict.tallied(scored), [c for c in scored if any(part[1] for part in c.parts)]
    sizes = Counter(path for on in paths.values() for path in on if path in (on[0], decided.path))
    rows = [{"path": p, **verdict.total(tallies.get(p, []))._asdict(), "cases": n} for p, n in sizes.items()]
    rows = [{**row, "runs": runs[str(row["path"])] if traffic else None} for row in rows]
    differences.sort(key=lambda loss: (decided.path not in loss["paths"], loss["part"] != TOOLS))
    causes = {loss["part"] for loss in differences}
    return {
        "suite": suite.name,
        "today": suite.model,
        "verdict": decided.verdict,
        "reason": decided.reason,
        "paths": sorted(rows, key=lambda row: (row["won"] - row["lost"], -row["cases"])),
        "cases": len(suite.cases),
        "traffic": traffic and vars(traffic),
        "differences": differences,
        "suggest_ignore": min(causes) if len(causes) == 1 and "." in min(causes) else None,
        "not_tested": list(_not_tested(suite, [part for case in suite.cases for part in parts[case]])),
        "could_miss": round(verdict.could_miss(verdict.tallied(measured).get("", [])), 3),
    }


def _not_tested(suite: Suite, parts: list[Part]) -> Iterator[str]:
    for reason, number in suite.left_out.most_common():
        yield f"{number:,} of {suite.captures:,} captures gave no case ({reason.name}). {reason.text}"
    if suite.set_aside:
        yield f"{counted(suite.set_aside, 'capture')} of other models than today's."
    yield from (f"{number:,} x {fault}" for fault, number in suite.faults.most_common(_SHOWN))
    captures = [case.capture for case in suite.cases]
    called = {call.name for case in suite.cases for round_ in case.rounds for call in round_.calls}
    for title, names in {
        "Parts that today's model did not reproduce": [p.name for p in parts if p.agrees[0] is False],
        "Ignored parts": suite.ignored,
        "Offered tools that no case calls": [t for c in captures for t in c.tools_offered if t not in called],
        "Cases with a note in `evalshift-otel check`": [f.reason.name for c in captures for f in c.catches],
    }.items():
        if names:
            yield f"{title}: {', '.join(f'{name} ({n:,})' for name, n in Counter(names).most_common(20))}"


def lines_of(report: Json) -> list[str]:
    """No line begins with recorded text, so none is a command to a CI runner."""
    lines = [f"{suite['verdict'].upper()}  {suite['suite']}: {suite['reason']}" for suite in report["suites"]]
    lines += [line for suite in report["suites"] for line in _details(suite, report["candidate"])]
    return [printable(line).rstrip() for line in lines]


def _details(suite: Json, candidate: str) -> Iterator[str]:
    yield from ("", f"Suite {suite['suite']}: from {suite['today']} to {candidate}")
    traffic = suite["traffic"] and sample.Traffic(**suite["traffic"])
    yield from (str(traffic or sample.NO_COUNTS), "  suite traffic  cases   lost    won  noise  path")
    for row in suite["paths"]:
        shares = percent(row["cases"] / suite["cases"]), traffic.share(row["runs"]) if traffic else "-"
        yield "{:>7}{:>8}{cases:7,}{lost:7,}{won:7,}{missed:7,}  {path}".format(*shares, **row)
    # One of each kind comes first, so that a common difference does not crowd out the others.
    kinds = {(loss["paths"][0], loss["part"]): loss for loss in reversed(suite["differences"])}
    worst = sorted(suite["differences"], key=lambda loss: kinds[loss["paths"][0], loss["part"]] is not loss)
    if worst:
        yield from ("", f"Worst differences, recorded | candidate ({len(worst):,} in all, which --json has)")
    for loss in worst[:_SHOWN]:
        yield f"  - {short_ids(loss['capture'])}, " + "round {round}, {part}: {question:.60}".format(**loss)
        texts = as_text(loss["recorded"]), as_text(loss["candidate"])
        start = max(0, equal_start(*map(list, texts)) - _EXCERPT // 2)
        columns = [wrap("..." * bool(start) + printable(t[start : start + _EXCERPT]), _COLUMN) for t in texts]
        for left, right in zip_longest(*columns, fillvalue=""):
            yield f"    | {left:{_COLUMN}} | {right}"
    if name := suite["suggest_ignore"]:
        yield f"  Every loss is in one field. If it may differ, add: --ignore {name}"
    if suite["not_tested"]:
        yield from ("", "Not tested", *(f"  - {line:.500}" for line in suite["not_tested"]))
    if suite["verdict"] != verdict.FAIL:
        yield from ("", f"A regression in about {suite['could_miss']:.0%} of the traffic could go unseen.")
