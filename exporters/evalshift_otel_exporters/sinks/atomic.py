"""Files that appear whole or not at all, and folders that only their owner can open."""

from __future__ import annotations

import itertools
import os
import re
import time
from contextlib import suppress

from evalshift_otel._internal.guard import ignoring
from evalshift_otel.settings.configuration import settings

_LEFTOVER = re.compile(r"\.evalshift-[0-9a-f]+-\d+-\d+\.tmp")
_LEFTOVER_SECONDS = 600
_ATTEMPTS = 8
_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_host = os.urandom(6).hex()  # Containers that share a volume repeat each other's process ids.
_serial = itertools.count()


def capture_mode() -> int:
    """The mode of a new file that holds something of a capture. Its folder may be open to all."""
    return 0o666 if settings().share_captures else 0o600


def write_file(path: str, data: bytes, *, mode: int | None = None) -> int:
    """Write `path`, making its folders. Returns its modification time, in nanoseconds."""
    folder = path.rpartition(os.sep)[0]
    temporary = f"{folder}{os.sep}.evalshift-{_host}-{os.getpid()}-{next(_serial)}.tmp"
    descriptor = _create(temporary, folder, mode or capture_mode())
    try:
        try:
            written = os.write(descriptor, data)
            while written < len(data):
                written += os.write(descriptor, memoryview(data)[written:])
        finally:
            os.close(descriptor)
        # The kernel's own stamps tie within a few milliseconds, and retention goes by them.
        now = time.time_ns()
        with ignoring(OSError):
            os.utime(temporary, ns=(now, now))
        os.replace(temporary, path)
    except BaseException:
        with ignoring(OSError):
            os.unlink(temporary)
        raise
    return now


def _create(temporary: str, folder: str, mode: int) -> int:
    """Another process's retention may remove the folder for as long as it is empty."""
    for _ in range(_ATTEMPTS):
        try:
            return os.open(temporary, _FLAGS, mode)
        except FileNotFoundError:
            with suppress(FileNotFoundError):
                make_folder(folder)
    return os.open(temporary, _FLAGS, mode)


def make_folder(folder: str, mode: int = 0o777) -> None:
    """Make it, and those above it, if need be. `os.makedirs` would swallow an alarm's `TimeoutError`."""
    above = os.path.dirname(folder)
    if above not in ("", folder) and not os.access(above, os.F_OK):
        make_folder(above)
    with suppress(FileExistsError):
        os.mkdir(folder, mode)


def sweep(entry: os.DirEntry[str]) -> None:
    """Remove `entry` if it is what a killed process left of a write."""
    if _LEFTOVER.fullmatch(entry.name):
        with ignoring(OSError):
            if entry.stat().st_mtime < time.time() - _LEFTOVER_SECONDS:
                os.unlink(entry.path)


_IGNORE_EVERYTHING = b"# Written by evalshift-otel: this folder is private, and stays out of git.\n*\n"


def make_private_folder(folder: str, *, can_be_shared: bool = False) -> None:
    """Make `folder`, for its owner alone, with a `.gitignore` that hides all of it. May raise `OSError`.

    A folder that exists keeps its mode, and its own `.gitignore`. That costs one system call, so call this
    before each write: the folder may have been deleted since the last.
    """
    ignore_file = f"{folder}{os.sep}.gitignore"
    if os.access(ignore_file, os.F_OK):
        return
    make_folder(folder, 0o777 if can_be_shared and settings().share_captures else 0o700)
    with ignoring(OSError):  # A shared folder may let us write only below it.
        write_file(ignore_file, _IGNORE_EVERYTHING, mode=0o666)
