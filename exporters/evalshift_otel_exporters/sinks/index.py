"""A suite's index: the file through which its writers learn what each has written and deleted.

The index is a cache. Lines are appended without a lock, and whatever it lacks is found again in the folder.
"""

from __future__ import annotations

import os
from contextlib import suppress

import orjson

from evalshift_otel._internal.guard import ignoring
from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel_exporters.sinks import atomic

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_TAIL_BYTES = 256


class Index:
    """`captures/.<suite>.index`, with one JSON list for each change. No method raises `OSError`."""

    def __init__(self, suite_folder: str) -> None:
        captures, _, suite = suite_folder.rpartition(os.sep)
        self._file = f"{captures}{os.sep}.{suite}.index"
        self.modified = 0
        """The file's time at the last `read`, in nanoseconds."""
        self._start_over()

    def _start_over(self) -> None:
        self.lines = self._position = 0
        self._tail = self._appended = b""

    def read(self) -> tuple[list[Json], bool]:
        """The changes since the last read, and whether they are of a new file, which replaces all before.

        This writer's own changes are among them only if another writer has appended too.
        """
        appended, self._appended, self.modified, data = self._appended, b"", 0, b""
        with ignoring(OSError):
            status = os.stat(self._file)
            self.modified = status.st_mtime_ns
            if status.st_size == self._position + len(appended):
                self._advance(appended)
                return [], False
            with open(self._file, "rb", buffering=0) as file:
                file.seek(self._position - len(self._tail))
                data = file.readall()
        if not data.startswith(self._tail):
            self._start_over()
            return self.read()[0], True
        new = data[len(self._tail) : data.rfind(b"\n") + 1]
        self._advance(new)
        changes = []
        for line in new.splitlines():
            with suppress(orjson.JSONDecodeError):
                changes.append(orjson.loads(line))
        return changes, False

    def _advance(self, data: bytes) -> None:
        self.lines += data.count(b"\n")
        self._position += len(data)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]

    def append(self, changes: list[Json]) -> None:
        data = b"\n".join([*map(encode, changes), b""])
        with ignoring(OSError):
            descriptor = os.open(self._file, _APPEND, atomic.capture_mode())
            try:
                os.write(descriptor, data)
            finally:
                os.close(descriptor)
            self._appended += data

    def replace(self, changes: list[Json]) -> None:
        data = b"\n".join([*map(encode, changes), b""])
        self.lines = 0  # Also if the write fails, or every later one would try again.
        with ignoring(OSError):
            atomic.write_file(self._file, data)
            self._start_over()
            self._advance(data)
