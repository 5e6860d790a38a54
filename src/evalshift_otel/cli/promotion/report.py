"""A forecast as plain data: what `check --json` prints, and what the table is drawn from."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import findings, project
from evalshift_otel.cli.promotion.forecast import Suite, forecast

Level = Literal["error", "left_out", "note"]
_ORDER: tuple[Level, ...] = ("error", "left_out", "note")


@dataclass
class FindingSummary:
    """The captures of one suite that have a finding in common."""

    level: Level
    reason: str
    text: str
    count: int = 0
    files: dict[str, str] = field(default_factory=dict)
    """Each one's path within the folder, and what is particular to it."""


@dataclass
class SuiteReport:
    suite: str
    captures: int
    conversations: int
    promoted_before: int
    to_promote: int
    left_out: int
    findings: list[FindingSummary]


@dataclass
class Report:
    folder: str
    config: str | None
    remarks: list[str]
    ok: bool
    suites: list[SuiteReport]


def report(base: str, config: Path, suite_folder: str | None) -> Report:
    """With `suite_folder`, only the suites that have a file in it."""
    limits, used, remarks = project.Limits(), None, []
    if config.exists():
        try:
            limits, used = project.read_limits(config), str(config)
        except ValueError as error:
            remarks.append(f"Sync will ignore {config}: {error}.")
    if limits.fetches:
        remarks.append(
            "Sync first fetches from captures.store. To check those too, run: evalshift capture fetch"
        )
    suites = [
        _suite_report(suite, base)
        for suite in forecast(base, limits)
        if suite_folder is None or any(draft.file.suite_folder == suite_folder for draft in suite.drafts)
    ]
    ok = not any(group.level == "error" for suite in suites for group in suite.findings)
    return Report(base, used, remarks, ok, suites)


def _suite_report(suite: Suite, base: str) -> SuiteReport:
    groups: dict[Reason, FindingSummary] = {}
    prefix = os.path.join(base, "")
    for draft in suite.drafts:
        usual: Level = "left_out" if draft.refusal else "note"
        for reason, detail in [draft.refusal] if draft.refusal else draft.notes:
            if reason not in groups:
                groups[reason] = FindingSummary("error" if reason.name in findings.ERRORS else usual, *reason)
            groups[reason].count += 1
            groups[reason].files[draft.file.path.removeprefix(prefix)] = detail
    if suite.over_limit:
        groups[findings.SUITE_FULL] = FindingSummary("left_out", *findings.SUITE_FULL, suite.over_limit)
    total, before, new = len(suite.drafts), suite.promoted_before, suite.to_promote
    ordered = sorted(
        groups.values(), key=lambda group: (_ORDER.index(group.level), -group.count, group.reason)
    )
    return SuiteReport(suite.name, total, suite.conversations, before, new, total - before - new, ordered)
