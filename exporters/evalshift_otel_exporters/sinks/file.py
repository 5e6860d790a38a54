"""The default sink: files under `EVALSHIFT_DIR`."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard, reraise_if_application
from evalshift_otel.format import paths
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model import reasons
from evalshift_otel.settings import environment
from evalshift_otel.settings.checks import check_layout
from evalshift_otel_exporters.sinks import atomic, layout, retention
from evalshift_otel_exporters.sinks.atomic import make_private_folder
from evalshift_otel_exporters.sinks.index import Index, entry_of


class FolderSink:
    """Writes captures and their toolsets, each whole. Only a revision replaces a file; none is deleted."""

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
            make_private_folder(_under(base, "captures"))
            for toolset in envelope.toolsets:
                # Looked for each time: the CLI's `capture clean` may have removed it.
                sidecar = _under(base, paths.toolset_path(toolset.ref))
                if not os.access(sidecar, os.F_OK):
                    self._write_sidecar(sidecar, toolset.to_json())
            path = _under(base, layout.capture_path(envelope, self._layout))
            if envelope.revision or not os.access(path, os.F_OK):
                self._write_capture(envelope, path, data)
        except OSError as error:
            reraise_if_application(error)
            outcomes.count("lost", reasons.SINK_FAILED, f"({error.strerror})")
            return None
        return Path(path)

    def _write_sidecar(self, path: str, data: bytes) -> None:
        atomic.write_file(path, data)
        with os.scandir(os.path.dirname(path)) as entries:
            for entry in itertools.islice(entries, 1000):
                atomic.sweep(entry)

    def _write_capture(self, envelope: CaptureEnvelope, path: str, data: bytes) -> None:
        atomic.write_file(path, data)


class FileSink(FolderSink):
    """Writes under `base`, by default `EVALSHIFT_DIR`, and keeps each suite within its cap and age.

    `layout` is "conversation" or "flat", and beats `EVALSHIFT_CAPTURE_LAYOUT`.
    """

    def _write_capture(self, envelope: CaptureEnvelope, path: str, data: bytes) -> None:
        folder, name = _split_at_suite(envelope, path)
        suite = retention.suites[folder]
        if retention.has_limits():
            suite.before_write()
            modified = atomic.write_file(path, data)
            with guard:
                suite.wrote(entry_of(envelope, name, modified))
        else:
            atomic.write_file(path, data)
            suite.sweep_once()


class ImportSink(FolderSink):
    """Marks each capture as imported, so that retention neither counts nor deletes it."""

    def write(self, envelope: CaptureEnvelope) -> Path | None:
        for event in envelope.trace.events[:1]:
            event.metadata.setdefault("evalshift", {})["imported"] = True
        return super().write(envelope)

    def _write_capture(self, envelope: CaptureEnvelope, path: str, data: bytes) -> None:
        modified = atomic.write_file(path, data)
        # Or the next process that records into the suite would have to read every imported file.
        folder, name = _split_at_suite(envelope, path)
        Index(folder).append([entry_of(envelope, name, modified)])


def _split_at_suite(envelope: CaptureEnvelope, path: str) -> tuple[str, str]:
    """The suite's folder, and the capture's name below it."""
    above, folder, name = path.rsplit(os.sep, 2)
    if folder == envelope.conversation_folder:
        return above, f"{folder}/{name}"
    return f"{above}{os.sep}{folder}", name


def _under(base: str, relative: str) -> str:
    return f"{base}/{relative}".replace("/", os.sep)
