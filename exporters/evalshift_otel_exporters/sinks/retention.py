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
from evalshift_otel.settings.configuration import Settings, settings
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
        self.lines = self._position = 0
        self._tail = self._appended = b""

    def read(self) -> list[Json] | None:
        """The changes since the last read, or None if the file has been replaced or deleted since.

        This writer's own changes are among them only if another writer has appended too.
        """
        appended, self._appended, self.modified, data = self._appended, b"", 0, b""
        with ignoring(OSError):
            status = os.stat(self._file)
            self.modified = status.st_mtime_ns
            if status.st_size == self._position + len(appended):
                self._advance(appended)
                return []
            with open(self._file, "rb", buffering=0) as file:
                file.seek(self._position - len(self._tail))
                data = file.readall()
        if not data.startswith(self._tail):
            return None
        new = data[len(self._tail) : data.rfind(b"\n") + 1]
        self._advance(new)
        changes = []
        for line in new.splitlines():
            with suppress(orjson.JSONDecodeError):
                changes.append(orjson.loads(line))
        return changes

    def _advance(self, data: bytes) -> None:
        self.lines += data.count(b"\n")
        self._position += len(data)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]

    def append(self, changes: list[Json]) -> None:
        data = b"\n".join([*map(encode, changes), b""])
        with ignoring(OSError):
            atomic.write_and_close(os.open(self._file, _APPEND, atomic.capture_mode()), data)
            self._appended += data

    def replace(self, changes: list[Json]) -> None:
        data = b"\n".join([*map(encode, changes), b""])
        self.lines = 0  # Also if the write fails, or every later one would try again.
        with ignoring(OSError):
            atomic.write_file(self._file, data)
            self._position, self._tail, self._appended = 0, b"", b""
            self._advance(data)


class SuiteFolder:
    def __init__(self, folder: str) -> None:
        self._folder, self._base = folder, os.path.dirname(os.path.dirname(folder))
        self._lock = threading.RLock()  # A plain one, made before gevent patches, could stop its hub.
        self._has_written = self._has_deleted = False
        self._start_over()

    def _start_over(self) -> None:
        self._index, self._policy = Index(self._folder), EvictionPolicy()
        self._needs_listing, self._listed_at = True, -math.inf
        self._unread: list[tuple[int, str]] = []
        """The time and name of each capture that the index lacks, the oldest last."""

    def write(self, envelope: CaptureEnvelope, path: str, name: str, data: bytes) -> None:
        """Write the capture, and delete what no longer fits. May raise `OSError`."""
        changed = math.inf
        with ignoring(OSError):  # Afterwards, our own write would hide that something else made a change.
            changed = os.stat(self._folder).st_mtime_ns
        if changed == math.inf or not self._has_written:
            atomic.make_private_folder(os.path.dirname(self._folder), can_be_shared=True)
        written, limits = atomic.write_file(path, data), settings()
        with guard:
            envelope.marks = marks.of_capture(envelope, self._base)
            entry = Entry.of(envelope, name, written, envelope.marks)
            if entry.imported:  # Or the next process that records here would have to read every import.
                Index(self._folder).append([("Capture", *entry)])
            elif limits.max_captures is not None or limits.capture_ttl is not None:
                self._update(entry, changed, limits)
            elif not self._has_written:
                list(_listing(self._folder, {}))  # A listing sweeps away what killed writers left.
        self._has_written = True

    def remove(self, name: str) -> None:
        with self._lock:
            if self._delete(name) and self._policy.remove(name):
                self._index.append([("Deleted", name)])

    def finish(self) -> None:
        """Writers that end together may each have missed the other's last capture."""
        if self._policy.entries and os.access(self._folder, os.F_OK):
            self._listed_at = -math.inf
            self._update(None, math.inf, settings())

    def _update(self, written: Entry | None, folder_changed: float, limits: Settings) -> None:
        """Catch up with other writers, note the new capture, and bring the suite within its limits."""
        with self._lock:
            try:
                self._catch_up()
                policy, changes = self._policy, []
                if written:
                    policy.add(written)
                    changes.append(("Capture", *written))
                # Writers append last of all, so a folder that changed later was changed by something else.
                self._needs_listing |= folder_changed > self._index.modified
                if self._needs_listing and time.monotonic() - self._listed_at >= RESCAN_SECONDS:
                    changes += self._compare_with_folder()
                if self._unread:
                    room = max(0, (limits.max_captures or 0) - len(policy.entries))
                    changes += self._read_some(room + (_READ_PAST_CAP if written else _READ_AT_EXIT))
                self._index.append([*changes, *self._trim(limits)])
                if self._index.lines > 4 * (len(policy.entries) + len(policy.imported)) + 256:
                    self._rewrite_index()
            except BaseException:  # A KeyboardInterrupt, say, may have left a change half made.
                self._start_over()
                raise

    def _catch_up(self) -> None:
        """Our own changes may come back from the index, and the second time must change nothing.

        A damaged line is passed over, and so is one that names anything but a capture.
        """
        changes = self._index.read()
        if changes is None:  # A new index may lack what was appended meanwhile, or be an old copy.
            self._start_over()
            changes = self._index.read() or []
        for change in changes:
            match change:
                case ["Capture", int(), int(), str(name), str(), str(), bool()]:
                    if CAPTURE_NAME.fullmatch(name):
                        self._policy.add(Entry(*change[1:]))
                case ["Deleted", str(name)]:
                    self._has_deleted = True
                    self._policy.remove(name)
                case ["Recent", int(first_hour), dict(paths)] if set(map(type, paths.values())) == {str}:
                    self._policy.first_hour, self._policy.recent = first_hour, OrderedDict(paths)

    def _rewrite_index(self) -> None:
        self._catch_up()
        policy = self._policy
        entries = [("Capture", *entry) for entry in (*policy.imported.values(), *policy.entries.values())]
        self._index.replace([*entries, ("Recent", policy.first_hour, dict(policy.recent.items()))])

    def _compare_with_folder(self) -> Iterator[Json]:
        """Forget the captures that are gone or have changed, and note those that have yet to be read."""
        self._listed_at, self._needs_listing, policy = time.monotonic(), False, self._policy
        found = set(_listing(self._folder, policy.imported))
        known = {(entry.written, entry.name) for entry in (policy.imported | policy.entries).values()}
        self._unread = sorted(found - known, reverse=True)
        for _, name in known - found:
            policy.remove(name)
            yield "Deleted", name

    def _read_some(self, most: int) -> Iterator[Json]:
        for _ in range(min(most, len(self._unread))):
            written, name = self._unread.pop()
            if name not in self._policy.entries and (entry := read_entry(self._folder, name, written)):
                self._policy.add(entry)
                yield "Capture", *entry

    def _trim(self, limits: Settings) -> Iterator[Json]:
        cap, ttl, now, policy = limits.max_captures, limits.capture_ttl, time.time_ns(), self._policy
        while ttl is not None and policy.entries and policy.first_written().written < now - ttl * 1e9:
            policy.remove(name := policy.first_written().name)
            self._delete(name)
            yield "Deleted", name
        while cap is not None and len(policy.entries) > cap:
            if self._delete(name := policy.pop(now, cap).name):
                # That a suite has filled up is news once, and not in every process that starts later.
                level = logging.INFO if self._has_deleted else logging.WARNING
                outcomes.count("dropped", reasons.OVER_CAP, level=level)
            yield "Deleted", name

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
    for item in atomic.swept(folder):
        with ignoring(OSError):
            if entry := imported.get(within + item.name):  # Imports are many, and never change.
                yield entry.written, entry.name
            elif CAPTURE_NAME.fullmatch(item.name) and item.is_file(follow_symlinks=False):
                yield item.stat().st_mtime_ns, within + item.name
            elif not within and FOLDER.fullmatch(item.name) and item.is_dir(follow_symlinks=False):
                yield from _listing(item.path, imported, f"{item.name}/")


class _Suites(Recent[str, SuiteFolder], lifecycle.Listener):
    """One `SuiteFolder` for each folder, whichever sinks write to it."""

    def holding(self, path: str) -> tuple[SuiteFolder, str]:
        """A capture's suite, and its name below the suite's folder."""
        folder, _, name = path.rpartition(os.sep)
        above, _, last = folder.rpartition(os.sep)
        if FOLDER.fullmatch(last) and os.path.basename(os.path.dirname(above)) == "captures":
            folder, name = above, f"{last}/{name}"
        return self.get(folder) or self.setdefault(folder, SuiteFolder), name

    def finish(self) -> None:
        storage.do_at_exit(suite.finish for suite in self.values())


suites = _Suites(1024)
lifecycle.add_listener(suites)
