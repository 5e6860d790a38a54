"""A forecast as plain data: what `check --json` prints, and what the tables are drawn from."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Literal

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.check.coverage import Coverage, coverage_of
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.forecast import Forecast, SuiteForecast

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
    """Whether they give cases that can make the verdict wrong."""
    files: dict[str, str] = field(default_factory=dict)
    """Each one's path within the folder, and what is particular to it."""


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

    @classmethod
    def of(cls, forecast: Forecast) -> CheckResult:
        suites = [_suite_result(suite, forecast.base) for suite in forecast.suites]
        ok = not any(summary.level == "error" for suite in suites for summary in suite.findings)
        return cls(forecast.base, forecast.config, forecast.remarks, ok, suites)


def _suite_result(suite: SuiteForecast, base: str) -> SuiteResult:
    total, before, new = len(suite.predicted), suite.promoted_before, suite.to_promote
    counts = (total, suite.conversations, before, new, total - before - new)
    return SuiteResult(suite.name, *counts, _summaries(suite, base), coverage_of(suite))


def _summaries(suite: SuiteForecast, base: str) -> list[FindingSummary]:
    summaries: dict[Reason, FindingSummary] = {}
    prefix = os.path.join(base, "")
    for case in suite.predicted:
        usual: Level = "left_out" if case.refusal else "note"
        for reason, detail in case.findings:
            if reason not in summaries:
                level: Level = "error" if reason.name in findings.ERRORS else usual
                summaries[reason] = FindingSummary(level, *reason, misleads=reason in findings.MISLEADING)
            summaries[reason].count += 1
            summaries[reason].files[case.file.path.removeprefix(prefix)] = detail
    if suite.over_limit:
        summaries[findings.SUITE_FULL] = FindingSummary("left_out", *findings.SUITE_FULL, suite.over_limit)
    return sorted(
        summaries.values(), key=lambda s: (_ORDER.index(s.level), not s.misleads, -s.count, s.reason)
    )
