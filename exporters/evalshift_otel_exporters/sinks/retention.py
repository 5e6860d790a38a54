"""Keeps a suite's folder within its cap and age. A write reads the end of the index, and not the folder."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import ignoring, reraise_if_application
from evalshift_otel._internal.serial import serially
from evalshift_otel.format.reading import load_envelope
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import FOLDER
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.sinks.atomic import sweep
from evalshift_otel_exporters.sinks.crowding import NO_CASE, Crowd, Entry
from evalshift_otel_exporters.sinks.index import CAPTURE_NAME, Change, Cut, Deleted, Index, entry_of

RESCAN_SECONDS = 5.0
"""The least time between two listings of a folder that something else keeps changing."""
_READ_PAST_CAP = 1000
"""One listing reads the captures that the index lacks, up to the cap and this many. The rest wait."""


class SuiteFolder:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = threading.RLock()  # A plain one, made before gevent patches, could stop its hub.
        self._swept = self._has_deleted = False
        self._start_over()

    def _start_over(self) -> None:
        self._index = Index(self._folder)
        self._crowd = Crowd()
        self._imported: dict[str, Entry] = {}
        self._listed_at = -math.inf
        self._needs_reading = self._needs_listing = True

    def before_write(self) -> None:
        """Our own write would hide that something else has changed the folder."""
        index_changed, folder_changed = self._index.look()
        if index_changed:
            self._needs_reading = True
        if folder_changed:
            self._needs_listing = True

    def wrote(self, entry: Entry) -> None:
        """Note the capture just written, and delete what no longer fits."""
        with self._lock:
            try:
                if self._needs_reading:
                    self._catch_up()
                self._apply(entry)
                if self._needs_listing and time.monotonic() - self._listed_at >= RESCAN_SECONDS:
                    self._compare_with_folder()
                self._record([entry, *self._trim()])
            except BaseException:  # Such as a KeyboardInterrupt, in the middle of a change.
                self._start_over()
                raise

    def sweep_once(self) -> None:
        """For a suite without limits, which needs no index."""
        if not self._swept:
            self._swept = True
            for _ in _listing(self._folder, {}):
                pass

    def finish(self) -> None:
        """Writers that end together may each have missed the other's last capture."""
        with self._lock:
            if has_limits() and os.access(self._folder, os.F_OK):
                self._catch_up()
                self._compare_with_folder()
                self._record(list(self._trim()))

    def _catch_up(self) -> None:
        self._needs_reading = False
        changes, replaced = self._index.read()
        if replaced and not changes:  # It was deleted, perhaps with the captures.
            self._start_over()
        elif replaced:  # It may lack what was appended meanwhile, or be an old copy.
            self._crowd, self._imported, self._needs_listing = Crowd(), {}, True
        for change in changes:
            self._apply(change)

    def _apply(self, change: Change) -> None:
        """Our own changes may come back from the index, and the second time must change nothing."""
        if isinstance(change, Cut):
            self._crowd.cut = change.conversation
        elif isinstance(change, Deleted):
            self._has_deleted = True
            self._imported.pop(change.name, None)
            self._crowd.remove(change.name)
        elif change.imported:
            self._crowd.remove(change.name)
            self._imported[change.name] = change
        elif self._crowd.entries.get(change.name) != change:
            self._imported.pop(change.name, None)
            self._crowd.add(change)

    def _record(self, changes: list[Change]) -> None:
        self._index.append(changes)
        if self._index.lines > 4 * (len(self._crowd.entries) + len(self._imported)) + 256:
            self._rewrite_index()

    def _rewrite_index(self) -> None:
        self._catch_up()
        cut = [Cut(self._crowd.cut)] if self._crowd.cut else []
        self._index.replace([*self._imported.values(), *self._crowd.entries.values(), *cut])

    def _compare_with_folder(self) -> None:
        known = {**self._imported, **self._crowd.entries}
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
            cut, self._crowd, self._imported = self._crowd.cut, Crowd(), {}
            for entry in found.values():
                self._apply(entry)
            self._crowd.cut = cut
            self._rewrite_index()

    def _read(self, name: str, written: int) -> Entry | None:
        try:
            return entry_of(load_envelope(Path(self._folder, name).read_bytes()), name, written)
        except Exception as error:  # The file may hold anything.
            reraise_if_application(error)
            return None if isinstance(error, OSError) else Entry(name, written, written, NO_CASE)

    def _trim(self) -> Iterator[Change]:
        limits, now, crowd = settings(), time.time_ns(), self._crowd
        cap, ttl = limits.max_captures, limits.capture_ttl
        while ttl is not None and crowd.entries:
            oldest = next(iter(crowd.entries.values()))
            if oldest.written >= now - ttl * 1e9:
                break
            crowd.remove(oldest.name)
            self._delete(oldest)
            yield Deleted(oldest.name)
        while cap is not None and len(crowd.entries) > cap:
            entry = crowd.pop(now)
            if self._delete(entry):
                # That a suite has filled up is news once, and not in every process that starts later.
                level = logging.INFO if self._has_deleted else logging.WARNING
                outcomes.count("dropped", reasons.OVER_CAP, level=level)
            yield Deleted(entry.name)
            if crowd.cut == entry.unit:
                yield Cut(entry.unit)

    def _delete(self, entry: Entry) -> bool:
        try:
            os.unlink(f"{self._folder}/{entry.name}")
        except OSError as error:
            reraise_if_application(error)
            self._needs_listing = True
            return False
        if entry.is_turn:
            with ignoring(OSError):  # It goes only once it is empty.
                os.rmdir(f"{self._folder}/{entry.unit}")
        return True


def has_limits() -> bool:
    return settings().max_captures is not None or settings().capture_ttl is not None


def _listing(folder: str, imported: dict[str, Entry], within: str = "") -> Iterator[tuple[int, str]]:
    """Each capture's time and name. What cannot be read is passed over, and links are not followed."""
    with ignoring(OSError), os.scandir(folder) as items:
        for item in items:
            with ignoring(OSError):
                if entry := imported.get(within + item.name):  # They may be very many, and never change.
                    yield entry.written, entry.name
                elif CAPTURE_NAME.fullmatch(item.name):
                    if item.is_file(follow_symlinks=False):
                        yield item.stat().st_mtime_ns, within + item.name
                elif not within and FOLDER.fullmatch(item.name) and item.is_dir(follow_symlinks=False):
                    yield from _listing(item.path, imported, f"{item.name}/")
                else:
                    sweep(item)


class _Suites(lifecycle.Resident):
    """One `SuiteFolder` for each folder, whichever sinks write to it."""

    def __init__(self) -> None:
        self._by_folder: Recent[str, SuiteFolder] = Recent(1024)

    def __getitem__(self, folder: str) -> SuiteFolder:
        return self._by_folder.setdefault(folder, SuiteFolder)

    def reset(self) -> None:
        self._by_folder.reset()

    after_fork = reset

    def finish(self) -> None:
        for suite in self._by_folder.values():
            serially(suite.finish)


suites = _Suites()
lifecycle.residents.append(suites)
