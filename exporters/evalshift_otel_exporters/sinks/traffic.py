"""How many runs each suite had on each path, and how many gave no case, whatever became of their captures.

A process counts in memory. Each save adds a file, so writers never share one: to
`captures/<suite>/.traffic/`, or in a bucket to `traffic/<suite>/`, where the CLI does not call it malformed.
"""

from __future__ import annotations

import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import ignoring, serially
from evalshift_otel._internal.jsonio import encode, parse
from evalshift_otel._internal.outcomes import Reason, Refused
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.format.paths import suite_folder
from evalshift_otel.settings import environment
from evalshift_otel.settings.arguments import Sink
from evalshift_otel_exporters.sinks import atomic, marks
from evalshift_otel_exporters.sinks.choice import as_bucket
from evalshift_otel_exporters.sinks.eviction import CLI_MAX_AGE
from evalshift_otel_exporters.sinks.file import FileSink
from evalshift_otel_exporters.sinks.off_loop import storage

FOLDER, PREFIX = ".traffic", "traffic"
SUFFIX = ".counts"  # The CLI would take a `.json` file for a capture.
FOLDER_SECONDS, BUCKET_SECONDS = 10.0, 300.0
"""A run that comes so long after the last save is saved at once, with those before it."""

_DAY = 24 * 3600
_MOST_ROWS = 2500
_MOST_EXAMPLES = 500
_MOST_FILES = 20
_LOCK = ".evalshift-0.tmp"  # With this name, `atomic.swept` removes a lock that a killed process left.
_lots = random.SystemRandom()  # The shared generator is the application's, which may have seeded it.

Destination = str | Callable[[str, bytes], None]
"""A base folder, or the function that sends an object to a bucket."""


class Row(NamedTuple):
    day: int
    path: str
    """As `marks` spells it. It is empty if there is a reason."""
    reason: str
    """Why the runs gave no case, or "" if they gave one."""


@dataclass
class Counts:
    runs: Counter[Row] = field(default_factory=Counter)
    """A number is below zero where a revision took back a run that had been saved."""
    examples: dict[str, str] = field(default_factory=dict)
    """For each path, the id of a capture. A reader without the writer's key learns the marks from these."""

    @classmethod
    def read(cls, files: Iterable[Path]) -> Counts:
        """The sum of the files. One that is gone or damaged is passed over."""
        counts, oldest = cls(), time.time() // _DAY - CLI_MAX_AGE.days
        for file in sorted(files):
            with ignoring(OSError, ValueError, TypeError, OverflowError):
                rows, examples = parse(file.read_bytes())
                runs = {Row(int(day), str(path), str(why)): int(number) for day, path, why, number in rows}
                counts.runs.update({row: number for row, number in runs.items() if row.day >= oldest})
                counts.examples.update((str(path), str(name)) for path, name in examples)
        return counts

    def decisions(self) -> set[str]:
        """The marks of the decisions that count in this traffic."""
        on_path: Counter[str] = Counter()
        for row, number in self.runs.items():
            on_path[row.path] += abs(number)
        return marks.counting(on_path)

    def shrink(self) -> None:
        """Past the bound, free text goes first. Then of two rare rows, one takes the runs of both."""
        self.examples = dict(list(self.examples.items())[-_MOST_EXAMPLES:])
        if len(self.runs) > _MOST_ROWS:
            self.rename(partial(marks.keeping, decisions=self.decisions()))
        while (excess := len(self.runs) - _MOST_ROWS) > 0:
            # Neighbours in this order share their day and their first marks. Reasons are joined last.
            by_rarity = sorted(self.runs, key=lambda row: (not row.path, self.runs[row]))
            rare = sorted(by_rarity[: min(2 * excess, len(by_rarity) // 2 + 1)])
            for pair in zip(rare[::2], rare[1::2], strict=False):
                numbers = [self.runs.pop(row) for row in pair]
                # The lot is weighted, so that no tool's or label's share is skewed.
                self.runs[pair[_lots.uniform(0, sum(numbers)) > numbers[0]]] = sum(numbers)

    def rename(self, new_marks: Callable[[str], Iterable[str]]) -> None:
        runs, self.runs = self.runs, Counter()
        for row, number in runs.items():
            self.runs[row._replace(path=" ".join(new_marks(row.path)))] += number

    def to_json(self) -> bytes:
        return encode([[[*row, number] for row, number in self.runs.items()], list(self.examples.items())])


class SuiteCounter:
    """What this process has counted for one suite since its last save."""

    def __init__(self, place: tuple[Destination, str]) -> None:
        self._destination, self._suite = place[0], suite_folder(place[1])
        self._lock, self._counts, self._saved_at = threading.RLock(), Counts(), time.monotonic()

    def count(self, row: Row, capture_id: str) -> None:
        with self._lock:
            self._counts.runs[row] += 1
            if row.path:
                self._counts.examples[row.path] = capture_id
        interval = BUCKET_SECONDS if callable(self._destination) else FOLDER_SECONDS
        if time.monotonic() - self._saved_at >= interval or len(self._counts.runs) > 2 * _MOST_ROWS:
            self.save()

    def take_back(self, row: Row) -> None:
        with self._lock:
            self._counts.runs[row] -= 1
            self._counts.examples.pop(row.path, None)  # That capture may be on another path now.

    def save(self) -> None:
        """Counts that cannot be saved wait for the next save. They bring back no deleted folder."""
        with self._lock, ignoring(OSError, Refused):
            self._saved_at, counts = time.monotonic(), self._counts
            if not counts.runs:
                return
            counts.shrink()
            if callable(self._destination):
                self._destination(f"{PREFIX}/{self._suite.replace(':', '_')}/{new_name()}", counts.to_json())
                self._counts = Counts()
            elif os.access(suite := Path(self._destination, "captures", self._suite), os.F_OK):
                atomic.write_file(str(suite / FOLDER / new_name()), counts.to_json())
                self._counts = Counts()
                if len(files_in(suite / FOLDER)) > _MOST_FILES:
                    _merge_files(suite / FOLDER)


def count(
    sink: Sink, suite: str, stored: CaptureEnvelope | None, reason: Reason | None
) -> Callable[[], None] | None:
    """Count a run, if `sink` is a folder or a bucket. Returns the function that takes the count back."""
    destination: Destination
    if isinstance(sink, FileSink):
        destination = base = sink.base_folder()
    elif bucket := as_bucket(sink):
        destination, base = bucket.put, environment.base_folder()
    else:
        return None
    path = (stored.marks or marks.of_capture(stored, base)) if stored and not reason else marks.NO_CASE
    row = Row(int(time.time() // _DAY), path, reason.name if reason else "")
    counter = _counters.setdefault((destination, suite), SuiteCounter)
    counter.count(row, stored.capture_id if stored else "")
    return partial(counter.take_back, row)


def new_name() -> str:
    return f"{time.time_ns()}-{os.urandom(6).hex()}{SUFFIX}"


def files_in(folder: Path) -> list[Path]:
    return [Path(item) for item in atomic.swept(str(folder)) if item.name.endswith(SUFFIX)]


def _merge_files(folder: Path) -> None:
    """Write the files' sum, and only then delete them. Raises `OSError` while another process does that."""
    (folder / _LOCK).touch(exist_ok=False)
    try:
        counts = Counts.read(files := [file for file in files_in(folder) if os.access(file, os.R_OK)])
        counts.shrink()
        atomic.write_file(str(folder / new_name()), counts.to_json())
        for file in files:
            file.unlink()
    finally:
        (folder / _LOCK).unlink()


class _Saving(lifecycle.Listener):
    def flush(self, timeout: float | None) -> bool:
        if timeout != 0:  # The time is up if the runs before are still waiting for the disk.
            for counter in _counters.values():
                serially(counter.save)
        return True

    def finish(self) -> None:
        storage.do_at_exit(counter.save for counter in _counters.values())


_counters: Recent[tuple[Destination, str], SuiteCounter] = Recent(1024)
lifecycle.add_listener(_Saving())
