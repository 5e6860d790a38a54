"""`evalshift-otel gate`: check the set-up, replay, judge the prose, and decide for each suite."""

from __future__ import annotations

import json
import os
import signal
import traceback
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.cli import folders, sample, terminal
from evalshift_otel.cli.gate import models, report, verdict
from evalshift_otel.cli.gate.cases import Case, Suite, suite_of
from evalshift_otel.cli.gate.parts import NOT_GIVEN, Part, compare, is_named
from evalshift_otel.cli.gate.replay import Cli, find_cli, judged_pair
from evalshift_otel.cli.promotion import files, forecast
from evalshift_otel.cli.terminal import counted, tell
from evalshift_otel.settings.environment import parse_share

_STATUS = {"pass": 0, "fail": 1, "cannot tell": 3}


def _share(text: str) -> float:
    if not 0 <= (share := parse_share(str(text).strip())) < 1:
        raise BadParameter("Give a share below 1, such as 0.05 or 5%.")
    return share


def command(
    to: Annotated[str, Option(metavar="MODEL", help="The candidate, such as openai/gpt-5-mini.")],
    from_: Annotated[str | None, Option("--from", metavar="MODEL", help="Today's model.")] = None,
    suite: Annotated[str | None, Option(metavar="NAME", help="By default, each suite.")] = None,
    judge: Annotated[str | None, Option(metavar="MODEL", help="For prose. By default today's model.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="FIELD", help="A field to leave out.")] = None,
    tolerate: Annotated[float, Option(metavar="SHARE", parser=_share, help="Cases that may be lost.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Replay the captures on today's model and on a candidate, and say whether the candidate can take over.

    Exits with 0 for a pass, 1 for a fail, 3 if it cannot tell, and 2 for a fault of usage or set-up.
    """
    # Our files and the CLI's are owner-only. A cancelled job, like Ctrl-C, stops the CLI and removes them.
    umask, on_term = os.umask(0o077), signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 2
    try:
        with sample.opened(suite) as base:
            result = _gate(base, to, from_, suite, judge, ["confidence", *(ignore or ())], tolerate)
        terminal.publish(report.lines_of(result), json.dumps(result, indent=2) if as_json else None)
        status = _STATUS[result["verdict"]]
    except KeyboardInterrupt:
        terminal.complain("Stopped, with no verdict.")
        status = 130
    except (models.SetupError, OSError) as error:
        terminal.complain(str(error))
    except Exception:  # Python would exit with 1, which means that the candidate failed.
        traceback.print_exc()
    finally:
        os.umask(umask)
        signal.signal(signal.SIGTERM, on_term)
    raise Exit(status)


def _gate(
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
    concurrency, configured = forecast.read_defaults(folders.config_for(folders.base(None)))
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

    parts: dict[Case, list[Part]] = {}
    # Where both models said the same, one judgement serves both.
    prose: dict[models.Model, dict[tuple[str, str], list[tuple[Suite, Part, int]]]] = defaultdict(dict)
    for today, cases in groups.items():
        pair = today, candidate
        for (case, suite), replies in zip(cases.items(), cli.replay([*cases], pair), strict=True):
            suite.faults.update(f"{m}: {r}" for m, r in zip(pair, replies, strict=True) if isinstance(r, str))
            compared = list(compare(case, files.read_toolset(str(base), case.toolset_ref).tools, replies))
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
