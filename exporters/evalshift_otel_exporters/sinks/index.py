"""A suite's index: the file through which its writers learn what each has written and deleted.

It is a cache. Lines are appended without a lock, and whatever it lacks is found again in the folder.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import orjson

from evalshift_otel._internal.guard import ignoring
from evalshift_otel._internal.jsonio import encode, fingerprint
from evalshift_otel.format import traits
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model.conversations import FOLDER
from evalshift_otel_exporters.sinks import atomic
from evalshift_otel_exporters.sinks.crowding import NO_CASE, Entry

CAPTURE_NAME = re.compile(rf"({FOLDER.pattern}/)?cap_[^/\\\0]*\.json")
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_TAIL_BYTES = 256


class Deleted(NamedTuple):
    name: str


class Cut(NamedTuple):
    """See `Crowd.cut`."""

    conversation: str


Change = Entry | Deleted | Cut


class Look(NamedTuple):
    index_changed: bool
    """Since we last appended to it."""
    folder_changed: bool
    """In a way that the index does not hold."""


def entry_of(envelope: CaptureEnvelope, name: str, written: int) -> Entry:
    events = envelope.trace.events
    path = _digest(traits.run_path(events)._replace(decisions=())) if traits.gives_case(events) else NO_CASE
    created = int(envelope.created_at.timestamp()) * 10**9
    return Entry(name, written, created, path, traits.is_imported(events))


@lru_cache(maxsize=256)
def _digest(path: traits.RunPath) -> str:
    return "+".join(
        [fingerprint([*path[:3]])[:8].hex(), *(fingerprint(tool)[:4].hex() for tool in path.tools)]
    )


class Index:
    """`captures/.<suite>.index`, with one JSON list for each change. No method raises `OSError`."""

    def __init__(self, suite_folder: str) -> None:
        self._folder = suite_folder
        captures, _, suite = suite_folder.rpartition(os.sep)
        self._file = f"{captures}{os.sep}.{suite}.index"
        self._start_over()

    def _start_over(self) -> None:
        self.lines = self._position = 0
        self._tail = b""
        self._as_left: tuple[int, int, int] | None = None

    def look(self) -> Look:
        """Writers append last of all, so a folder that changed later was changed by something else."""
        with ignoring(OSError):
            folder, file = os.stat(self._folder), os.stat(self._file)
            return Look(_version(file) != self._as_left, folder.st_mtime_ns > file.st_mtime_ns)
        return Look(index_changed=True, folder_changed=True)

    def read(self) -> tuple[list[Change], bool]:
        """The changes since the last read, and whether they are of a new file, which replaces all before."""
        data = b""
        with ignoring(OSError), open(self._file, "rb", buffering=0) as file:
            file.seek(self._position - len(self._tail))
            data = file.readall()
        if not data.startswith(self._tail):
            self._start_over()
            return self.read()[0], True
        if data == self._tail:
            return [], False
        new = data[len(self._tail) : data.rfind(b"\n") + 1]
        self._advance(new)
        return list(_changes(new)), False

    def _advance(self, data: bytes) -> None:
        self.lines += data.count(b"\n")
        self._position += len(data)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]

    def append(self, changes: Iterable[Change]) -> None:
        data = _lines(changes)
        with ignoring(OSError):
            descriptor = os.open(self._file, _APPEND, 0o666)
            try:
                os.write(descriptor, data)
                # If another writer came between, its lines and ours are left for the next read.
                if (file := os.fstat(descriptor)).st_size == self._position + len(data):
                    self._advance(data)
                    self._as_left = _version(file)
            finally:
                os.close(descriptor)

    def replace(self, changes: Iterable[Change]) -> None:
        data = _lines(changes)
        self.lines = 0  # Also if it fails, or every write would try again.
        with ignoring(OSError):
            atomic.write_file(self._file, data)
            self._start_over()
            self._advance(data)


def _version(file: os.stat_result) -> tuple[int, int, int]:
    return file.st_ino, file.st_size, file.st_mtime_ns


def _lines(changes: Iterable[Change]) -> bytes:
    return b"".join([encode([type(change).__name__, *change]) + b"\n" for change in changes])


def _changes(data: bytes) -> Iterator[Change]:
    """A damaged line is passed over, and so is one that names anything but a capture."""
    for line in data.splitlines():
        try:
            fields = orjson.loads(line)
        except orjson.JSONDecodeError:
            continue
        match fields:
            case ["Entry", str(name), int(), int(), str(), bool()] if CAPTURE_NAME.fullmatch(name):
                yield Entry(*fields[1:])
            case ["Deleted", str(name)]:
                yield Deleted(name)
            case ["Cut", str(conversation)]:
                yield Cut(conversation)
