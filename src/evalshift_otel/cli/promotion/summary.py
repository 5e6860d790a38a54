"""A forecast summed up as plain data: what `check --json` prints, and what its tables are drawn from."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.project import PromotedCase
from evalshift_otel.cli.promotion.single_case import PredictedCase
from evalshift_otel.cli.sample import Traffic, traffic_of
from evalshift_otel.format.traits import UNNAMED, RunPath, settled

Level = Literal["error", "left_out", "note"]
_ORDER: tuple[Level, ...] = ("error", "left_out", "note")


@dataclass
class FindingSummary:
    """The captures of one suite that have a finding in common."""

    level: Level
    reason: str
    text: str
    count: int = 0
    misleads: bool = False
    """Whether the captures give cases that can make the verdict wrong."""
    files: dict[str, str] = field(default_factory=dict)
    """Each capture's path within the folder, and what is particular to that capture."""


@dataclass
class PathCases:
    agent: str
    tools: tuple[str, ...]
    tool_failed: bool
    decisions: list[str]
    label: str
    cases: int
    runs: int | None
    """The path's runs in the traffic, if that was counted."""


@dataclass
class SuiteWarning:
    reason: str
    text: str
    detail: str = ""


@dataclass
class Coverage:
    agents: dict[str, int]
    """Each agent's number of cases, the largest first."""
    paths: list[PathCases]
    """In the order of `agents`."""
    untested_tools: list[str]
    warnings: list[SuiteWarning]
    traffic: Traffic | None


@dataclass
class SuiteResult:
    suite: str
    captures: int
    conversations: int
    promoted_before: int
    to_promote: int
    left_out: int
    findings: list[FindingSummary]
    coverage: Coverage


@dataclass
class CheckResult:
    folder: str
    config: str | None
    remarks: list[str]
    ok: bool
    suites: list[SuiteResult]


def findings_of(predicted: list[PredictedCase], over_limit: int, base: str) -> list[FindingSummary]:
    """`over_limit` captures could be promoted, but will find no room."""
    summaries: dict[Reason, FindingSummary] = {}
    prefix = os.path.join(base, "")
    for case in predicted:
        usual: Level = "left_out" if case.refusal else "note"
        for reason, detail in case.findings:
            if reason not in summaries:
                level: Level = "error" if reason.name in findings.ERRORS else usual
                summaries[reason] = FindingSummary(level, *reason, misleads=reason in findings.MISLEADING)
            summaries[reason].count += 1
            summaries[reason].files[case.file.path.removeprefix(prefix)] = detail
    if over_limit:
        summaries[findings.SUITE_FULL] = FindingSummary("left_out", *findings.SUITE_FULL, over_limit)
    return sorted(
        summaries.values(), key=lambda s: (_ORDER.index(s.level), not s.misleads, -s.count, s.reason)
    )


def coverage_of(
    base: str, suite: str, predicted: list[PredictedCase], promoted: list[PromotedCase], to_promote: int
) -> Coverage:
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
    on_path.update(RunPath(presumed, case.tools, case.tool_failed) for case in without_capture)

    expected = {tool for case in cases for tool in case.tools_expected}
    expected.update(tool for case in without_capture for tool in case.tools)
    current = [c for c in predicted if not (c.refusal and c.refusal.reason is findings.TOO_OLD)]
    offered = {tool for case in current for tool in case.tools_offered}
    untested = sorted(offered - expected) if on_path else []

    warnings = []
    if untested:
        warnings.append(SuiteWarning(*findings.TOOLS_UNTESTED, ", ".join(untested)))
    if len(told_apart) > 1:
        stem = suite.removesuffix("_side")
        warnings.append(SuiteWarning(*findings.MIXED_AGENTS, f"EVALSHIFT_SUITE={stem}_{{agent}}"))
    if cases and not expected and not any(case.tools_offered for case in cases):
        warnings.append(SuiteWarning(*findings.NO_TOOLS_OFFERED))

    of_agent: Counter[str] = Counter()
    for path, number in sorted(on_path.items()):
        of_agent[path.agent] += number
    in_order = sorted(on_path, key=lambda path: (-of_agent[path.agent], path.agent, -on_path[path], path))
    traffic, runs = traffic_of(base, predicted, on_path)
    paths = [
        PathCases(*path[:3], list(map(str, path.decisions)), path.label, on_path[path], runs.get(path))
        for path in in_order
    ]
    return Coverage(dict(of_agent.most_common()), paths, untested, warnings, traffic)
