"""The default sink, which writes files under `EVALSHIFT_DIR`, and the layout that buckets mirror."""

from __future__ import annotations

import os
import re
import sys
from functools import cache
from pathlib import Path

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.guard import ignoring, reraise_if_application
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.format.paths import suite_folder, toolset_path
from evalshift_otel.model import reasons
from evalshift_otel.settings import environment
from evalshift_otel.settings.arguments import check_layout
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.sinks import atomic, retention

_FIRST_CLI_WITH_FOLDERS = (1, 6)
_CLI_METADATA = re.compile(r"evalshift-([^-]+)\.dist-info")


class FileSink:
    """Writes under `base`, by default `EVALSHIFT_DIR`, and keeps each suite within its cap and age.

    `layout` is "conversation" or "flat", and beats `EVALSHIFT_CAPTURE_LAYOUT`.
    """

    def __init__(self, base: str | os.PathLike[str] | None = None, *, layout: str | None = None) -> None:
        self._base = base
        self._layout = check_layout(layout)

    def base_folder(self) -> str:
        return environment.base_folder() if self._base is None else os.path.abspath(self._base)

    def write(self, envelope: CaptureEnvelope) -> Path | None:
        """Return the capture's absolute path, or None (counted, with a warning) on an `OSError`."""
        path = self.store_version(envelope, False)
        return Path(path) if path else None

    def store_version(self, envelope: CaptureEnvelope, is_early: bool) -> str | None:
        """An early copy is a file like any other. Only a revision replaces a file."""
        data = capture_bytes(envelope)
        try:
            base = self.base_folder()
            for toolset in envelope.toolsets:
                # The CLI's `capture clean` may have removed the toolset's file since the last write.
                sidecar = f"{base}/{toolset_path(toolset.ref)}".replace("/", os.sep)
                if not os.access(sidecar, os.F_OK):
                    atomic.write_file(sidecar, toolset.to_json(), mode=0o666)  # Toolsets get committed.
                    atomic.swept(os.path.dirname(sidecar), most=1000)
            path = f"{base}/{capture_path(envelope, self._layout)}".replace("/", os.sep)
            if envelope.revision or not os.access(path, os.F_OK):
                suite, name = retention.suites.holding(path)
                suite.write(envelope, path, name, data)
        except OSError as error:
            reraise_if_application(error)
            outcomes.count("lost", reasons.SINK_FAILED, f"({error.strerror})")
            return None
        return path

    def remove(self, path: str | Path) -> None:
        """Take away a capture that `write` has returned. This works on a full disk too."""
        suite, name = retention.suites.holding(str(path))
        suite.remove(name)


@cache
def cli_version() -> str | None:
    """The version of the `evalshift` CLI in this environment, if there is one.

    `importlib.metadata` would swallow whatever the application's signal handler raises as it searches.
    """
    for folder in sys.path:
        with ignoring(OSError):
            for name in os.listdir(folder or "."):
                if installed := _CLI_METADATA.fullmatch(name):
                    return installed[1]
    return None


def cli_is_too_old() -> bool:
    release = re.match(r"v?(\d+)(?:\.(\d+))?", cli_version() or "")
    return release is not None and (int(release[1]), int(release[2] or 0)) < _FIRST_CLI_WITH_FOLDERS


def effective_layout(chosen: str | None) -> str:
    if layout := chosen or settings().layout:
        return layout
    if not cli_is_too_old():
        return "conversation"
    outcomes.warn_once(
        "The installed evalshift CLI is older than 1.6 and cannot see conversation folders, so captures are "
        "written flat. Upgrade it, or set EVALSHIFT_CAPTURE_LAYOUT."
    )
    return "flat"


def capture_path(envelope: CaptureEnvelope, layout: str | None) -> str:
    """The capture's path under the base folder or prefix, given the sink's own `layout`."""
    folder = envelope.conversation_folder
    below = f"{folder}/" if folder and effective_layout(layout) != "flat" else ""
    return f"captures/{suite_folder(envelope.suite)}/{below}{suite_folder(envelope.capture_id)}.json"


def capture_bytes(envelope: CaptureEnvelope) -> bytes:
    data = envelope.to_json()
    if len(data) > limits.BYTES_PER_RUN:
        raise outcomes.Refused(reasons.TOO_LARGE)
    return data
