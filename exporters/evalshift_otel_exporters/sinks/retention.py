"""Keeps a suite's folder within its cap and age, from an index in memory rather than a scan per write."""

from __future__ import annotations

import math
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.serial import serially
from evalshift_otel.model.conversations import FOLDER
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.sinks.atomic import sweep

RESCAN_SECONDS = 5.0
"""What other processes write or delete is noticed at the first write after this long, and at exit."""


class _Suite:
    """A unit is a flat capture or a conversation. Units and files are both held oldest first."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._scanned: float | None = None
        self._units: OrderedDict[str, OrderedDict[str, None]] = OrderedDict()
        self._files: OrderedDict[str, int] = OrderedDict()

    def wrote(self, path: str | None, modified: int) -> None:
        cap, ttl = settings().max_captures, settings().capture_ttl
        with self._lock:
            if cap is None and ttl is None:
                if self._scanned is None:
                    for _ in _captures(self._folder, {}):  # Only to sweep.
                        pass
                self._scanned = -math.inf
                return
            if path is not None:
                self._add(path, modified)
            if path is None or self._scanned is None or time.monotonic() - self._scanned >= RESCAN_SECONDS:
                self._scan()
            if ttl is not None:
                oldest = time.time_ns() - ttl * 1e9
                while self._files and next(iter(self._files.values())) < oldest:
                    self._remove(next(iter(self._files)))
            while cap is not None and len(self._files) > cap:
                self._remove(next(iter(next(iter(self._units.values())))))

    def _scan(self) -> None:
        found = dict(_captures(self._folder, self._files))
        if found != self._files:
            self._units.clear()
            self._files.clear()
            for path in sorted(found, key=lambda path: (found[path], path)):
                self._add(path, found[path])
        self._scanned = time.monotonic()

    def _unit(self, path: str) -> str:
        folder = path.rpartition(os.sep)[0]
        return path if folder == self._folder else folder

    def _add(self, path: str, modified: int) -> None:
        unit = self._unit(path)
        self._files[path] = modified
        self._units.setdefault(unit, OrderedDict())[path] = None
        self._units.move_to_end(unit)

    def _remove(self, path: str) -> None:
        unit = self._unit(path)
        del self._files[path], self._units[unit][path]
        with suppress(OSError):
            os.unlink(path)
        if not self._units[unit]:
            del self._units[unit]
            if unit != path:
                with suppress(OSError):
                    os.rmdir(unit)


def _captures(folder: str, known: Mapping[str, int], *, nested: bool = False) -> Iterator[tuple[str, int]]:
    """Each capture's path and time. What cannot be read is passed over, and links are not followed."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                if modified := known.get(entry.path):  # A capture is never changed.
                    yield entry.path, modified
                elif entry.name.startswith("cap_") and entry.name.endswith(".json"):
                    if entry.is_file(follow_symlinks=False):
                        yield entry.path, entry.stat().st_mtime_ns
                elif not nested and FOLDER.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
                    yield from _captures(entry.path, known, nested=True)
                else:
                    sweep(entry)
            except OSError:
                continue


class _Suites(lifecycle.Resident):
    """One index for each folder, whichever sinks write to it."""

    def __init__(self) -> None:
        self._by_folder: Recent[str, _Suite] = Recent(1024)

    def retain(self, suite_folder: str, path: str, modified: int) -> None:
        """Note the capture just written, and delete what no longer fits."""
        self._by_folder.setdefault(suite_folder, _Suite).wrote(path, modified)

    def reset(self) -> None:
        self._by_folder.reset()

    after_fork = reset

    def finish(self) -> None:
        for suite in self._by_folder.values():
            serially(partial(suite.wrote, None, 0))


suites = _Suites()
lifecycle.residents.append(suites)
