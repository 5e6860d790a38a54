"""Our own settings, and the CLI that is to read the captures."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator

from evalshift_otel.cli.checkup import destination
from evalshift_otel.cli.checkup.diagnosis import Diagnosis, variable
from evalshift_otel.settings import environment, switch
from evalshift_otel.settings.configuration import Settings, settings
from evalshift_otel.settings.environment import NamedRedactor
from evalshift_otel_exporters.masking import key
from evalshift_otel_exporters.sinks import layout

_DIR = "EVALSHIFT_DIR"
_OURS = {field: v.name for field, v in environment.VARIABLES.items() if v.name.startswith("EVALSHIFT_")}
_NONE_MEANS = {
    "suite": "the agent's or service's name",
    "code_version": "service.version",
    "sample_rate": "all",
    "store": "none",
    "mask_key": "keys/mask.key",
}


def settings_in_force() -> Iterator[tuple[str, str, str]]:
    """Each variable, the value in force, and where that came from."""
    values, complaints = environment.read()
    yield switch.VARIABLE, "on" if switch.is_on() else "off", _source(bool(variable(switch.VARIABLE)))
    yield _DIR, variable(_DIR) or ".evalshift", _source(bool(variable(_DIR)))
    for field, name in _OURS.items():
        source = "malformed" if field in complaints else _source(field in values)
        yield name, _shown(field, settings()), source


def _source(is_set: bool) -> str:
    return "environment" if is_set else "default"


def _shown(field: str, current: Settings) -> str:
    value = getattr(current, field)
    if field == "layout":
        return layout.effective_layout(None)
    if field in ("store", "mask_key") and value is not None:
        return "set (not shown)"  # A mistyped URI may hold a key.
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value) if value else _NONE_MEANS.get(field, "no limit")


def findings() -> Iterator[Diagnosis]:
    yield _gate()
    yield from destination.findings()
    yield from _settings()
    yield from _masking()
    yield _cli()


def _gate() -> Diagnosis:
    if switch.is_on():
        return Diagnosis("ok", "Capture is on.")
    word = variable(switch.VARIABLE).lower()
    why = (
        f", because {switch.VARIABLE} is not one of 1, true, yes, on"
        if word and word not in switch.OFF
        else ""
    )
    return Diagnosis(
        "problem", f"Capture is off{why}.", f"Set {switch.VARIABLE}=1 where the application runs."
    )


def _settings() -> Iterator[Diagnosis]:
    for complaint in environment.read()[1].values():
        yield Diagnosis("warning", complaint, "Correct it, or unset it.")
    known = {name.removeprefix("EVALSHIFT_"): name for name in (switch.VARIABLE, _DIR, *_OURS.values())}
    for name in sorted(os.environ.keys() - known.values()):
        prefix, _, rest = name.upper().partition("_")
        if prefix == "EVALSHIFT" and (meant := difflib.get_close_matches(rest, known, 1, 0.75)):
            yield Diagnosis("warning", f"{name} is not a setting.", f"Rename it to {known[meant[0]]}.")
    if (rate := settings().sample_rate or 1) < 1:
        text = f"Only {rate * 100:g}% of runs are kept."
        yield Diagnosis("note", text, f"Unset {_OURS['sample_rate']} to keep all.")


def _masking() -> Iterator[Diagnosis]:
    current, base = settings(), environment.base_folder()
    if not current.redact:
        text = "Emails, keys, card numbers and the like are written unmasked."
        yield Diagnosis("warning", text, f"Unset {_OURS['redact']}.")
    elif isinstance(current.redact, NamedRedactor):
        try:
            current.redact.load()
        except ImportError as error:
            yield Diagnosis("problem", "The redactor cannot be used, so nothing is captured.", str(error))
    elif current.mask_key is None:
        fix = f"Give all writers the same secret in {_OURS['mask_key']}."
        if os.path.exists(path := key.key_path(base)) and not key.stored_key(base):
            text = f"{path} cannot be read, so each process masks the same value differently."
            yield Diagnosis("warning", text, fix)
        elif current.store is not None:
            yield Diagnosis("note", "Each machine masks the same value differently.", fix)


def _cli() -> Diagnosis:
    version, upgrade = layout.cli_version(), "pip install --upgrade 'evalshift>=1.6'"
    if version is None:
        text = "The evalshift CLI is not in this environment. Wherever it runs, it must be 1.6 or later."
        return Diagnosis("note", text)
    if not layout.cli_is_too_old():
        return Diagnosis("ok", f"The evalshift CLI {version} is installed.")
    effect = (
        "captures are written flat" if layout.effective_layout(None) == "flat" else "it misses those turns"
    )
    text = f"The evalshift CLI {version} cannot see conversation folders, so {effect}."
    return Diagnosis("warning", text, upgrade)
