"""The place that captures go: a folder, or a bucket and its spool."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from evalshift_otel.cli.checkup.diagnosis import Diagnosis
from evalshift_otel.cli.terminal import counted
from evalshift_otel.settings import environment
from evalshift_otel.settings.configuration import SinkConfigurationError, settings
from evalshift_otel_exporters.sinks.buckets import spool, uri

_MOVE_DIR = "Point EVALSHIFT_DIR at a folder that the application can write to."


def findings() -> Iterator[Diagnosis]:
    store = settings().store
    return _folder() if store is None else _bucket(store)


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
        yield Diagnosis(
            "problem",
            f"{environment.VARIABLES['store'].name} cannot be used, so nothing is captured.",
            str(error),
        )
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
        text = "Neither EVALSHIFT_DIR nor the temporary folder can hold captures until their upload."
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
