"""Keeps a suite's folder within its cap and age. A write reads the end of the index, and not the folder."""

from __future__ import annotations

import logging
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard, ignoring, reraise_if_application
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.serial import serially
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.format.reading import load_envelope
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import FOLDER
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.sinks import atomic
from evalshift_otel_exporters.sinks.eviction import NO_CASE, Entry, EvictionPolicy, entry_of
from evalshift_otel_exporters.sinks.index import Index

CAPTURE_NAME = re.compile(rf"({FOLDER.pattern}/)?cap_[^/\\\0]*\.json")
RESCAN_SECONDS = 5.0
"""The least time between two listings of a folder that something else keeps changing."""
_READ_PAST_CAP = 1000
"""One listing reads the captures that the index lacks, up to the cap and this many. The rest wait."""


class SuiteFolder:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = threading.RLock()  # A plain one, made before gevent patches, could stop its hub.
        self._has_written = self._has_deleted = self._is_limited = False
        self._start_over()

    def _start_over(self) -> None:
        self._index = Index(self._folder)
        self._policy = EvictionPolicy()
        self._imported: dict[str, Entry] = {}
        self._listed_at = -math.inf
        self._needs_listing = True

    def write(self, envelope: CaptureEnvelope, name: str, data: bytes, has_limits: bool) -> None:
        """Write the capture, and delete what no longer fits. May raise `OSError`."""
        path, changed = f"{self._folder}/{name}".replace("/", os.sep), math.inf
        with ignoring(OSError):  # Afterwards, our own write would hide that something else made a change.
            changed = os.stat(self._folder).st_mtime_ns
        if changed == math.inf or not self._has_written:
            atomic.make_private_folder(os.path.dirname(self._folder))
        written, limits = atomic.write_file(path, data), settings()
        with guard:
            entry = entry_of(envelope, name, written)
            if entry.imported:  # Or the next process that records here would have to read every import.
                Index(self._folder).append([["Entry", *entry]])
            elif has_limits and (limits.max_captures, limits.capture_ttl) != (None, None):
                self._is_limited = True
                self._update([["Entry", *entry]], changed)
            elif not self._has_written:
                for _ in _listing(self._folder, {}):  # A listing sweeps away what killed writers left.
                    pass
        self._has_written = True

    def remove(self, name: str) -> None:
        if self._delete(name) and self._is_limited:
            self._update([["Deleted", name]], 0)

    def finish(self) -> None:
        """Writers that end together may each have missed the other's last capture."""
        if self._is_limited and os.access(self._folder, os.F_OK):
            self._listed_at = -math.inf
            self._update([], math.inf)

    def _update(self, changes: list[Json], folder_changed: float) -> None:
        """Catch up with other writers, make our own `changes`, and bring the suite within its limits."""
        with self._lock:
            try:
                self._catch_up()
                for change in changes:
                    self._apply(change)
                # Writers append last of all, so a folder that changed later was changed by something else.
                self._needs_listing |= folder_changed > self._index.modified
                if self._needs_listing and time.monotonic() - self._listed_at >= RESCAN_SECONDS:
                    self._compare_with_folder()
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
            case ["Entry", str(name), int(), int(), str(), bool()] if CAPTURE_NAME.fullmatch(name):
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
            case ["Cut", str(conversation)]:
                self._policy.cut = conversation

    def _rewrite_index(self) -> None:
        self._catch_up()
        entries = [["Entry", *entry] for entry in (*self._imported.values(), *self._policy.entries.values())]
        self._index.replace([*entries, ["Cut", self._policy.cut]])

    def _compare_with_folder(self) -> None:
        known = {**self._imported, **self._policy.entries}
        found: dict[str, Entry] = {}
        self._listed_at, self._needs_listing = time.monotonic(), False
        may_read = (settings().max_captures or 0) + _READ_PAST_CAP
        for written, name in sorted(_listing(self._folder, self._imported)):
            if name in known and known[name].written == written:
                found[name] = known[name]
            elif not may_read:
                self._needs_listing = True
            else:
                may_read -= 1
                if entry := self._read(name, written):
                    found[name] = entry
        if found != known:
            cut, self._policy, self._imported = self._policy.cut, EvictionPolicy(), {}
            for entry in found.values():
                self._apply(["Entry", *entry])
            self._policy.cut = cut
            self._rewrite_index()

    def _read(self, name: str, written: int) -> Entry | None:
        try:
            return entry_of(load_envelope(Path(self._folder, name).read_bytes()), name, written)
        except Exception as error:  # The file may hold anything.
            reraise_if_application(error)
            return None if isinstance(error, OSError) else Entry(name, written, written, NO_CASE)

    def _trim(self) -> Iterator[Json]:
        limits, now, policy = settings(), time.time_ns(), self._policy
        cap, ttl = limits.max_captures, limits.capture_ttl
        while ttl is not None and policy.entries:
            oldest = next(iter(policy.entries.values()))
            if oldest.written >= now - ttl * 1e9:
                break
            policy.remove(oldest.name)
            self._delete(oldest.name)
            yield ["Deleted", oldest.name]
        while cap is not None and len(policy.entries) > cap:
            entry = policy.pop(now)
            if self._delete(entry.name):
                # That a suite has filled up is news once, and not in every process that starts later.
                level = logging.INFO if self._has_deleted else logging.WARNING
                outcomes.count("dropped", reasons.OVER_CAP, level=level)
            yield ["Deleted", entry.name]
            if policy.cut:
                yield ["Cut", policy.cut]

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
        for suite in self.by_folder.values():
            serially(suite.finish)


suites = _Suites()
lifecycle.add_listener(suites)
