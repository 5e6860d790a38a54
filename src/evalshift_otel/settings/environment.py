"""Settings as people type them into environment variables."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from evalshift_otel._internal.guard import pass_on_if_hosts
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel.settings import gate
from evalshift_otel.settings.checks import check_layout, check_suite
from evalshift_otel.settings.masking import MaskKey, NamedRedactor

_NO_LIMIT = frozenset({"", "none", "unlimited", "off"})


def _switch(text: str) -> bool:
    if text.lower() not in gate.ON | gate.OFF:
        raise ValueError
    return text.lower() in gate.ON


def _redact(text: str) -> bool | NamedRedactor:
    return NamedRedactor(text) if ":" in text or "." in text else _switch(text)


def _number(text: str) -> float:
    number = 0.0 if text.lower() in _NO_LIMIT else float(text)
    if math.isnan(number):
        raise ValueError
    return number


def _rate(text: str) -> float | None:
    rate = _number(text)
    if not 0 <= rate <= 1:
        raise ValueError
    if rate == 0 and text.lower() not in _NO_LIMIT:
        warn_once(
            "EVALSHIFT_SAMPLE_RATE=0 turns sampling off, so every run is kept. "
            "To keep none, unset EVALSHIFT_CAPTURE."
        )
    return rate or None


def _age(text: str) -> float | None:
    age = _number(text)
    return age if 0 < age < math.inf else None


def _count(text: str) -> int | None:
    count = _age(text)
    if count is not None and not count.is_integer():
        raise ValueError
    return None if count is None else int(count)


class Variable(NamedTuple):
    name: str
    parse: Callable[[str], Any]
    expected: str = ""


VARIABLES = {
    "suite": Variable("EVALSHIFT_SUITE", check_suite, "a short, printable name other than 'overall'"),
    "code_version": Variable("EVALSHIFT_CODE_VERSION", str),
    "sample_rate": Variable("EVALSHIFT_SAMPLE_RATE", _rate, "a number from 0 to 1"),
    "max_captures": Variable("EVALSHIFT_MAX_CAPTURES", _count, "a whole number"),
    "capture_ttl": Variable("EVALSHIFT_CAPTURE_TTL", _age, "a number of seconds"),
    "dedup": Variable("EVALSHIFT_DEDUP", _switch, "on or off"),
    "redact": Variable("EVALSHIFT_REDACT", _redact, "on, off or package.module:function"),
    "mask_key": Variable("EVALSHIFT_MASK_KEY", MaskKey),
    "layout": Variable(
        "EVALSHIFT_CAPTURE_LAYOUT", lambda text: check_layout(text.lower()), "conversation or flat"
    ),
    "store": Variable("EVALSHIFT_CAPTURE_STORE", str),
    "export_content": Variable("EVALSHIFT_EXPORT_CONTENT", _switch, "on or off"),
    "sdk_disabled": Variable("OTEL_SDK_DISABLED", lambda text: text.lower() == "true"),
}
"""By the field of `Settings` that each one sets."""


def read() -> tuple[dict[str, Any], dict[str, str]]:
    """Return the settings that the environment gives, and a complaint for each malformed one."""
    values, complaints = {}, {}
    for field, (name, parse, expected) in VARIABLES.items():
        text = os.environ.get(name)
        # An empty limit means no limit; any other empty variable is as good as unset.
        if text is None or not (text.strip() or parse in (_rate, _count, _age)):
            continue
        try:
            values[field] = parse(text.strip())
        except ValueError as error:
            pass_on_if_hosts(error)
            complaints[field] = f"{name} should be {expected}, so its default is used."
            warn_once(complaints[field])
    return values, complaints


def base_folder() -> str:
    """The absolute folder that holds `captures/` and `toolsets/`, as of now."""
    if named := os.environ.get("EVALSHIFT_DIR", "").strip():
        return os.path.abspath(os.path.expanduser(named))
    return f"{os.getcwd().rstrip(os.sep)}{os.sep}.evalshift"
