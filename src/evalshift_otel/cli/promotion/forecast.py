"""Judges a suite's captures side by side as sync does: by `evalshift.yaml` and the cases promoted before."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from datetime import datetime, timedelta, timezone
from functools import cache, partial
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.cli.promotion import files, findings
from evalshift_otel.cli.promotion.files import FoundFile, first_fault
from evalshift_otel.cli.promotion.findings import ErrorReason, Finding
from evalshift_otel.cli.promotion.prompts import CaseHistory, PromptKey
from evalshift_otel.cli.promotion.single_case import PredictedCase, predict_case
from evalshift_otel.format.reading import moment_of
from evalshift_otel.format.traits import UNNAMED, RunPath

_MINUTES = {"m": 1, "h": 60, "d": 24 * 60}


def _age(text: object) -> timedelta:
    if not (given := re.fullmatch(r"\s*0*([1-9][0-9]{0,7})([mhd])\s*", str(text))):
        raise ValueError("it should be such as 30m, 24h or 14d")
    return timedelta(minutes=int(given[1]) * _MINUTES[given[2]])


class _Captures(BaseModel, extra="forbid"):
    store: str | None = None
    max_age: Annotated[timedelta, Field(le=timedelta(days=36_500)), BeforeValidator(_age)] | None = None
    max_cases: Annotated[int, Field(gt=0)] | None = None
    rounds: Literal["first", "all"] = "first"

    def stale(self, case: PredictedCase, source_model: str) -> Finding | None:
        if source_model and case.model and plain_name(case.model) != source_model:
            return Finding(findings.OTHER_MODEL, case.model)
        if self.max_age and (moment := moment_of(case.created_at)):
            return Finding(findings.TOO_OLD) if moment < datetime.now(timezone.utc) - self.max_age else None
        return None


class _Defaults(BaseModel):
    source_model: str | None = None


class Config(BaseModel):
    captures: _Captures = _Captures()
    defaults: _Defaults = _Defaults()


def plain_name(model: str) -> str:
    """Without the provider and the snapshot date."""
    return re.sub(r"-(\d{4}-\d\d-\d\d|\d{8})$", "", model.rpartition("/")[2].strip().lower())


def read_defaults(path: Path) -> tuple[int, list[str]]:
    """The concurrency and the models' ids in `evalshift.yaml`, which are all that the gate takes from it."""
    try:
        defaults = (yaml.safe_load(path.read_bytes()) or {}).get("defaults") or {} if path.exists() else {}
        ids = [str(value) for name, value in defaults.items() if name.endswith("_model")]
        return min(64, max(1, int(defaults.get("concurrency") or 10))), ids
    except (ValueError, TypeError, AttributeError, OverflowError, yaml.YAMLError):
        raise OSError(f"The `defaults` in {path} cannot be read. Correct that file.") from None


def read_config(path: Path) -> Config:
    """Raises `ValueError` for a file that the CLI will not go by either."""
    try:
        return Config.model_validate(yaml.safe_load(path.read_text(encoding="utf-8")))
    except ValidationError as error:
        raise ValueError(first_fault(error)) from None
    except (OSError, UnicodeError, yaml.YAMLError):
        raise ValueError("it cannot be read as UTF-8 YAML") from None


def promoted_cases(base: str, suite: str) -> list[PredictedCase]:
    """The suite's cases, which name no agent. A file that is no case has a refusal."""
    folder = Path(base, "suites", re.sub(r"[/\\]|\.\.", "_", suite).strip() or "_")
    cases = [PredictedCase(FoundFile(str(path), suite), suite) for path in sorted(folder.glob("*.json"))]
    for case in cases:
        try:
            fields = parse(Path(case.file.path).read_bytes())
            example = fields["example"]
            calls: list[Json] = [*(example.get("expected_tools") or ())]
            calls += [call for round_ in example.get("expected_tool_rounds") or () for call in round_]
            results = [result for round_ in example.get("tool_result_fixtures") or () for result in round_]
            history = CaseHistory(example.get("history") or []).messages
            case.capture_id, case.model = str(fields["from_capture"]), str(fields.get("source_model", ""))
            case.created_at = str(fields.get("captured_at") or fields.get("promoted_at", ""))
            case.key, case.has_results = PromptKey(history).asking(example.get("inputs", {})), bool(results)
            case.reviewed = any(call.get("provenance") == "reviewed" for call in calls)
            case.tools_expected = frozenset(str(call.get("tool_name")) for call in calls)
            failed = any(result.get("error") for result in results)
            case.path = RunPath(UNNAMED, tuple(sorted(case.tools_expected)), failed)
        except (OSError, ValueError, AttributeError, KeyError, TypeError):
            case.refusal = Finding(findings.STOPS_SYNC, "it is no valid case")
    return cases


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
