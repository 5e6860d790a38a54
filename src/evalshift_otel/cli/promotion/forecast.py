"""Judges a folder's captures side by side: conversations, duplicates, limits and earlier cases."""

from __future__ import annotations

import os
from collections import Counter
from functools import cache, partial
from itertools import count
from pathlib import Path

from evalshift_otel.cli.promotion import files, findings, project, summary
from evalshift_otel.cli.promotion.findings import BadFile, Finding
from evalshift_otel.cli.promotion.project import PromotedCase, SyncLimits
from evalshift_otel.cli.promotion.prompts import PromptKey
from evalshift_otel.cli.promotion.single_case import PredictedCase, predict_case
from evalshift_otel.cli.promotion.summary import CheckResult, SuiteResult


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
    summaries = summary.findings_of(predicted, over_limit, base)
    return SuiteResult(name, *counts, summaries, summary.coverage_of(base, name, predicted, promoted, new))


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
            if not case.refusal and case.unwritable:
                case.refusal = Finding(
                    findings.STOPS_SYNC, "it holds a lone surrogate, or is nested too deeply"
                )
            if not case.refusal:
                admitted.add(name)
                if case.has_results and not limits.all_rounds:
                    case.catches.append(Finding(findings.NEEDS_ALL_ROUNDS))
    return max(0, len(admitted) - max(0, limits.max_cases - len(staying))) if limits.max_cases else 0


def _unfit(case: PredictedCase, limits: SyncLimits) -> Finding | None:
    if stale := limits.stale(case.model, case.created_at):
        return Finding(stale, case.model if stale is findings.OTHER_MODEL else "")
    return Finding(findings.TURNS_MISSING) if case.lacks_turns else None
