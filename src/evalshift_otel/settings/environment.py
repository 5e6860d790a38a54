"""Settings as people type them into environment variables."""

from __future__ import annotations

import math
import os
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from evalshift_otel._internal.guard import reraise_if_application
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel.settings import switch
from evalshift_otel.settings.arguments import Redactor, check_layout, check_suite


class MaskKey:
    """It does not show itself when printed, so the settings can be."""

    def __init__(self, text: str) -> None:
        self.secret = text.encode(errors="surrogateescape")

    def __repr__(self) -> str:
        return "(hidden)"


class NamedRedactor:
    """`package.module:function`. It is imported on first use, when the application has set up its paths."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._function: Redactor | None = None
        self._lasting_fault: str | None = None

    def __repr__(self) -> str:
        return self._name

    def __call__(self, value: Any) -> Any:
        try:
            function = self.load()
        except ImportError as error:
            warn_once(f"{error} Nothing is written until that is mended.")
            raise
        return function(value)

    def load(self) -> Redactor:
        """Raises `ImportError`, with a message for the user."""
        fault = self._lasting_fault if self._function or self._lasting_fault else self._import()
        if self._function is None:
            raise ImportError(
                f"EVALSHIFT_REDACT={self._name} cannot be loaded ({fault}). "
                "It should be package.module:function, in a module that is installed or on PYTHONPATH."
            )
        return self._function

    def _import(self) -> str | None:
        """Returns what is wrong, if anything."""
        name = _without_second_main(self._name)
        try:
            found = pkgutil.resolve_name(name)
        except (Exception, SystemExit) as error:
            if not isinstance(error, SystemExit):  # As from a script that parses its arguments on import.
                reraise_if_application(error)
            fault = (
                f"no module {error.name}" if isinstance(error, ModuleNotFoundError) else type(error).__name__
            )
            # A module that failed is not run again. One that is half imported may yet define the function.
            self._lasting_fault = None if name.partition(":")[0] in sys.modules else fault
            return fault
        self._function = found if callable(found) else None
        return None if self._function else "not a function"


def _without_second_main(name: str) -> str:
    """Importing the running script by its name would run the application a second time."""
    module, _, function = name.partition(":")
    main = sys.modules.get("__main__")
    spec = getattr(main, "__spec__", None)
    running = spec.name if spec else Path(getattr(main, "__file__", None) or "").stem
    return f"__main__:{function}" if module == running else name


_NO_LIMIT = frozenset({"", "none", "unlimited", "off"})


def _switch(text: str) -> bool:
    if text.lower() not in switch.ON | switch.OFF:
        raise ValueError
    return text.lower() in switch.ON


def _redact(text: str) -> bool | NamedRedactor:
    return NamedRedactor(text) if ":" in text or "." in text else _switch(text)


def parse_share(text: str) -> float:
    """A share as people type it: `0.1`, `0,1` or `10%`. Raises `ValueError`."""
    return float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)


def _rate(text: str) -> float | None:
    if text == "0":
        warn_once(
            "EVALSHIFT_SAMPLE_RATE=0 turns sampling off, so every run is kept. To keep none, set it to 0%."
        )
    if text.lower() in _NO_LIMIT | {"0"}:
        return None
    rate = parse_share(text)
    if not 0 <= rate <= 1:
        raise ValueError
    return rate


def _age(text: str) -> float | None:
    age = 0.0 if text.lower() in _NO_LIMIT else float(text)
    if math.isnan(age):
        raise ValueError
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
    "sample_rate": Variable("EVALSHIFT_SAMPLE_RATE", _rate, "a number from 0 to 1, or a percentage"),
    "max_captures": Variable("EVALSHIFT_MAX_CAPTURES", _count, "a whole number"),
    "capture_ttl": Variable("EVALSHIFT_CAPTURE_TTL", _age, "a number of seconds"),
    "dedup": Variable("EVALSHIFT_DEDUP", _switch, "on or off"),
    "redact": Variable("EVALSHIFT_REDACT", _redact, "on, off or package.module:function"),
    "mask_key": Variable("EVALSHIFT_MASK_KEY", MaskKey),
    "layout": Variable(
        "EVALSHIFT_CAPTURE_LAYOUT", lambda text: check_layout(text.lower()), "conversation or flat"
    ),
    "store": Variable("EVALSHIFT_CAPTURE_STORE", str),
    "share_captures": Variable("EVALSHIFT_SHARE_CAPTURES", _switch, "on or off"),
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
        except ValueError:
            complaints[field] = f"{name} should be {expected}, so its default is used."
            warn_once(complaints[field])
    return values, complaints


def base_folder() -> str:
    """The absolute folder that holds `captures/` and `toolsets/`, as of now."""
    if named := os.environ.get("EVALSHIFT_DIR", "").strip():
        return os.path.abspath(os.path.expanduser(named))
    return f"{os.getcwd().rstrip(os.sep)}{os.sep}.evalshift"
