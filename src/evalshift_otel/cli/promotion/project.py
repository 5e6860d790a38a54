"""What else sync goes by: the limits in `evalshift.yaml`, and the cases promoted before."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import yaml
from pydantic import BaseModel, Field, ValidationError

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.files import first_fault, moment_of
from evalshift_otel.cli.promotion.prompts import CaseHistory, PromptKey

_MINUTES = {"m": 1, "h": 60, "d": 24 * 60}
_LONGEST_AGE = timedelta(days=36_500)


class _Captures(BaseModel, extra="forbid"):
    store: str | None = None
    max_age: Annotated[str, Field(pattern=r"^\s*0*[1-9][0-9]{0,7}[mhd]\s*$")] | None = None
    max_cases: Annotated[int, Field(gt=0)] | None = None
    rounds: Literal["first", "all"] = "first"


class _Defaults(BaseModel):
    source_model: str | None = None


class _Config(BaseModel):
    captures: _Captures = _Captures()
    defaults: _Defaults = _Defaults()


class SyncLimits(NamedTuple):
    oldest: datetime | None = None
    max_cases: int | None = None
    source_model: str | None = None
    all_rounds: bool = False
    fetches: bool = False

    @property
    def bounded(self) -> bool:
        """Only then does the CLI look at a capture's model, or for its earlier turns."""
        return self.oldest is not None or self.max_cases is not None

    def among(self, models: set[str]) -> SyncLimits:
        """The limits for a suite. If it has nothing from the source model, any model will do."""
        applies = self.bounded and plain_name(self.source_model or "") in map(plain_name, models - {""})
        return self if applies else self._replace(source_model=None)

    def stale(self, model: str, created_at: str) -> Reason | None:
        if self.source_model and model and plain_name(model) != plain_name(self.source_model):
            return findings.OTHER_MODEL
        moment = moment_of(created_at)
        return findings.TOO_OLD if moment and self.oldest and moment < self.oldest else None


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


def read_limits(path: Path) -> SyncLimits:
    """Raises `ValueError` for a file that the CLI will not go by either."""
    try:
        config = _Config.model_validate(yaml.safe_load(path.read_text(encoding="utf-8")))
    except ValidationError as error:
        raise ValueError(first_fault(error)) from None
    except (OSError, UnicodeError, yaml.YAMLError):
        raise ValueError("it cannot be read as UTF-8 YAML") from None
    captures, oldest = config.captures, None
    if text := (captures.max_age or "").strip():
        age = timedelta(minutes=int(text[:-1]) * _MINUTES[text[-1]])
        if age > _LONGEST_AGE:
            raise ValueError("captures.max_age is over 100 years")
        oldest = datetime.now(timezone.utc) - age
    model = config.defaults.source_model
    return SyncLimits(oldest, captures.max_cases, model, captures.rounds == "all", captures.store is not None)


class PromotedCase(NamedTuple):
    name: str
    capture_id: str
    key: bytes
    model: str
    created_at: str
    has_results: bool
    reviewed: bool
    tools: tuple[str, ...]
    """The names of those that it expects, sorted."""
    tool_failed: bool


def case_folder(base: str, suite: str) -> Path:
    return Path(base, "suites", re.sub(r"[/\\]|\.\.", "_", suite).strip() or "_")


def read_case(path: Path) -> PromotedCase:
    """Raises `ValueError` if the file is no case."""
    try:
        fields = parse(path.read_bytes())
        example = fields["example"]
        calls: list[Json] = [*(example.get("expected_tools") or ())]
        calls += [call for round_ in example.get("expected_tool_rounds") or () for call in round_]
        results = [result for round_ in example.get("tool_result_fixtures") or () for result in round_]
        return PromotedCase(
            path.stem,
            str(fields["from_capture"]),
            PromptKey(CaseHistory(example.get("history") or []).messages).asking(example.get("inputs", {})),
            str(fields.get("source_model", "")),
            str(fields.get("captured_at") or fields.get("promoted_at", "")),
            has_results=bool(results),
            reviewed=any(call.get("provenance") == "reviewed" for call in calls),
            tools=tuple(sorted({str(call.get("tool_name")) for call in calls})),
            tool_failed=any(result.get("error") for result in results),
        )
    except (OSError, AttributeError, KeyError, TypeError) as error:
        raise ValueError from error
