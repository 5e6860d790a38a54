"""Judges a folder's captures side by side, and sums them up as the data that `check --json` prints."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Literal

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import files, findings, project
from evalshift_otel.cli.promotion.findings import BadFile, Finding
from evalshift_otel.cli.promotion.project import PromotedCase, SyncLimits
from evalshift_otel.cli.promotion.prompts import PromptKey
from evalshift_otel.cli.promotion.single_case import PredictedCase, predict_case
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


def forecast(base: str, config: Path, suite_folder: str | None) -> tuple[CheckResult, list[PredictedCase]]:
    """The summary, and each capture. With `suite_folder`, only of the suites that have a file in it."""
    limits, used, remarks = SyncLimits(), None, []
    if config.exists():
        try:
            limits, used = project.read_limits(config), str(config)
        except ValueError as error:
            remarks.append(f"Sync will ignore {config}: {error}.")
    if limits.fetches:
        remarks.append(
            "Sync first fetches from captures.store. To check those too, run: evalshift capture fetch"
        )
    suites, everything = [], []
    for name, predicted in sorted(by_suite(base).items()):
        if suite_folder is None or any(case.file.suite_folder == suite_folder for case in predicted):
            suites.append(_suite(name, predicted, base, limits))
            everything += predicted
    ok = not any(finding.level == "error" for suite in suites for finding in suite.findings)
    return CheckResult(base, used, remarks, ok, suites), everything


def by_suite(base: str) -> dict[str, list[PredictedCase]]:
    found: dict[str, list[PredictedCase]] = {}
    toolset_file = cache(partial(files.read_toolset, base))
    for file in files.find(base):
        try:
            if not file.seen:
                raise BadFile(findings.MISPLACED)
            case = predict_case(file, toolset_file)
        except BadFile as bad:
            case = PredictedCase(file, file.suite_folder, refusal=Finding(bad.reason, bad.detail))
            if bad.reason is findings.UNREADABLE and not os.path.basename(file.path).startswith("cap_"):
                case.refusal = Finding(findings.NOT_A_CAPTURE)
        found.setdefault(case.suite, []).append(case)
    return found


def _suite(name: str, predicted: list[PredictedCase], base: str, limits: SyncLimits) -> SuiteResult:
    # The order matters: of two captures with one prompt, the first becomes the case.
    alone: list[PredictedCase] = []
    conversations: dict[str, list[PredictedCase]] = {}
    for case in sorted((c for c in predicted if not c.empty), key=lambda case: case.capture_id or ""):
        if case.conversation_id is None:
            alone.append(case)
        else:
            conversations.setdefault(case.conversation_id, []).append(case)
    for turns in conversations.values():
        turns.sort(key=lambda turn: (turn.turn_index is None, turn.turn_index or 0, turn.created_at))
        _link(turns, limits)
    in_order = alone + [turn for turns in conversations.values() for turn in turns]

    promoted = []
    for path in sorted(project.case_folder(base, name).glob("*.json")):
        try:
            promoted.append(project.read_case(path))
        except ValueError:
            broken = Finding(findings.STOPS_SYNC, "it is no valid case")
            predicted.append(
                PredictedCase(files.FoundFile(str(path), name, True, True), name, refusal=broken)
            )
    over_limit = _admit(in_order, promoted, limits)
    total, before = len(predicted), sum(case.promoted_before for case in predicted)
    new = sum(not (case.refusal or case.promoted_before) for case in predicted) - over_limit
    counts = (total, len(conversations), before, new, total - before - new)
    summaries = _findings_of(predicted, over_limit, base)
    return SuiteResult(name, *counts, summaries, _coverage_of(base, name, predicted, promoted, new))


def _link(turns: list[PredictedCase], limits: SyncLimits) -> None:
    """A turn without a history of its own gets the questions and answers of the sound turns before it."""
    present = {turn.turn_index for turn in turns}
    first_gap = next(index for index in count() if index not in present)
    flat = Counter(turn.turn_index for turn in turns if turn.file.flat)
    history = PromptKey([])
    for turn in turns:
        if turn.refusal:
            continue
        if turn.inputs is not None:
            turn.key = history.asking(turn.inputs)
            turn.lacks_turns = limits.bounded and (turn.turn_index or 0) > first_gap
        if turn.file.flat and flat[turn.turn_index] > 1:  # Numbered turns are meant as a conversation.
            turn.catches.append(Finding(findings.SHARED_ID))
        history.extend(turn.exchange)


def _admit(predicted: list[PredictedCase], promoted: list[PromotedCase], limits: SyncLimits) -> int:
    """Refuse the captures that are stale or repeats, and return how many of the rest find no room."""
    by_name = {earlier.name: earlier for earlier in promoted}
    by_capture = {earlier.capture_id: earlier for earlier in promoted}
    models = {earlier.model for earlier in promoted}
    models.update(case.model for case in predicted if case.capture_id not in by_capture)
    limits = limits.among(models)
    # In a suite with a cap, stale cases give way to new ones.
    staying = [
        c for c in promoted if not limits.max_cases or c.reviewed or not limits.stale(c.model, c.created_at)
    ]
    owners = {earlier.key: earlier.name for earlier in reversed(staying)}
    admitted: set[str] = set()
    for case in predicted:
        name = case.capture_id or ""
        earlier = by_name.get(name) or (by_capture.get(name) if limits.max_cases else None)
        if earlier and not (case.refusal and case.refusal.reason.name in findings.ERRORS):
            case.refusal, case.promoted_before = None, True
            if case.has_results and not earlier.has_results:
                case.catches.append(Finding(findings.FIRST_ROUND_ONLY))
            if not limits.max_cases:
                owners.setdefault(case.key, name)
        elif not case.refusal:
            case.refusal = None if name in by_capture else _unfit(case, limits)
            if not case.refusal and (owners.setdefault(case.key, name) != name or name in admitted):
                case.refusal = Finding(findings.SAME_PROMPT, f"as {owners[case.key]}")
            if not case.refusal:
                admitted.add(name)
                if case.has_results and not limits.all_rounds:
                    case.catches.append(Finding(findings.NEEDS_ALL_ROUNDS))
    return max(0, len(admitted) - max(0, limits.max_cases - len(staying))) if limits.max_cases else 0


def _unfit(case: PredictedCase, limits: SyncLimits) -> Finding | None:
    if stale := limits.stale(case.model, case.created_at):
        return Finding(stale, case.model if stale is findings.OTHER_MODEL else "")
    return Finding(findings.TURNS_MISSING) if case.lacks_turns else None


def _findings_of(predicted: list[PredictedCase], over_limit: int, base: str) -> list[FindingSummary]:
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


def _coverage_of(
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
