"""Folders for what users said, which neither other accounts nor git should pick up."""

from __future__ import annotations

import os

from evalshift_otel._internal.guard import ignoring
from evalshift_otel_exporters.sinks import atomic

_IGNORE_EVERYTHING = b"# Written by evalshift-otel: this folder is private, and stays out of git.\n*\n"


def make_private_folder(folder: str) -> None:
    """Make `folder`, for its owner alone, with a `.gitignore` that hides all of it. May raise `OSError`.

    One that exists keeps its mode, and its own `.gitignore`. That costs one system call, so call this before
    each write: the folder may have been deleted since the last.
    """
    ignore_file = f"{folder}{os.sep}.gitignore"
    if os.access(ignore_file, os.F_OK):
        return
    atomic.make_folder(folder, 0o700)
    with ignoring(OSError):  # A shared folder may let us write only below it.
        atomic.write_file(ignore_file, _IGNORE_EVERYTHING)
