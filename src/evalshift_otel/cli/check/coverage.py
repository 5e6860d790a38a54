"""What a suite's cases will test once it is synced, and what they leave out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.forecast import SuiteForecast
from evalshift_otel.format.traits import UNNAMED, RunPath


@dataclass
class PathCases:
    agent: str
    tools: tuple[str, ...]
    tool_failed: bool
    cases: int


@dataclass
class SuiteWarning:
    reason: str
    text: str
    detail: str = ""


@dataclass
class Coverage:
    agents: dict[str, int]
    """The number of cases of each, the largest first."""
    paths: list[PathCases]
    """In the order of `agents`."""
    untested_tools: list[str]
    warnings: list[SuiteWarning]


def coverage_of(suite: SuiteForecast) -> Coverage:
    # In a full suite nothing new gets in. Where only some will, the CLI picks them, and all are counted.
    cases = [c for c in suite.predicted if c.promoted_before or (suite.to_promote and not c.refusal)]
    on_path = Counter(case.path._replace(decisions=()) for case in cases if case.path)
    # Names in place of an agent's are guesses, and may well mean one of those that have a real name.
    seen = {path.agent for path in on_path}
    told_apart = {agent for agent in seen if not agent.startswith(UNNAMED)} or seen

    present = {case.capture_id for case in suite.predicted}
    without_capture = [case for case in suite.promoted if case.capture_id not in present]
    presumed = min(seen) if len(seen) == 1 else UNNAMED
    on_path.update(RunPath(presumed, case.tools, case.tool_failed) for case in without_capture)

    expected = {tool for case in cases for tool in case.tools_expected}
    expected.update(tool for case in without_capture for tool in case.tools)
    current = [c for c in suite.predicted if not (c.refusal and c.refusal.reason is findings.TOO_OLD)]
    offered = {tool for case in current for tool in case.tools_offered}
    untested = sorted(offered - expected) if on_path else []

    warnings = []
    if untested:
        warnings.append(SuiteWarning(*findings.TOOLS_UNTESTED, ", ".join(untested)))
    if len(told_apart) > 1:
        stem = suite.name.removesuffix("_side")
        warnings.append(SuiteWarning(*findings.MIXED_AGENTS, f"EVALSHIFT_SUITE={stem}_{{agent}}"))
    if cases and not expected and not any(case.tools_offered for case in cases):
        warnings.append(SuiteWarning(*findings.NO_TOOLS_OFFERED))

    of_agent: Counter[str] = Counter()
    for path, number in sorted(on_path.items()):
        of_agent[path.agent] += number
    in_order = sorted(on_path, key=lambda path: (-of_agent[path.agent], path.agent, -on_path[path], path))
    paths = [PathCases(*path[:3], on_path[path]) for path in in_order]
    return Coverage(dict(of_agent.most_common()), paths, untested, warnings)
