"""What `doctor` finds out about our own settings, the place that captures go, and the libraries around."""

from __future__ import annotations

import difflib
import os
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from evalshift_otel import environment, gate, wiring
from evalshift_otel.cli.terminal import counted
from evalshift_otel.config import Settings, SinkConfigurationError, settings
from evalshift_otel_exporters.buckets import spool, uri
from evalshift_otel_exporters.sinks import layout

_DIR = "EVALSHIFT_DIR"
_OURS = {field: v.name for field, v in environment.VARIABLES.items() if v.name.startswith("EVALSHIFT_")}
_NONE_MEANS = {
    "suite": "the agent's or service's name",
    "code_version": "service.version",
    "sample_rate": "all",
}


class Finding(NamedTuple):
    level: Literal["ok", "note", "warning", "problem"]
    """With a problem, nothing is written at all."""
    text: str
    fix: str = ""


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def settings_in_force() -> Iterator[tuple[str, str, str]]:
    """Each variable, the value in force, and where that came from."""
    values, complaints = environment.read()
    yield gate.VARIABLE, "on" if gate.is_open() else "off", _source(bool(variable(gate.VARIABLE)))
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
    if field == "store":
        return "none" if value is None else "set (not shown)"  # A mistyped URI may hold a key.
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value) if value else _NONE_MEANS.get(field, "no limit")


def findings() -> Iterator[Finding]:
    yield _gate()
    store = settings().store
    yield from [_folder()] if store is None else _bucket(store)
    yield from _settings()
    yield _cli()
    yield _libraries()


def _gate() -> Finding:
    if gate.is_open():
        return Finding("ok", "Capture is on.")
    word = variable(gate.VARIABLE).lower()
    why = f", because {gate.VARIABLE} is not one of 1, true, yes, on" if word and word not in gate.OFF else ""
    return Finding("problem", f"Capture is off{why}.", f"Set {gate.VARIABLE}=1 where the application runs.")


def _folder() -> Finding:
    base = Path(environment.base_folder())
    try:
        for folder in (base / "captures", base / "toolsets"):
            nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
            with tempfile.TemporaryFile(dir=nearest):  # Unlike `os.access`, this meets every refusal.
                pass
    except OSError as error:
        text = f"Captures cannot be written to {base}: {error.strerror}."
        return Finding("problem", text, f"Point {_DIR} at a folder that the application can write to.")
    return Finding("ok", f"Captures go to {base}, which {'is writable' if base.exists() else 'can be made'}.")


def _bucket(store: str) -> Iterator[Finding]:
    try:
        uri.parse(store)
    except SinkConfigurationError as error:
        yield Finding("problem", f"{_OURS['store']} cannot be used, so nothing is captured.", str(error))
        return
    yield Finding("ok", "Captures go to a bucket. Access to it was not tried.")
    folder, waiting, size = spool.backlog(store)
    if waiting:
        yield Finding(
            "warning",
            f"Waiting for upload in {folder}: {counted(waiting, 'capture')}, {size / 1000:,.0f} kB.",
            "The next process that captures to this bucket sends them. If they stay, check its credentials.",
        )
    else:
        yield Finding("ok", "Nothing is waiting for upload.")


def _settings() -> Iterator[Finding]:
    for complaint in environment.read()[1].values():
        yield Finding("warning", complaint, "Correct it, or unset it.")
    known = {name.removeprefix("EVALSHIFT_"): name for name in (gate.VARIABLE, _DIR, *_OURS.values())}
    for name in sorted(os.environ.keys() - known.values()):
        prefix, _, rest = name.upper().partition("_")
        if prefix == "EVALSHIFT" and (meant := difflib.get_close_matches(rest, known, 1, 0.75)):
            yield Finding("warning", f"{name} is not a setting.", f"Rename it to {known[meant[0]]}.")
    if (rate := settings().sample_rate or 1) < 1:
        text = f"Only {rate * 100:g}% of runs are kept."
        yield Finding("note", text, f"Unset {_OURS['sample_rate']} to keep all.")
    if not settings().redact:
        yield Finding("warning", "Emails and keys are written unmasked.", f"Unset {_OURS['redact']}.")


def _cli() -> Finding:
    version, upgrade = layout.cli_version(), "pip install --upgrade 'evalshift>=1.6'"
    if version is None:
        text = "The evalshift CLI is not in this environment. Wherever it runs, it must be 1.6 or later."
        return Finding("note", text)
    if not layout.cli_is_too_old():
        return Finding("ok", f"The evalshift CLI {version} is installed.")
    effect = (
        "captures are written flat" if layout.effective_layout(None) == "flat" else "it misses those turns"
    )
    text = f"The evalshift CLI {version} cannot see conversation folders, so {effect}."
    return Finding("warning", text, upgrade)


def _libraries() -> Finding:
    names = wiring.hookable_libraries()
    found = [f"{name} {d.version}" for name in names for d in list(metadata.distributions(name=name))[:1]]
    if found:
        return Finding("ok", f"Libraries that can be hooked: {', '.join(found)}.")
    return Finding(
        "note",
        f"No library that can be hooked is installed ({', '.join(names)}).",
        "Run this in the application's environment, or record calls with record_model_call().",
    )
