"""Whether turns go into conversation folders, and the files that a capture makes."""

from __future__ import annotations

import os
import re
import sys
from functools import cache

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import ignoring
from evalshift_otel._internal.outcomes import Refused, warn_once
from evalshift_otel.format import paths
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model import reasons
from evalshift_otel.settings.configuration import settings

_FIRST_CLI_WITH_FOLDERS = (1, 6)
_CLI_METADATA = re.compile(r"evalshift-([^-]+)\.dist-info")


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
    warn_once(
        "The installed evalshift CLI is older than 1.6 and cannot see conversation folders, so captures are "
        "written flat. Upgrade it, or set EVALSHIFT_CAPTURE_LAYOUT."
    )
    return "flat"


def capture_path(envelope: CaptureEnvelope, layout: str | None) -> str:
    """The capture's path under the base folder or prefix, given the sink's own `layout`."""
    folder = envelope.conversation_folder
    if folder and effective_layout(layout) == "flat":
        folder = None
    return paths.capture_path(envelope.suite, folder, envelope.capture_id)


def capture_bytes(envelope: CaptureEnvelope) -> bytes:
    data = envelope.to_json()
    if len(data) > limits.BYTES_PER_RUN:
        raise Refused(reasons.TOO_LARGE)
    return data
