"""What else sync goes by: the limits in `evalshift.yaml`, and the cases promoted before."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.files import FoundFile, first_fault
from evalshift_otel.cli.promotion.findings import Finding
from evalshift_otel.cli.promotion.prompts import CaseHistory, PromptKey
from evalshift_otel.cli.promotion.single_case import PredictedCase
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
