"""`evalshift-otel check`: each suite as plain data, which `--json` prints, and as text drawn from that."""

from __future__ import annotations

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated

import typer

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli import folders, sample, terminal
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.findings import ErrorReason, MisleadingReason
from evalshift_otel.cli.promotion.forecast import Config, by_suite, forecast, promoted_cases, read_config
from evalshift_otel.cli.promotion.single_case import PredictedCase
from evalshift_otel.cli.terminal import MARKS, counted, hanging, percent, short_ids, styled
from evalshift_otel.format.traits import UNNAMED, settled

NO_CAPTURES = "No captures in {folder}. To find out why, run: evalshift-otel doctor"
_TOTALS = "{to_promote:,} to promote, {promoted_before:,} promoted, {left_out:,} left out"
_EXAMPLES = 2
_MOST_PATHS = 20
_BAR = 24
_MARKS = {"error": MARKS["problem"], "left_out": MARKS["warning"], "note": MARKS["note"]}
_MISLEADS = ("?", "yellow")
FolderArgument = Annotated[
    Path | None,
    typer.Argument(
        metavar="[DIR]",
        exists=True,
        file_okay=False,
        help="The folder that holds captures/, or one suite's. By default, where captures go.",
    ),
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="The project's evalshift.yaml, if it is elsewhere."),
]


def command(
    folder: FolderArgument = None,
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every file named.")] = False,
) -> None:
    """Say which captures `evalshift capture sync` will promote, why not the rest, and what they cover.

    Exits with 1 if a capture is unreadable or lacks its toolset.
    """
    report, _ = report_on(folder, config)
    terminal.write([json.dumps(report, default=vars, indent=2)] if as_json else _lines(report))
    raise typer.Exit(0 if report["ok"] else 1)


def report_on(folder: Path | None, config_file: Path | None) -> tuple[Json, list[PredictedCase]]:
    """What `--json` prints, and each capture. A suite's folder stands for the suites with a file in it."""
    base, only = folders.base(folder), folder and folders.suite_folder(folder)
    if folder and folders.captures_in(base) and not (base / "captures").is_dir():
        raise typer.BadParameter("Sync reads captures only in captures/<suite>/. Move these there.")
    config, used, remarks = Config(), None, []
    if (config_file := config_file or folders.config_for(base)).exists():
        try:
            config, used = read_config(config_file), str(config_file)
        except ValueError as error:
            remarks.append(f"Sync will ignore {config_file}: {error}.")
    if config.captures.store is not None:
        remarks.append("Sync first fetches captures.store. To check it too, run: evalshift capture fetch")
    suites, captures = [], []
    try:
        with nullcontext(base) if folder else sample.opened() as place:
            for name, predicted in sorted(by_suite(str(place)).items()):
                if not only or any(case.file.suite_folder == only.name for case in predicted):
                    suites.append(_suite(str(place), name, predicted, config))
                    captures += predicted
    except OSError as error:
        terminal.fail(str(error), 2)
    if place != base:  # The download is gone, so each capture is named as the bucket has it.
        for case in captures:
            case.file = case.file._replace(path=Path(case.file.path).relative_to(place).as_posix())
    ok = not any(finding["level"] == "error" for suite in suites for finding in suite["findings"])
    where = str(base) if folder else sample.place()
    return {"folder": where, "config": used, "remarks": remarks, "ok": ok, "suites": suites}, captures


def _suite(base: str, suite: str, predicted: list[PredictedCase], config: Config) -> Json:
    stored = promoted_cases(base, suite)
    promoted = [case for case in stored if not case.refusal]
    predicted += (case for case in stored if case.refusal)
    over_limit = forecast(predicted, promoted, config)
    before = sum(case.promoted_before for case in predicted)
    new = sum(not (case.refusal or case.promoted_before) for case in predicted) - over_limit
    return {
        "suite": suite,
        "captures": len(predicted),
        "conversations": len({case.conversation_id for case in predicted if not case.empty} - {None}),
        "promoted_before": before,
        "to_promote": new,
        "left_out": len(predicted) - before - new,
        "findings": _findings_of(predicted, over_limit, base),
        "coverage": _coverage_of(base, suite, predicted, promoted, new),
    }


def _findings_of(predicted: list[PredictedCase], over_limit: int, base: str) -> list[Json]:
    """Each finding names its files, with a detail of each. `over_limit` sound captures will find no room."""
    groups: dict[tuple[str, Reason], dict[str, str]] = defaultdict(dict)
    prefix = os.path.join(base, "")
    for case in predicted:
        for reason, detail in case.findings:
            level = "error" if isinstance(reason, ErrorReason) else "left_out" if case.refusal else "note"
            groups[level, reason][case.file.path.removeprefix(prefix)] = detail
    if over_limit:  # The CLI picks which, so no file is named.
        groups["left_out", findings.SUITE_FULL] = {}
    summaries: list[Json] = []
    for (level, reason), files in groups.items():
        named = {"level": level, "reason": reason.name, "text": reason.text}
        count, misleads = len(files) or over_limit, isinstance(reason, MisleadingReason)
        summaries.append({**named, "count": count, "misleads": misleads, "files": files})
    # By the alphabet, the gravest level comes first.
    return sorted(summaries, key=lambda s: (s["level"], not s["misleads"], -s["count"], s["reason"]))


def _coverage_of(
    base: str, suite: str, predicted: list[PredictedCase], promoted: list[PredictedCase], to_promote: int
) -> Json:
    """What a suite's cases will test once it is synced, and what they leave out."""
    # In a full suite nothing new gets in. Where only some will, the CLI picks them, and all are counted.
    cases = [c for c in predicted if c.promoted_before or (to_promote and not c.refusal)]
    final = settled(Counter(case.path for case in cases if case.path))
    on_path = Counter(final[case.path] for case in cases if case.path)
    # Names in place of an agent's are guesses, and may well mean one of those that have a real name.
    seen = {path.agent for path in on_path}
    told_apart = {agent for agent in seen if not agent.startswith(UNNAMED)} or seen

    present = {case.capture_id for case in predicted}
    without_capture = [case for case in promoted if case.capture_id not in present]
    presumed = min(seen) if len(seen) == 1 else UNNAMED
    on_path.update(case.path._replace(agent=presumed) for case in without_capture if case.path)

    expected = {tool for case in cases + without_capture for tool in case.tools_expected}
    current = [c for c in predicted if not (c.refusal and c.refusal.reason is findings.TOO_OLD)]
    offered = {tool for case in current for tool in case.tools_offered}
    untested = sorted(offered - expected) if on_path else []

    warnings = {findings.TOOLS_UNTESTED: ", ".join(untested)} if untested else {}
    if len(told_apart) > 1:
        warnings[findings.MIXED_AGENTS] = f"EVALSHIFT_SUITE={suite.removesuffix('_side')}_{{agent}}"
    if cases and not expected and not any(case.tools_offered for case in cases):
        warnings[findings.NO_TOOLS_OFFERED] = ""

    of_agent = Counter(sorted(path.agent for path in on_path.elements()))
    traffic, runs = sample.traffic_of(base, predicted, on_path)
    paths = []
    for path in sorted(on_path, key=lambda path: (-of_agent[path.agent], path.agent, -on_path[path], path)):
        named = {**path._asdict(), "decisions": list(map(str, path.decisions)), "label": path.label}
        paths.append({**named, "cases": on_path[path], "runs": runs.get(path)})
    return {
        "agents": dict(of_agent.most_common()),
        "paths": paths,
        "untested_tools": untested,
        "warnings": [{"reason": r.name, "text": r.text, "detail": detail} for r, detail in warnings.items()],
        "traffic": traffic,
    }


def _lines(report: Json) -> Iterator[str]:
    yield styled(report["folder"], "dim") if report["suites"] else styled(NO_CAPTURES.format(**report))
    if report["config"]:
        yield styled(f"with the limits in {report['config']}", "dim")
    for suite in report["suites"]:
        yield f"\n{styled(suite['suite'] or 'captures/', 'bold')}"
        sizes = counted(suite["captures"], "capture"), counted(suite["conversations"], "conversation")
        yield hanging("  ", f"{', '.join(sizes)}: {_TOTALS.format(**suite)}.")
        yield from _coverage_lines(suite["coverage"])
        for finding in suite["findings"]:
            yield from _finding_lines(finding)
    yield from (f"\n{hanging('', remark, 'yellow')}" for remark in report["remarks"])


def _coverage_lines(coverage: Json) -> Iterator[str]:
    most, traffic = max((path["cases"] for path in coverage["paths"]), default=0), coverage["traffic"]
    digits, cases = len(f"{most:,}"), sum(coverage["agents"].values())
    yield hanging("  ", traffic or sample.NO_COUNTS, "" if traffic else "dim")
    for agent, paths in groupby(coverage["paths"], lambda path: path["agent"]):
        yield styled(f"  agent {agent}") + styled(f"  {counted(coverage['agents'][agent], 'case')}", "dim")
        if traffic:
            yield styled(f"{'suite traffic':>{digits + _BAR + 19}}", "dim")
        for path in islice(paths, _MOST_PATHS):
            bar = ("━" * math.ceil(_BAR * path["cases"] / most)).ljust(_BAR)
            lead = f"    {path['cases']:>{digits},} {styled(bar, 'green')} "
            if traffic:
                in_suite, in_traffic = percent(path["cases"] / cases), traffic.share(path["runs"] or 0)
                lead += f"{in_suite:>5} {in_traffic:>7}  "
            yield hanging(lead, path["label"])
        if rest := list(paths):
            yield styled(f"    and {counted(len(rest), 'rarer path')}; see --json", "dim")
    for warning in coverage["warnings"]:
        yield f"{styled(*_MISLEADS)} {styled(warning['reason'], 'bold')}"
        yield hanging("  ", warning["text"])
        if warning["detail"]:
            yield hanging("  ", warning["detail"], "yellow")


def _finding_lines(finding: Json) -> Iterator[str]:
    level, reason, details = finding["level"], finding["reason"], finding["files"]
    mark = styled(*_MISLEADS if finding["misleads"] else _MARKS[level])
    yield f"{mark} {styled(reason, 'bold')}  {counted(finding['count'], 'capture')}"
    yield hanging("  ", finding["text"])
    if level == "note" and any(details.values()):
        names = {name for detail in details.values() for name in detail.split(", ")}
        yield hanging("  ", ", ".join(sorted(names)), "dim")
    elif level != "note":
        for path, detail in islice(details.items(), _EXAMPLES):
            # A file with an error is there to be found; of any other, the id will do for `show`.
            name = path if level == "error" else short_ids(Path(path).stem)
            yield styled(f"  {name}  {short_ids(detail)}".rstrip(), "dim")
        if (more := len(details) - _EXAMPLES) > 0:
            yield styled(f"  and {more:,} more: evalshift-otel list --reason {reason}", "dim")
