"""What a suite stands for: the counts of its traffic, and the sample that a bucket's captures give."""

from __future__ import annotations

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli import folders
from evalshift_otel.cli.promotion.single_case import PredictedCase
from evalshift_otel.cli.terminal import counted, percent, tell
from evalshift_otel.format import paths
from evalshift_otel.format.traits import RunPath
from evalshift_otel.settings.configuration import SinkConfigurationError, settings
from evalshift_otel_exporters.sinks import atomic, marks, retention, traffic
from evalshift_otel_exporters.sinks.buckets.clients import Reader, ReadError, StoredObject
from evalshift_otel_exporters.sinks.eviction import CLI_MAX_AGE, EvictionPolicy
from evalshift_otel_exporters.sinks.key import key_for
from evalshift_otel_exporters.sinks.traffic import Counts

NO_COUNTS = "There are no traffic counts, so these figures are of the captures alone."
MOST_CAPTURES, MOST_BYTES, MOST_COUNTS = 2000, 500 * 10**6, 1000
"""What is downloaded for one suite."""

_FEWEST_RUNS = 20
_PROGRESS_STEP = 200
_TOOLSET = re.compile(rb'"toolset_ref": ?"(sha256:[0-9a-f]{64})"')
_COUNTS_NAME = re.compile(rf"[\w-]+{re.escape(traffic.SUFFIX)}")


@dataclass
class Traffic:
    """A suite's runs of the last 14 days, apart from duplicates and those that were sampled out."""

    runs: int
    without_case: dict[str, int]
    """By reason, the most common first."""
    on_other_paths: int
    """The runs that gave a case on a path that the suite does not have."""

    def __str__(self) -> str:
        lacking, reasons = sum(self.without_case.values()), self.without_case.items()
        text = f"Of {counted(self.runs, 'run')} in the last 14 days, {self.share(lacking)} gave no case"
        text += f" ({', '.join(f'{name}: {number:,}' for name, number in reasons)})" if lacking else ""
        others = f", and {self.share(self.on_other_paths)} took paths that the suite lacks"
        return f"{text}{others if self.on_other_paths else ''}."

    def share(self, runs: int) -> str:
        return percent(runs / self.runs)


def traffic_of(
    base: str, captures: Sequence[PredictedCase], tested: Collection[RunPath]
) -> tuple[Traffic | None, dict[RunPath, int]]:
    """The suite's traffic, if it was counted, and the runs on each of the settled paths in `tested`."""
    key = key_for(base)
    folder = Path(base, "captures", captures[0].file.suite_folder, traffic.FOLDER)
    counts = Counts.read(traffic.files_in(folder))
    own_paths = {c.capture_id or "": marks.of_path(c.path, key) for c in captures if c.path}
    _translate(counts, own_paths)
    by_marks = {marks.of_path(path, key): path for path in tested}
    # A label that no case has must not pass for free text, or its runs would count for a tested path.
    with_case = [own_paths[c.capture_id or ""] for c in captures if c.path and not c.refusal]
    shown = set(" ".join(by_marks).split()) | counts.decisions().difference(" ".join(with_case).split())
    counts.rename(partial(marks.keeping, decisions=shown))
    on_path, reasons = dict.fromkeys(tested, 0), Counter[str]()
    for row, number in counts.runs.items():
        if row.reason:
            reasons[row.reason] += number
        elif row.path in by_marks:
            on_path[by_marks[row.path]] += number
    runs = counts.runs.total()
    if runs < max(1, min(_FEWEST_RUNS, len(captures))):  # The first few runs do not speak for older captures.
        return None, {}
    others = runs - reasons.total() - sum(on_path.values())
    return Traffic(runs, dict((+reasons).most_common()), max(0, others)), on_path


def untested_share(traffic: Traffic | None, left_out: Counter[Reason], captures: int) -> float:
    """The share of the runs without a case. Some reasons show only in the captures that were `left_out`."""
    counted = traffic.without_case if traffic else {}
    known = sum(number for reason, number in left_out.items() if reason.name in counted)
    with_case = 1 - sum(counted.values()) / traffic.runs if traffic else 1
    return 1 - with_case * (1 - (left_out.total() - known) / max(1, captures - known))


def _translate(counts: Counts, own_paths: Mapping[str, str]) -> None:
    """Writers may have other keys than ours. A capture that a writer names shows what its marks mean."""
    own_marks = {mark for path in set(own_paths.values()) for mark in path.split()}
    meant: dict[str, str] = {}
    for path, capture_id in counts.examples.items():
        theirs, ours = path.split(), own_paths.get(capture_id, "").split()
        if len(theirs) == len(ours):
            meant.update((a, b) for a, b in zip(theirs, ours, strict=True) if "=" in a and a not in own_marks)
    counts.rename(lambda path: [meant.get(mark, mark) for mark in path.split()])


def place() -> str:
    """Where the captures go. A bucket's URI is never shown, since a mistyped one may hold a key."""
    return "the bucket of EVALSHIFT_CAPTURE_STORE" if settings().store else str(folders.base(None))


@contextmanager
def opened(suite: str | None = None) -> Iterator[Path]:
    """The base folder or, for a bucket, a private one with its sample. Raises `OSError`, with the fix."""
    if not (store := settings().store):
        yield folders.base(None)
        return
    oldest = time.time() - CLI_MAX_AGE.total_seconds()
    with TemporaryDirectory(prefix="evalshift-") as base:
        try:
            reader, suites = Reader(store), defaultdict[str, list[StoredObject]](list)
            tell("Listing the bucket's captures of the last 14 days.")
            below = f"{paths.suite_folder(suite).replace(':', '_')}/" if suite else ""
            for found in chain(reader.list(f"captures/{below}"), reader.list(f"{traffic.PREFIX}/{below}")):
                name = found.path.split("/")[1]  # Whoever can write to the bucket chooses this name.
                if name == paths.suite_folder(name) and found.modified.timestamp() >= oldest:
                    suites[name].append(found._replace(path=found.path.split("/", 2)[-1]))
            for name, objects in sorted(suites.items()):
                _fetch_suite(reader, Path(base, "captures", name), objects)
        except (SinkConfigurationError, ReadError) as error:
            raise OSError(f"EVALSHIFT_CAPTURE_STORE: {error}") from None
        yield Path(base)


def _fetch_suite(reader: Reader, folder: Path, objects: list[StoredObject]) -> None:
    saves = sorted(found.path for found in objects if _COUNTS_NAME.fullmatch(found.path))
    step = math.ceil(len(saves) / MOST_COUNTS) or 1
    _download(reader, folder, saves[::step])
    files = traffic.files_in(folder / traffic.FOLDER)
    captures = [found for found in objects if retention.CAPTURE_NAME.fullmatch(found.path)]
    names = _within_bound(captures, files)
    tell(
        f"{folder.name}: downloading {len(names):,} of {counted(len(captures), 'capture')} "
        f"(at most {MOST_CAPTURES:,} and {MOST_BYTES // 10**6:,} MB for a suite)."
        + (f" Its traffic is estimated from one in {step} of its counts." if step > 1 else "")
    )
    _download(reader, folder, names)

    policy, cap, now = EvictionPolicy(), settings().max_captures or MOST_CAPTURES, time.time_ns()
    for entry in sorted(filter(None, (retention.read_entry(str(folder), n, now) for n in names))):
        policy.add(entry)
    counts = Counts.read(files)
    _translate(counts, {Path(name).stem: entry.path for name, entry in policy.entries.items()})
    while len(policy.entries) > cap:
        (folder / policy.pop(now, cap).name).unlink()
    for file in files:
        file.unlink()
    estimate = Counts(Counter({row: number * step for row, number in counts.runs.items()}))
    atomic.write_file(str(folder / traffic.FOLDER / traffic.new_name()), estimate.to_json())


def _within_bound(captures: list[StoredObject], count_files: list[Path]) -> list[str]:
    """Whole conversations: up to half for the examples that the counts give of each path, the rest by lot."""
    places, seen = {}, Counter[str]()
    for file in sorted(count_files, reverse=True):
        for path, capture_id in Counts.read([file]).examples.items():
            places[capture_id] = seen[path]
            seen[path] += 1
    examples = set(sorted(places, key=places.__getitem__)[: MOST_CAPTURES // 2])
    conversations = defaultdict(list)
    for found in sorted(captures):  # The names are hashes, so their order is as good as a random one.
        conversations[found.path.partition("/")[0].partition("_")[2]].append(found)
    names: list[str] = []
    size = 0
    by_lot = [turns for _, turns in sorted(conversations.items())]
    for turns in sorted(by_lot, key=lambda turns: examples.isdisjoint(Path(t.path).stem for t in turns)):
        for turn in sorted(turns, key=lambda turn: turn.modified, reverse=True):
            if len(names) < MOST_CAPTURES and size + turn.size <= MOST_BYTES:
                names.append(turn.path)
                size += turn.size
    return names


def _download(reader: Reader, folder: Path, names: list[str]) -> None:
    with ThreadPoolExecutor(10) as pool:  # After an error or Ctrl-C, `map` starts no more downloads.
        for done, _ in enumerate(pool.map(partial(_download_one, reader, folder), names), 1):
            if done % _PROGRESS_STEP == 0:
                tell(f"  {done:,} of {len(names):,} files in")


def _download_one(reader: Reader, folder: Path, name: str) -> None:
    with suppress(FileNotFoundError):  # A lifecycle rule may have deleted the object since the listing.
        prefix, below = (traffic.PREFIX, traffic.FOLDER) if _COUNTS_NAME.fullmatch(name) else ("captures", "")
        data = reader.download(f"{prefix}/{folder.name}/{name}")
        atomic.write_file(str(folder / below / name), data)
        if ref := _TOOLSET.search(data):
            toolset = paths.toolset_path(ref[1].decode())
            if not (file := folder.parent.parent / toolset).exists():
                atomic.write_file(str(file), reader.download(toolset))
