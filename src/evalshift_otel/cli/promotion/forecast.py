"""Judges a folder's captures side by side, and sums each suite up as the data that `check --json` prints."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from functools import cache, partial
from itertools import chain, count
from pathlib import Path

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import files, findings
from evalshift_otel.cli.promotion.findings import ErrorReason, Finding, MisleadingReason
from evalshift_otel.cli.promotion.project import Config, plain_name, promoted_cases
from evalshift_otel.cli.promotion.prompts import PromptKey
from evalshift_otel.cli.promotion.single_case import PredictedCase, predict_case
from evalshift_otel.cli.sample import traffic_of
from evalshift_otel.format.traits import UNNAMED, settled


def by_suite(base: str) -> dict[str, list[PredictedCase]]:
    found: dict[str, list[PredictedCase]] = {}
    toolset_file = cache(partial(files.read_toolset, base))
    for file in files.find(base):
        case = predict_case(file, toolset_file)
        found.setdefault(case.suite, []).append(case)
    return found


def forecast(base: str, suite: str, predicted: list[PredictedCase], config: Config) -> Json:
    """The suite's summary. What sync will do with each capture is noted in `predicted`."""
    # The order matters: of two captures with one prompt, the first becomes the case.
    conversations: dict[str | None, list[PredictedCase]] = defaultdict(list)
    for case in sorted((c for c in predicted if not c.empty), key=lambda case: case.capture_id or ""):
        conversations[case.conversation_id].append(case)
    alone = conversations.pop(None, [])
    for turns in conversations.values():
        turns.sort(key=lambda turn: (turn.turn_index is None, turn.turn_index or 0, turn.created_at))
        _link(turns)

    stored = promoted_cases(base, suite)
    promoted = [case for case in stored if not case.refusal]
    predicted += (case for case in stored if case.refusal)
    over_limit = _admit(list(chain(alone, *conversations.values())), promoted, config)
    before = sum(case.promoted_before for case in predicted)
    new = sum(not (case.refusal or case.promoted_before) for case in predicted) - over_limit
    return {
        "suite": suite,
        "captures": len(predicted),
        "conversations": len(conversations),
        "promoted_before": before,
        "to_promote": new,
        "left_out": len(predicted) - before - new,
        "findings": _findings_of(predicted, over_limit, base),
        "coverage": _coverage_of(base, suite, predicted, promoted, new),
    }


def _link(turns: list[PredictedCase]) -> None:
    """A turn without a history of its own gets the questions and answers of the sound turns before it."""
    present = {turn.turn_index for turn in turns}
    first_gap = next(index for index in count() if index not in present)
    flat = Counter(turn.turn_index for turn in turns if turn.file.flat)
    history = PromptKey([])
    for turn in (turn for turn in turns if not turn.refusal):
        if turn.inputs is not None:
            turn.key, turn.lacks_turns = history.asking(turn.inputs), (turn.turn_index or 0) > first_gap
        if turn.file.flat and flat[turn.turn_index] > 1:  # Numbered turns are meant as a conversation.
            turn.catches.append(Finding(findings.SHARED_ID))
        history.extend(turn.exchange)


def _admit(predicted: list[PredictedCase], promoted: list[PredictedCase], config: Config) -> int:
    """Refuse the captures that are stale or repeats, and return how many of the rest find no room."""
    limits, source = config.captures, plain_name(config.defaults.source_model or "")
    by_name = {Path(earlier.file.path).stem: earlier for earlier in promoted}
    by_capture = {earlier.capture_id: earlier for earlier in promoted}
    models = {case.model for case in (*promoted, *(c for c in predicted if c.capture_id not in by_capture))}
    # If the suite has nothing from the source model, any model will do.
    source = source if limits.bounded and source in map(plain_name, models) else ""
    # In a suite with a cap, stale cases give way to new ones.
    staying = [
        n for n, c in by_name.items() if not limits.max_cases or c.reviewed or not limits.stale(c, source)
    ]
    owners = {by_name[name].key: name for name in reversed(staying)}
    admitted: set[str] = set()
    for case in predicted:
        name = case.capture_id or ""
        earlier = by_name.get(name) or (by_capture.get(name) if limits.max_cases else None)
        if earlier and not (case.refusal and isinstance(case.refusal.reason, ErrorReason)):
            case.refusal, case.promoted_before = None, True
            if case.has_results and not earlier.has_results:
                case.catches.append(Finding(findings.FIRST_ROUND_ONLY))
            if not limits.max_cases:
                owners.setdefault(case.key, name)
        elif not case.refusal:
            if limits.bounded and name not in by_capture:
                gap = Finding(findings.TURNS_MISSING) if case.lacks_turns else None
                case.refusal = limits.stale(case, source) or gap
            if not case.refusal and (owners.setdefault(case.key, name) != name or name in admitted):
                case.refusal = Finding(findings.SAME_PROMPT, f"as {owners[case.key]}")
            if not case.refusal:
                admitted.add(name)
                if case.has_results and limits.rounds != "all":
                    case.catches.append(Finding(findings.NEEDS_ALL_ROUNDS))
    return max(0, len(admitted) - max(0, limits.max_cases - len(staying))) if limits.max_cases else 0


def _findings_of(predicted: list[PredictedCase], over_limit: int, base: str) -> list[Json]:
    """`over_limit` captures could be promoted, but will find no room."""
    groups: dict[tuple[str, Reason], dict[str, str]] = defaultdict(dict)
    prefix = os.path.join(base, "")
    for case in predicted:
        for reason, detail in case.findings:
            level = "error" if isinstance(reason, ErrorReason) else "left_out" if case.refusal else "note"
            groups[level, reason][case.file.path.removeprefix(prefix)] = detail
    summaries = [
        _summary(level, reason, len(details), details) for (level, reason), details in groups.items()
    ]
    summaries += [_summary("left_out", findings.SUITE_FULL, over_limit, {})] if over_limit else []
    # By the alphabet, the gravest level comes first.
    return sorted(summaries, key=lambda s: (s["level"], not s["misleads"], -s["count"], s["reason"]))


def _summary(level: str, reason: Reason, captures: int, details: dict[str, str]) -> Json:
    """`details` has each capture's path within the folder, and what is particular to that capture."""
    named = {"level": level, "reason": reason.name, "text": reason.text}
    return {**named, "count": captures, "misleads": isinstance(reason, MisleadingReason), "files": details}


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
    traffic, runs = traffic_of(base, predicted, on_path)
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
