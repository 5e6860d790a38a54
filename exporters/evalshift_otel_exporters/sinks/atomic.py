"""Files that appear whole or not at all, and folders that only their owner can open."""

from __future__ import annotations

import itertools
import os
import re
import time
from contextlib import suppress

from evalshift_otel._internal.guard import ignoring
from evalshift_otel.settings.configuration import settings

_LEFTOVER = re.compile(r"\.evalshift-[0-9a-f-]+\.tmp")
_LEFTOVER_SECONDS = 600
_ATTEMPTS = 8
_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def capture_mode() -> int:
    """The mode of a new file that holds something of a capture. Its folder may be open to all."""
    return 0o666 if settings().share_captures else 0o600


def write_file(path: str, data: bytes, *, mode: int | None = None) -> int:
    """Write `path`, making its folders. Returns its modification time, in nanoseconds."""
    folder = path.rpartition(os.sep)[0]
    temporary = f"{folder}{os.sep}.evalshift-{os.urandom(12).hex()}.tmp"
    descriptor = _create(temporary, folder, mode or capture_mode())
    try:
        write_and_close(descriptor, data)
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


def write_and_close(descriptor: int, data: bytes) -> None:
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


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


def swept(folder: str, most: int | None = None) -> list[os.DirEntry[str]]:
    """List the folder, if it can be read, and remove what killed processes left of their writes."""
    items = []
    with ignoring(OSError), os.scandir(folder) as listing:
        items = list(itertools.islice(listing, most))
    for item in items:
        if _LEFTOVER.fullmatch(item.name):
            with ignoring(OSError):
                if item.stat().st_mtime < time.time() - _LEFTOVER_SECONDS:
                    os.unlink(item)
    return items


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
