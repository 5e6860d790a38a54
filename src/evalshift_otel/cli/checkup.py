"""What `doctor` finds out about our own settings, and the place that captures go."""

from __future__ import annotations

import difflib
import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from evalshift_otel.cli.terminal import counted
from evalshift_otel.settings import environment, gate
from evalshift_otel.settings.configuration import Settings, SinkConfigurationError, settings
from evalshift_otel.settings.masking import NamedRedactor
from evalshift_otel_exporters.envelope.masking import key
from evalshift_otel_exporters.sinks import layout
from evalshift_otel_exporters.sinks.buckets import spool, uri

_DIR = "EVALSHIFT_DIR"
_MOVE_DIR = f"Point {_DIR} at a folder that the application can write to."
_OURS = {field: v.name for field, v in environment.VARIABLES.items() if v.name.startswith("EVALSHIFT_")}
_NONE_MEANS = {
    "suite": "the agent's or service's name",
    "code_version": "service.version",
    "sample_rate": "all",
    "store": "none",
    "mask_key": "keys/mask.key",
}


class Diagnosis(NamedTuple):
    level: Literal["ok", "note", "warning", "problem"]
    """With a problem, nothing is written at all."""
    text: str
    fix: str = ""
    command: str = ""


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
    if field in ("store", "mask_key") and value is not None:
        return "set (not shown)"  # A mistyped URI may hold a key.
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value) if value else _NONE_MEANS.get(field, "no limit")


def findings() -> Iterator[Diagnosis]:
    yield _gate()
    store = settings().store
    yield from _folder() if store is None else _bucket(store)
    yield from _settings()
    yield from _masking()
    yield _cli()


def _gate() -> Diagnosis:
    if gate.is_open():
        return Diagnosis("ok", "Capture is on.")
    word = variable(gate.VARIABLE).lower()
    why = f", because {gate.VARIABLE} is not one of 1, true, yes, on" if word and word not in gate.OFF else ""
    return Diagnosis("problem", f"Capture is off{why}.", f"Set {gate.VARIABLE}=1 where the application runs.")


def _write_fault(folder: Path) -> str:
    """Why nothing can be written in `folder`, or "". Unlike `os.access`, a trial meets every refusal."""
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(b"0")
    except OSError as error:
        return str(error.strerror)
    return ""


def _folder() -> Iterator[Diagnosis]:
    base = Path(environment.base_folder())
    captures = base / "captures"
    if fault := _write_fault(captures) or _write_fault(base / "toolsets"):
        yield Diagnosis("problem", f"Captures cannot be written to {base}: {fault}.", _MOVE_DIR)
        return
    yield Diagnosis(
        "ok", f"Captures go to {base}, which {'is writable' if base.exists() else 'can be made'}."
    )
    if os.name == "posix" and captures.exists() and captures.stat().st_mode & 0o055:
        yield Diagnosis(
            "warning",
            f"Other accounts on this machine can read {captures}.",
            "Unless you share it on purpose:",
            f"chmod 700 {shlex.quote(str(captures))}",
        )


def _bucket(store: str) -> Iterator[Diagnosis]:
    try:
        uri.parse(store)
    except SinkConfigurationError as error:
        yield Diagnosis("problem", f"{_OURS['store']} cannot be used, so nothing is captured.", str(error))
        return
    yield Diagnosis("ok", "Captures go to a bucket. Access to it was not tried.")
    folders = spool.folders_for(store)
    yield from _spool_room(folders)
    stranded = [finding for folder in folders for finding in _stranded(folder)]
    folder, waiting, size = spool.backlog(store)
    if waiting:
        yield Diagnosis(
            "warning",
            f"Waiting for upload in {folder}: {counted(waiting, 'capture')}, {size / 1000:,.0f} kB.",
            "The next process that captures to this bucket sends them. If they stay, check its credentials.",
        )
    elif not stranded:
        yield Diagnosis("ok", "Nothing is waiting for upload.")
    yield from stranded


def _spool_room(folders: list[spool.Folder]) -> Iterator[Diagnosis]:
    usable = next((f for f in folders if not (f.is_foreign() or _write_fault(Path(f.path)))), None)
    if usable is None:
        text = f"Neither {_DIR} nor the temporary folder can hold captures until their upload."
        yield Diagnosis("problem", text, _MOVE_DIR)
    elif usable.is_full():
        text = f"The spool in {usable.path} is full, so new runs are lost."
        yield Diagnosis("problem", text, "Have its captures sent, or delete them.")


def _stranded(folder: spool.Folder) -> Iterator[Diagnosis]:
    """Entries that no process will send to this store until they are moved."""
    if rejected := folder.entries(rejected=True):
        yield Diagnosis(
            "warning",
            f"Rejected by the bucket, and kept in {folder.rejected}: {counted(len(rejected), 'capture')}.",
            "Delete them or, once the bucket or its proxy will take them, move them back:",
            _move(folder.rejected, folder.path),
        )
    for sibling in folder.siblings():
        if entries := sibling.entries():
            yield Diagnosis(
                "warning",
                f"Waiting for another store URI or endpoint in {sibling.path}: "
                f"{counted(len(entries), 'capture')}.",
                "They may be another application's. If they were meant for this bucket, move them:",
                _move(sibling.path, folder.path),
            )


def _move(source: str, target: str) -> str:
    """With `find`, since a full spool has more names than a command line can hold."""
    source, target = shlex.quote(source), shlex.quote(target)
    return f"mkdir -p {target} && find {source} -maxdepth 1 -name '*.entry' -exec mv {{}} {target} ';'"


def _settings() -> Iterator[Diagnosis]:
    for complaint in environment.read()[1].values():
        yield Diagnosis("warning", complaint, "Correct it, or unset it.")
    known = {name.removeprefix("EVALSHIFT_"): name for name in (gate.VARIABLE, _DIR, *_OURS.values())}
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
