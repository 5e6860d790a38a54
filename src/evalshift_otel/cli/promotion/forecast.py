"""Judges a suite's captures side by side, as sync does."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cache, partial
from itertools import chain, count
from pathlib import Path

from evalshift_otel.cli.promotion import files, findings
from evalshift_otel.cli.promotion.findings import ErrorReason, Finding
from evalshift_otel.cli.promotion.project import Config, plain_name
from evalshift_otel.cli.promotion.prompts import PromptKey
from evalshift_otel.cli.promotion.single_case import PredictedCase, predict_case


def by_suite(base: str) -> dict[str, list[PredictedCase]]:
    found: dict[str, list[PredictedCase]] = {}
    toolset_file = cache(partial(files.read_toolset, base))
    for file in files.find(base):
        case = predict_case(file, toolset_file)
        found.setdefault(case.suite, []).append(case)
    return found


def forecast(predicted: list[PredictedCase], promoted: list[PredictedCase], config: Config) -> int:
    """Note in `predicted` what sync will do with each, and return how many sound ones will find no room."""
    # The order matters: of two captures with one prompt, the first becomes the case.
    conversations: dict[str | None, list[PredictedCase]] = defaultdict(list)
    for case in sorted((c for c in predicted if not c.empty), key=lambda case: case.capture_id or ""):
        conversations[case.conversation_id].append(case)
    alone = conversations.pop(None, [])
    for turns in conversations.values():
        turns.sort(key=lambda turn: (turn.turn_index is None, turn.turn_index or 0, turn.created_at))
        _link(turns)
    return _admit(list(chain(alone, *conversations.values())), promoted, config)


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
    # Only under a limit does the CLI look at a capture's model, or for its earlier turns.
    bounded = limits.max_age or limits.max_cases
    # If the suite has nothing from the source model, any model will do.
    source = source if bounded and source in map(plain_name, models) else ""
    # In a suite with a cap, stale cases give way to new ones.
    stale = {name for name, c in by_name.items() if not c.reviewed and limits.stale(c, source)}
    staying = [name for name in by_name if not (limits.max_cases and name in stale)]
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
            if bounded and name not in by_capture:
                gap = Finding(findings.TURNS_MISSING) if case.lacks_turns else None
                case.refusal = limits.stale(case, source) or gap
            if not case.refusal and (owners.setdefault(case.key, name) != name or name in admitted):
                case.refusal = Finding(findings.SAME_PROMPT, f"as {owners[case.key]}")
            if not case.refusal:
                admitted.add(name)
                if case.has_results and limits.rounds != "all":
                    case.catches.append(Finding(findings.NEEDS_ALL_ROUNDS))
    return max(0, len(admitted) - max(0, limits.max_cases - len(staying))) if limits.max_cases else 0
