"""Judges a folder's captures side by side: conversations, duplicates, limits and earlier cases."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path

from evalshift_otel.cli.promotion import files, findings, project, sidecars
from evalshift_otel.cli.promotion.findings import BadFile
from evalshift_otel.cli.promotion.project import Case, Limits
from evalshift_otel.cli.promotion.prompts import Key
from evalshift_otel.cli.promotion.single_case import Finding, PredictedCase, draft_of


@dataclass
class Suite:
    name: str
    drafts: list[PredictedCase]
    conversations: int
    over_limit: int
    """How many of the drafts that could be promoted will find no room. The CLI picks which."""

    @property
    def promoted_before(self) -> int:
        return sum(draft.promoted_before for draft in self.drafts)

    @property
    def to_promote(self) -> int:
        return sum(not (d.refusal or d.promoted_before) for d in self.drafts) - self.over_limit


def forecast(base: str, limits: Limits) -> list[Suite]:
    by_suite: dict[str, list[PredictedCase]] = {}
    sidecar_fault = cache(partial(sidecars.fault_of, base))
    for file in files.find(base):
        try:
            if not file.seen:
                raise BadFile(findings.MISPLACED)
            draft = draft_of(file, sidecar_fault)
        except BadFile as rejected:
            draft = PredictedCase(file, file.suite_folder, refusal=Finding(rejected.reason, rejected.detail))
            if rejected.reason is findings.UNREADABLE and not os.path.basename(file.path).startswith("cap_"):
                draft.refusal = Finding(findings.NOT_A_CAPTURE)
        by_suite.setdefault(draft.suite, []).append(draft)
    return [
        _suite(name, by_suite[name], project.case_folder(base, name), limits) for name in sorted(by_suite)
    ]


def _suite(name: str, drafts: list[PredictedCase], case_folder: Path, limits: Limits) -> Suite:
    # The order matters: of two captures with one prompt, the first becomes the case.
    alone: list[PredictedCase] = []
    conversations: dict[str, list[PredictedCase]] = {}
    for draft in sorted((d for d in drafts if not d.empty), key=lambda draft: draft.capture_id or ""):
        if draft.conversation_id is None:
            alone.append(draft)
        else:
            conversations.setdefault(draft.conversation_id, []).append(draft)
    for turns in conversations.values():
        turns.sort(key=lambda turn: (turn.turn_index is None, turn.turn_index or 0, turn.created_at))
        _link(turns, limits)
    in_order = alone + [turn for turns in conversations.values() for turn in turns]

    cases = []
    for path in sorted(case_folder.glob("*.json")):
        try:
            cases.append(project.read_case(path))
        except ValueError:
            broken = Finding(findings.STOPS_SYNC, "it is no valid case")
            drafts.append(PredictedCase(files.File(str(path), name, True, True), name, refusal=broken))
    return Suite(name, drafts, len(conversations), _admit(in_order, cases, limits))


def _link(turns: list[PredictedCase], limits: Limits) -> None:
    """A turn without a history of its own gets the questions and answers of the sound turns before it."""
    present = {turn.turn_index for turn in turns}
    first_gap = next(index for index in count() if index not in present)
    flat = Counter(turn.turn_index for turn in turns if turn.file.flat)
    history = Key([])
    for turn in turns:
        if turn.refusal:
            continue
        if turn.inputs is not None:
            turn.key = history.asking(turn.inputs)
            turn.lacks_turns = limits.bounded and (turn.turn_index or 0) > first_gap
        if turn.file.flat and flat[turn.turn_index] > 1:  # Numbered turns are meant as a conversation.
            turn.notes.append(Finding(findings.SHARED_ID))
        history.extend(turn.exchange)


def _admit(drafts: list[PredictedCase], cases: list[Case], limits: Limits) -> int:
    """Refuse the drafts that are stale or repeats, and return how many of the rest find no room."""
    by_name = {case.name: case for case in cases}
    by_capture = {case.capture_id: case for case in cases}
    models = {case.model for case in cases} | {d.model for d in drafts if d.capture_id not in by_capture}
    limits = limits.among(models)
    # In a suite with a cap, stale cases give way to new ones.
    staying = [
        c for c in cases if not limits.max_cases or c.reviewed or not limits.stale(c.model, c.created_at)
    ]
    owners = {case.key: case.name for case in reversed(staying)}
    admitted: set[str] = set()
    for draft in drafts:
        name = draft.capture_id or ""
        case = by_name.get(name) or (by_capture.get(name) if limits.max_cases else None)
        if case and not (draft.refusal and draft.refusal.reason.name in findings.ERRORS):
            draft.refusal, draft.promoted_before = None, True
            if draft.has_results and not case.has_results:
                draft.notes.append(Finding(findings.FIRST_ROUND_ONLY))
            if not limits.max_cases:
                owners.setdefault(draft.key, name)
        elif not draft.refusal:
            draft.refusal = None if name in by_capture else _unfit(draft, limits)
            if not draft.refusal and (owners.setdefault(draft.key, name) != name or name in admitted):
                draft.refusal = Finding(findings.SAME_PROMPT, f"as {owners[draft.key]}")
            if not draft.refusal and draft.unwritable:
                draft.refusal = Finding(
                    findings.STOPS_SYNC, "it holds a lone surrogate, or is nested too deeply"
                )
            if not draft.refusal:
                admitted.add(name)
                if draft.has_results and not limits.all_rounds:
                    draft.notes.append(Finding(findings.NEEDS_ALL_ROUNDS))
    return max(0, len(admitted) - max(0, limits.max_cases - len(staying))) if limits.max_cases else 0


def _unfit(draft: PredictedCase, limits: Limits) -> Finding | None:
    if stale := limits.bounded and limits.stale(draft.model, draft.created_at):
        return Finding(stale, draft.model if stale is findings.OTHER_MODEL else "")
    return Finding(findings.TURNS_MISSING) if draft.lacks_turns else None
