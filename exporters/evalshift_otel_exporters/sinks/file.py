"""The default sink: files under `EVALSHIFT_DIR`."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import reraise_if_application
from evalshift_otel.format import paths
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import FOLDER
from evalshift_otel.settings import environment
from evalshift_otel.settings.checks import check_layout
from evalshift_otel_exporters.sinks import atomic, layout, retention


class FolderSink:
    """Writes captures and their toolsets, each whole. Only a revision replaces a file; none is deleted."""

    _has_limits = False

    def __init__(self, base: str | os.PathLike[str] | None = None, *, layout: str | None = None) -> None:
        self._base = base
        self._layout = check_layout(layout)

    def base_folder(self) -> str:
        return environment.base_folder() if self._base is None else os.path.abspath(self._base)

    def write(self, envelope: CaptureEnvelope) -> Path | None:
        """Return the capture's absolute path, or None (counted, with a warning) on an `OSError`."""
        data = layout.capture_bytes(envelope)
        try:
            base = self.base_folder()
            for toolset in envelope.toolsets:
                # The CLI's `capture clean` may have removed the toolset's file since the last write.
                sidecar = f"{base}/{paths.toolset_path(toolset.ref)}".replace("/", os.sep)
                if not os.access(sidecar, os.F_OK):
                    _write_sidecar(sidecar, toolset.to_json())
            path = f"{base}/{layout.capture_path(envelope, self._layout)}".replace("/", os.sep)
            if envelope.revision or not os.access(path, os.F_OK):
                suite, name = _in_suite(path)
                suite.write(envelope, name, data, self._has_limits)
        except OSError as error:
            reraise_if_application(error)
            outcomes.count("lost", reasons.SINK_FAILED, f"({error.strerror})")
            return None
        return Path(path)

    def remove(self, path: Path) -> None:
        """Take away a capture that `write` has returned. This works on a full disk too."""
        suite, name = _in_suite(str(path))
        suite.remove(name)


class FileSink(FolderSink):
    """Writes under `base`, by default `EVALSHIFT_DIR`, and keeps each suite within its cap and age.

    `layout` is "conversation" or "flat", and beats `EVALSHIFT_CAPTURE_LAYOUT`.
    """

    _has_limits = True


class ImportSink(FolderSink):
    """Marks each capture as imported, so that retention neither counts nor deletes it."""

    def write(self, envelope: CaptureEnvelope) -> Path | None:
        for event in envelope.trace.events[:1]:
            event.metadata.setdefault("evalshift", {})["imported"] = True
        return super().write(envelope)


def _in_suite(path: str) -> tuple[retention.SuiteFolder, str]:
    """A capture's suite, and its name below the suite's folder."""
    folder, _, name = path.rpartition(os.sep)
    above, _, last = folder.rpartition(os.sep)
    if FOLDER.fullmatch(last) and os.path.basename(os.path.dirname(above)) == "captures":
        folder, name = above, f"{last}/{name}"
    return retention.suites.by_folder.setdefault(folder, retention.SuiteFolder), name


def _write_sidecar(path: str, data: bytes) -> None:
    atomic.write_file(path, data, mode=0o666)  # Toolsets get committed, so they are not private.
    with os.scandir(os.path.dirname(path)) as entries:
        for entry in itertools.islice(entries, 1000):
            atomic.sweep(entry)
