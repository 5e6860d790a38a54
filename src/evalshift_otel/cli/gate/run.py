"""One run of the gate: check the set-up, replay, judge the prose, and decide for each suite."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.cli import folders, sample
from evalshift_otel.cli.gate import models, report, verdict
from evalshift_otel.cli.gate.cases import Case, Suite, suite_of
from evalshift_otel.cli.gate.parts import NOT_GIVEN, Part, compare, is_named
from evalshift_otel.cli.gate.replay import Cli, find_cli, judged_pair
from evalshift_otel.cli.promotion import files, forecast, project
from evalshift_otel.cli.terminal import counted, tell


def gate(
    base: Path,
    to: str,
    from_: str | None,
    only: str | None,
    judge: str | None,
    ignored: Sequence[str],
    tolerate: float,
) -> Json:
    """The report. Raises `SetupError`: before any call, unless the fault is in what the CLI wrote."""
    captures = forecast.by_suite(str(base))
    found = [suite_of(name, captures[name], from_) for name in sorted(captures) if only in (None, name)]
    suites = [suite for suite in found if suite.captures]
    if not suites:
        fix = f"Name one of: {', '.join(captures)}" if captures else "Record runs, or set EVALSHIFT_DIR."
        which = f"captures of {only}" if only else "captures"
        raise models.SetupError(f"There are no {which} in {sample.place()}. {fix}")
    find_cli()
    concurrency, configured = project.read_defaults(folders.config_for(folders.base(None)))
    cli, candidate = Cli(base, concurrency), models.find_model(to, "--to", configured)
    named_judge = models.find_model(judge, "--judge", configured) if judge else None
    # Suites that have the same model today share one start of the CLI.
    groups: dict[models.Model, dict[Case, Suite]] = defaultdict(dict)
    for suite in filter(lambda suite: suite.cases, suites):
        server, deployment = (None, "") if from_ else suite.cases[-1].served_by
        today = models.find_model(deployment or suite.model, "--from", configured, server)
        groups[today].update(dict.fromkeys(suite.cases, suite))
        suite.model = str(today)
        models.route([today, candidate])
        for model in (today, candidate) if any(case.capture.tools_offered for case in suite.cases) else ():
            models.check_tools(model)
    for today, cases in groups.items():
        calls = counted(sum(len(case.rounds) for case in cases), "call")
        tell(f"Replaying {counted(len(cases), 'case')}: {calls} to {today}, and {calls} to {candidate}.")

    toolset = cache(lambda ref: files.read_toolset(str(base), ref).tools)
    parts: dict[Case, list[Part]] = {}
    # Where both models said the same, one judgement serves both.
    prose: dict[models.Model, dict[tuple[str, str], list[tuple[Suite, Part, int]]]] = defaultdict(dict)
    for today, cases in groups.items():
        pair = today, candidate
        for (case, suite), replies in zip(cases.items(), cli.replay([*cases], pair), strict=True):
            suite.faults.update(f"{m}: {r}" for m, r in zip(pair, replies, strict=True) if isinstance(r, str))
            compared = list(compare(case, toolset(case.toolset_ref), replies))
            suite.ignored += [part.name for part in compared if is_named(part.name, ignored)]
            parts[case] = [part for part in compared if not is_named(part.name, ignored)]
            for part, side in product(parts[case], (0, 1)):
                if part.agrees[side] is None and part.given[side] is not NOT_GIVEN:
                    texts = judged_pair(case, part, side)
                    prose[named_judge or today].setdefault(texts, []).append((suite, part, side))
    for model, pairs in prose.items():
        tell(f"Judging prose that differs: {counted(len(pairs), 'call')} to {model}.")
        for places, agrees in zip(pairs.values(), cli.judge([*pairs], model), strict=True):
            for suite, part, side in places:
                part.agrees[side] = agrees if isinstance(agrees, bool) else None
                suite.faults.update([f"{model}, as the judge: {agrees}"] * isinstance(agrees, str))

    results = [report.result_of(suite, parts, tolerate, str(base), captures[suite.name]) for suite in suites]
    results.sort(key=lambda result: -verdict.BY_SEVERITY.index(result["verdict"]))
    worst = {name: results[0][name] for name in ("verdict", "reason")}
    return {**worst, "candidate": str(candidate), "suites": results}
