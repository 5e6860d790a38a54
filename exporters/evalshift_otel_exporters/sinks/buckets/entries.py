"""What is done with one entry of the spool, by its path or its content. `spool` describes the format."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import orjson

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import reraise_if_application
from evalshift_otel_exporters.sinks.atomic import make_folder

REJECTED_FOLDER = "rejected"

Objects = list[tuple[str, bytes]]
"""Paths under the prefix, each with its content, in the order of upload."""


@contextmanager
def claim(path: str) -> Iterator[bytes | None]:
    """Hold an entry against other processes, and give its content: None if one has it, or has sent it."""
    try:
        file = open(path, "r+b")  # noqa: SIM115
    except FileNotFoundError:
        yield None
        return
    with file:
        if sys.platform == "win32":  # An open file cannot be removed there. At worst it is sent twice.
            data = file.read()
            file.close()
            yield data
        else:
            yield file.read() if _lock(file) and is_waiting(path) else None


def _lock(file: BinaryIO) -> bool:
    """Unlike `flock`, this lock does not pass to a forked child, so it ends with the process that took it."""
    try:
        os.lockf(file.fileno(), os.F_TLOCK, 0)
    except OSError as error:
        reraise_if_application(error)
        # On a file system without locks an entry may be sent twice, which is harmless.
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def strike(path: str, data: bytes) -> int:
    """Note a rejection in the claimed entry, where later processes see it too. Returns their number."""
    with open(path, "r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(b"\n")
    return len(data) - len(data.rstrip(b"\n")) + 1


def set_aside(path: str) -> None:
    make_folder(os.path.dirname(_aside(path)))
    os.replace(path, _aside(path))


def is_waiting(path: str) -> bool:
    return os.access(path, os.F_OK)  # `os.path.exists` would swallow the application's `TimeoutError`.


def is_set_aside(path: str) -> bool:
    return os.access(_aside(path), os.F_OK)


def _aside(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, REJECTED_FOLDER, name)


def objects_in(data: bytes) -> Objects | None:
    """An entry's objects, or None if it is damaged."""
    try:
        return [(item["path"], item["text"].encode()) for item in orjson.loads(data)["objects"]] or None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def predecessor(path: str, data: bytes) -> str | None:
    """For an entry that is not damaged: None unless it is a revision, and then the entry before it, or ""."""
    name = orjson.loads(data).get("replaces")
    return None if name is None else name and os.path.join(os.path.dirname(path), os.path.basename(str(name)))


def is_held(path: str) -> bool:
    return 0 < int(os.path.basename(path)[:20]) - time.time_ns() <= limits.SILENCE_SECONDS * 1e9
