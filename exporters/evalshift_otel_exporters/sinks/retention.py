"""Keeps a suite's folder within its cap and age. A write reads the end of the index, and not the folder."""

from __future__ import annotations

import logging
import math
import os
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import orjson

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard, ignoring, reraise_if_application
from evalshift_otel._internal.jsonio import Json, encode, parse
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.format.paths import toolset_path
from evalshift_otel.format.reading import load_envelope
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import FOLDER
from evalshift_otel.model.toolsets import Toolset
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.sinks import atomic, marks
from evalshift_otel_exporters.sinks.eviction import Entry, EvictionPolicy
from evalshift_otel_exporters.sinks.off_loop import storage

CAPTURE_NAME = re.compile(rf"({FOLDER.pattern}/)?cap_[^/\\\0]*\.json")
RESCAN_SECONDS = 5.0
"""The least time between two listings of a folder that something else keeps changing."""
_READ_PAST_CAP, _READ_AT_EXIT = 100, 1000
"""Of the captures that the index lacks, a write reads those that fit and this many more. The rest wait."""
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_TAIL_BYTES = 256


class Index:
    """`captures/.<suite>.index`, through which writers learn what each has written and deleted.

    Each change is a JSON list, appended without a lock. The file is a cache: whatever it lacks is found again
    in the folder. No method raises `OSError`.
    """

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


class SuiteFolder:
    def __init__(self, folder: str) -> None:
        self._folder, self._base = folder, os.path.dirname(os.path.dirname(folder))
        self._lock = threading.RLock()  # A plain one, made before gevent patches, could stop its hub.
        self._has_written = self._has_deleted = self._is_limited = False
        self._start_over()

    def _start_over(self) -> None:
        self._index = Index(self._folder)
        self._policy = EvictionPolicy()
        self._imported: dict[str, Entry] = {}
        self._listed_at = -math.inf
        self._needs_listing = True
        self._unread: list[tuple[int, str]] = []
        """The time and name of each capture that the index lacks, the oldest last."""

    def write(self, envelope: CaptureEnvelope, name: str, data: bytes, has_limits: bool) -> None:
        """Write the capture, and delete what no longer fits. May raise `OSError`."""
        path, changed = f"{self._folder}/{name}".replace("/", os.sep), math.inf
        try:  # Afterwards, our own write would hide that something else made a change.
            changed = os.stat(self._folder).st_mtime_ns
        except OSError as error:
            reraise_if_application(error)
        if changed == math.inf or not self._has_written:
            atomic.make_private_folder(os.path.dirname(self._folder), can_be_shared=True)
        written, limits = atomic.write_file(path, data), settings()
        with guard:
            envelope.marks = marks.of_capture(envelope, self._base)
            entry = Entry.of(envelope, name, written, envelope.marks)
            if entry.imported:  # Or the next process that records here would have to read every import.
                Index(self._folder).append([["Capture", *entry]])
            elif has_limits and (limits.max_captures, limits.capture_ttl) != (None, None):
                self._is_limited = True
                self._update(entry, changed, _READ_PAST_CAP)
            elif not self._has_written:
                for _ in _listing(self._folder, {}):  # A listing sweeps away what killed writers left.
                    pass
        self._has_written = True

    def remove(self, name: str) -> None:
        with self._lock:
            if self._delete(name) and self._is_limited:
                self._policy.remove(name)
                self._index.append([["Deleted", name]])

    def finish(self) -> None:
        """Writers that end together may each have missed the other's last capture."""
        if self._is_limited and os.access(self._folder, os.F_OK):
            self._listed_at = -math.inf
            self._update(None, math.inf, _READ_AT_EXIT)

    def _update(self, written: Entry | None, folder_changed: float, may_read: int) -> None:
        """Catch up with other writers, note the new capture, and bring the suite within its limits."""
        with self._lock:
            try:
                self._catch_up()
                changes: list[Json] = []
                if written:
                    self._imported.pop(written.name, None)
                    self._policy.add(written)
                    changes.append(["Capture", *written])
                # Writers append last of all, so a folder that changed later was changed by something else.
                self._needs_listing |= folder_changed > self._index.modified
                if self._needs_listing and time.monotonic() - self._listed_at >= RESCAN_SECONDS:
                    changes += self._compare_with_folder()
                if self._unread:
                    changes += self._read_some(may_read)
                self._index.append([*changes, *self._trim()])
                if self._index.lines > 4 * (len(self._policy.entries) + len(self._imported)) + 256:
                    self._rewrite_index()
            except BaseException:  # A KeyboardInterrupt, say, may have left a change half made.
                self._start_over()
                raise

    def _catch_up(self) -> None:
        changes, replaced = self._index.read()
        if replaced and not changes:  # The index was deleted, perhaps with the captures.
            self._start_over()
        elif replaced:  # The new index may lack what was appended meanwhile, or be an old copy.
            self._policy, self._imported, self._needs_listing = EvictionPolicy(), {}, True
        for change in changes:
            self._apply(change)

    def _apply(self, change: Json) -> None:
        """Our own changes may come back from the index, and the second time must change nothing.

        A damaged line is passed over, and so is one that names anything but a capture.
        """
        match change:
            case ["Capture", int(), int(), str(name), str(), str(), bool()] if CAPTURE_NAME.fullmatch(name):
                entry = Entry(*change[1:])
                if entry.imported:
                    self._policy.remove(name)
                    self._imported[name] = entry
                elif self._policy.entries.get(name) != entry:
                    self._imported.pop(name, None)
                    self._policy.add(entry)
            case ["Deleted", str(name)]:
                self._has_deleted = True
                self._imported.pop(name, None)
                self._policy.remove(name)
            case ["Recent", int(first_hour), dict(paths)] if set(map(type, paths.values())) == {str}:
                self._policy.first_hour, self._policy.recent = first_hour, OrderedDict(paths)

    def _rewrite_index(self) -> None:
        self._catch_up()
        policy = self._policy
        entries = [["Capture", *entry] for entry in (*self._imported.values(), *policy.entries.values())]
        self._index.replace([*entries, ["Recent", policy.first_hour, dict(policy.recent.items())]])

    def _compare_with_folder(self) -> Iterator[Json]:
        """Forget the captures that are gone or have changed, and note those that have yet to be read."""
        self._listed_at, self._needs_listing = time.monotonic(), False
        found = set(_listing(self._folder, self._imported))
        known = {(entry.written, entry.name) for entry in (self._imported | self._policy.entries).values()}
        self._unread = sorted(found - known, reverse=True)
        for _, name in known - found:
            self._apply(["Deleted", name])
            yield ["Deleted", name]

    def _read_some(self, past_cap: int) -> Iterator[Json]:
        room = max(0, (settings().max_captures or 0) - len(self._policy.entries))
        for _ in range(min(room + past_cap, len(self._unread))):
            written, name = self._unread.pop()
            if name not in self._policy.entries and (entry := read_entry(self._folder, name, written)):
                self._apply(["Capture", *entry])
                yield ["Capture", *entry]

    def _trim(self) -> Iterator[Json]:
        limits, now, policy = settings(), time.time_ns(), self._policy
        cap, ttl = limits.max_captures, limits.capture_ttl
        while ttl is not None and policy.entries:
            oldest = policy.first_written()
            if oldest.written >= now - ttl * 1e9:
                break
            policy.remove(oldest.name)
            self._delete(oldest.name)
            yield ["Deleted", oldest.name]
        while cap is not None and len(policy.entries) > cap:
            entry = policy.pop(now, cap)
            if self._delete(entry.name):
                # That a suite has filled up is news once, and not in every process that starts later.
                level = logging.INFO if self._has_deleted else logging.WARNING
                outcomes.count("dropped", reasons.OVER_CAP, level=level)
            yield ["Deleted", entry.name]

    def _delete(self, name: str) -> bool:
        try:
            os.unlink(f"{self._folder}/{name}")
        except OSError as error:
            reraise_if_application(error)
            self._needs_listing = True
            return False
        if conversation := name.rpartition("/")[0]:
            with ignoring(OSError):  # The folder goes only once it is empty.
                os.rmdir(f"{self._folder}/{conversation}")
        return True


def read_entry(folder: str, name: str, written: int) -> Entry | None:
    """The entry of a capture in a suite's folder, or None if the file cannot be opened."""
    base = Path(folder).parent.parent
    try:
        envelope = load_envelope(Path(folder, name).read_bytes())
        refs = [event.toolset_ref for event in envelope.trace.events if event.type == "model_call"]
        with ignoring(OSError, ValueError, LookupError):  # The tools only name a forced call's enums.
            tools = parse((base / toolset_path(refs[0] or "")).read_bytes())["tools"]
            envelope.toolsets = (Toolset(refs[0] or "", tools),)
        return Entry.of(envelope, name, written, marks.of_capture(envelope, str(base)))
    except Exception as error:  # The file may hold anything.
        reraise_if_application(error)
        return None if isinstance(error, OSError) else Entry(written, written, name, name, marks.NO_CASE)


def _listing(folder: str, imported: dict[str, Entry], within: str = "") -> Iterator[tuple[int, str]]:
    """Each capture's time and name. What cannot be read is passed over, and links are not followed."""
    with ignoring(OSError), os.scandir(folder) as items:
        for item in items:
            with ignoring(OSError):
                if entry := imported.get(within + item.name):  # Imports are many, and never change.
                    yield entry.written, entry.name
                elif CAPTURE_NAME.fullmatch(item.name):
                    if item.is_file(follow_symlinks=False):
                        yield item.stat().st_mtime_ns, within + item.name
                elif not within and FOLDER.fullmatch(item.name) and item.is_dir(follow_symlinks=False):
                    yield from _listing(item.path, imported, f"{item.name}/")
                else:
                    atomic.sweep(item)


class _Suites(lifecycle.Listener):
    """One `SuiteFolder` for each folder, whichever sinks write to it."""

    def __init__(self) -> None:
        self.by_folder: Recent[str, SuiteFolder] = Recent(1024)

    def reset(self) -> None:
        self.by_folder.reset()

    after_fork = reset

    def finish(self) -> None:
        storage.do_at_exit(suite.finish for suite in self.by_folder.values())


suites = _Suites()
lifecycle.add_listener(suites)
