"""Captures that wait on local disk for their upload. Every later release must read this layout.

    <EVALSHIFT_DIR>/spool/v1/<store>/<nanoseconds>-<random>-<bytes>.entry
    <temporary folder>/evalshift-spool-<uid>/v1/<store>/...        where the first cannot be written

`<store>` is the first 32 hex digits of the SHA-256 of five lines, with no newline after the last: scheme,
Azure account, bucket or container, prefix, and the endpoint if it is not the provider's own.

An entry is `{"objects": [{"path": ..., "text": ...}, ...]}`: a capture's toolsets, then the capture.
A revision also has `"replaces"`: the name of the entry that must be sent before it, or "". `<nanoseconds>` is
when the entry is due, which is later than its writing if it is held back.
A newline follows for each time that the bucket rejected it. In the end it moves to `<store>/rejected/`.

The early copy of an open tool loop is an entry in `<store>/early/<random>/`. Its process holds the file
`lock` in that folder for as long as it lives. Whoever finds the lock free moves the entries up to `<store>/`.
"""

from __future__ import annotations

import errno
import hashlib
import math
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import ignoring, reraise_if_application
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason, Refused
from evalshift_otel.settings import environment
from evalshift_otel_exporters.sinks import atomic
from evalshift_otel_exporters.sinks.buckets.uri import Store, parse

MOST_CAPTURES = 50_000
MOST_BYTES = 1024 * limits.MIB

FULL = Reason(
    "spool_full",
    f"{MOST_CAPTURES:,} captures or {MOST_BYTES // limits.MIB:,} MiB wait for the bucket already. "
    "Restore access to it, or lower EVALSHIFT_SAMPLE_RATE. `evalshift-otel doctor` shows what waits.",
)
UNWRITABLE = Reason(
    "spool_unwritable",
    "Neither EVALSHIFT_DIR nor the temporary folder could hold the capture until its upload. "
    "Free some space, or set EVALSHIFT_DIR to a folder that this user can write.",
)

_REJECTED_FOLDER, _EARLY_FOLDER, _LOCK_FILE = "rejected", "early", "lock"
_ENTRY = re.compile(r"\d{20}-[0-9a-f]{16}-(\d+)\.entry")
_COUNTS_MARK = "0" * 8  # The random part of a name begins so if the entry holds counts, and no capture.
_RECOUNT_SECONDS = 1.0
_BLOCK = 4096
_MOST_STRIKES = 3
_names: dict[int, str] = {}

Objects = list[tuple[str, bytes]]
"""Paths under the prefix, each with its content, in the order of upload."""


class Entry(NamedTuple):
    objects: Objects
    """There are none if the entry is damaged."""
    replaces: str | None = None
    strikes: int = 0


def _read(data: bytes) -> Entry:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        fields = orjson.loads(data)
        objects = [(item["path"], item["text"].encode()) for item in fields["objects"]]
        earlier = fields.get("replaces")
        return Entry(objects, earlier and os.path.basename(earlier), len(data) - len(data.rstrip(b"\n")))
    return Entry([])


@contextmanager
def claim(path: str) -> Iterator[Entry | None]:
    """Hold an entry against other processes. None if one has it or has sent it, or if it is not yet next."""
    with ExitStack() as open_files:
        entry = None
        with suppress(FileNotFoundError):
            file = open_files.enter_context(open(path, "r+b"))
            if sys.platform == "win32" or (_lock(file.fileno()) and is_waiting(path)):
                entry = _read(file.read())
        if sys.platform == "win32":  # An open file cannot be removed there. At worst it is sent twice.
            open_files.close()
        is_behind = entry and entry.replaces and is_waiting(f"{os.path.dirname(path)}/{entry.replaces}")
        yield None if is_behind else entry


def _lock(descriptor: int) -> bool:
    """Unlike `flock`, this lock does not pass to a forked child, so it ends with the process that took it."""
    try:
        os.lockf(descriptor, os.F_TLOCK, 0)
    except OSError as error:
        reraise_if_application(error)
        # On a file system without locks an entry may be sent twice, which is harmless.
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def strike(path: str, entry: Entry) -> bool:
    """Note a rejection in the claimed entry, where later processes see it too. True if it is the last."""
    with open(path, "r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(b"\n")
    return entry.strikes + 1 >= _MOST_STRIKES


def aside(path: str) -> str:
    return os.path.join(os.path.dirname(path), _REJECTED_FOLDER, os.path.basename(path))


def set_aside(path: str) -> None:
    atomic.make_folder(os.path.dirname(aside(path)))
    os.replace(path, aside(path))


def is_waiting(path: str) -> bool:
    return os.access(path, os.F_OK)  # `os.path.exists` would swallow the application's `TimeoutError`.


def is_capture(objects: Objects) -> bool:
    """The other entries hold counts of the traffic."""
    return objects[-1][0].endswith(".json")


def is_early_copy(path: str) -> bool:
    return Path(path).parts[-3] == _EARLY_FOLDER


def is_held(path: str) -> bool:
    return 0 < int(os.path.basename(path)[:20]) - time.time_ns() <= limits.SILENCE_SECONDS * 1e9


class Folder:
    """One store's entries under one root, which must be this user's alone."""

    def __init__(self, root: str, store: str) -> None:
        self._root = root
        self.path = os.path.join(root, "v1", store)
        self.rejected = os.path.join(self.path, _REJECTED_FOLDER)
        self._captures = self._bytes = 0
        """What may still be added before the folder is counted again."""
        self._refused_until = -math.inf
        self._full = False

    def _is_own(self) -> bool:
        """Another user's folder, or a link, could expose captures or feed ours with forged ones."""
        with ignoring(OSError):
            status = os.lstat(self._root)
            if stat.S_ISDIR(status.st_mode) and (sys.platform == "win32" or status.st_uid == os.geteuid()):
                if status.st_mode & 0o077:
                    os.chmod(self._root, 0o700)
                return True
        return False

    def is_foreign(self) -> bool:
        return os.access(self._root, os.F_OK) and not self._is_own()

    def is_full(self) -> bool:
        captures, used = self._usage()
        return captures >= MOST_CAPTURES or used >= MOST_BYTES

    def siblings(self) -> list[Folder]:
        """The folders of other stores under this root."""
        stores = sorted(item.name for item in atomic.swept(os.path.dirname(self.path)))
        return [Folder(self._root, store) for store in stores if store != os.path.basename(self.path)]

    def entries(self, *, rejected: bool = False) -> dict[str, int]:
        """The size of each entry, by its path. Also tidies up after processes that were killed."""
        if not self._is_own():
            return {}
        self._adopt_early_copies()
        folder = self.rejected if rejected else self.path
        # What cannot be removed, as in a read-only image, would be sent for ever.
        items = atomic.swept(folder) if os.access(folder, os.W_OK) else []
        return {item.path: int(name[1]) for item in items if (name := _ENTRY.fullmatch(item.name))}

    def _adopt_early_copies(self) -> None:
        """Queue the early copies of the processes that have ended."""
        # Closing any descriptor of its own lock file would cost this process the lock.
        for owner in atomic.swept(os.path.join(self.path, _EARLY_FOLDER)):
            if owner.name != _this_process():
                with ignoring(OSError), claim(os.path.join(owner, _LOCK_FILE)) as unlocked:
                    if unlocked:
                        for name in filter(_ENTRY.fullmatch, os.listdir(owner)):
                            with suppress(FileNotFoundError):  # The lock keeps out no thread of our own.
                                os.replace(os.path.join(owner, name), os.path.join(self.path, name))
                        shutil.rmtree(owner)

    def _own_early_folder(self) -> str:
        folder = os.path.join(self.path, _EARLY_FOLDER, _this_process())
        if not is_waiting(lock := os.path.join(folder, _LOCK_FILE)):
            atomic.make_folder(folder)
            descriptor, draft = tempfile.mkstemp(dir=folder)  # It stays open, and ends with the process.
            _lock(descriptor)
            os.replace(draft, lock)
        return folder

    def add(self, data: bytes, hold: float, mark: str, early_copy: str, *, is_early: bool) -> str:
        atomic.make_folder(self._root, 0o700)
        if not self._is_own():  # This comes before the ignore file is written, which must not follow a link.
            raise PermissionError(errno.EPERM, "The spool's folder is not this user's own")
        atomic.make_private_folder(self._root)
        self._reserve(_on_disk(len(data)))
        due = time.time_ns() + int(hold * 1e9)
        folder = self._own_early_folder() if is_early else self.path
        path = os.path.join(folder, f"{due:020d}-{(mark + os.urandom(8).hex())[:16]}-{len(data)}.entry")
        # The entry takes its early copy's place first, so that a kill leaves exactly one of the two.
        written = early_copy if early_copy.startswith(self.path) else path
        atomic.write_file(written, data, mode=0o600)
        if written != path:  # An entry that is in its place may have been sent already.
            os.replace(written, path)
        return path

    def _usage(self) -> tuple[int, int]:
        """Captures and bytes. Rejected entries count, or they could fill the disk."""
        sizes = [*self.entries().values(), *self.entries(rejected=True).values()]
        return len(sizes), sum(map(_on_disk, sizes))

    def _reserve(self, size: int) -> None:
        """To count at each write would take quadratic time, so a process takes 1% of the limit at a time."""
        if (self._captures < 1 or self._bytes < size) and time.monotonic() >= self._refused_until:
            held, used = self._usage()
            captures = MOST_CAPTURES - held
            # The application needs its disk too: the spool takes at most half of the room.
            room = min(MOST_BYTES - used, (shutil.disk_usage(self._root).free - used) // 2)
            self._captures = min(captures, math.ceil(MOST_CAPTURES / 100))
            self._bytes = min(room, max(size, MOST_BYTES // 100))
            self._full = captures < 1 or used + size > MOST_BYTES
            if held and (self._full or room < size):
                self._refused_until = time.monotonic() + _RECOUNT_SECONDS
        if self._captures < 1 or self._bytes < size:
            raise Refused(FULL) if self._full else OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._captures -= 1
        self._bytes -= size


def _on_disk(size: int) -> int:
    return math.ceil(size / _BLOCK) * _BLOCK


class Spool:
    """One store's entries. Any number of threads and processes may share them."""

    def __init__(self, store: Store, endpoint: str) -> None:
        self.name = hashlib.sha256("\n".join([*store, endpoint]).encode(errors="replace")).hexdigest()[:32]
        self._folders: dict[str, Folder] = {}

    def _places(self) -> list[Folder]:
        return [self._folders.setdefault(root, Folder(root, self.name)) for root in _roots()]

    def folders(self) -> list[Folder]:
        """Those in use now, and those that this process used before."""
        return list(dict.fromkeys([*self._places(), *list(self._folders.values())]))

    def add(
        self, objects: Objects, replaces: str | None = None, hold: float = 0.0, *, is_early: bool = False
    ) -> str:
        """Write an entry that is due in `hold` seconds, and return its path. Raises `Refused`."""
        early_copy = ""
        if replaces and is_early_copy(replaces) and is_waiting(replaces):
            early_copy, replaces = replaces, None  # The bucket has never seen this capture.
        entry = {"objects": [{"path": path, "text": text.decode()} for path, text in objects]}
        data = orjson.dumps(entry if replaces is None else {**entry, "replaces": os.path.basename(replaces)})
        mark = "" if is_capture(objects) else _COUNTS_MARK
        for folder in self._places():
            with ignoring(OSError):
                return folder.add(data, hold, mark, early_copy, is_early=is_early)
        raise Refused(UNWRITABLE)

    def entries(self) -> list[str]:
        """The paths of all entries, oldest first."""
        return sorted((path for folder in self.folders() for path in folder.entries()), key=os.path.basename)


def _this_process() -> str:
    """A name that no other process has had, although process ids come round again."""
    return _names.setdefault(os.getpid(), os.urandom(8).hex())


def _roots(base: str = "") -> list[str]:
    """Where an entry may go, best first. The settings and the user can change while a process runs."""
    roots, user = [], "" if sys.platform == "win32" else f"-{os.geteuid()}"
    with ignoring(OSError):  # The working directory may be gone.
        roots.append(os.path.join(base or environment.base_folder(), "spool"))
    with ignoring(OSError):  # There may be no temporary folder that can be written.
        roots.append(os.path.join(tempfile.gettempdir(), f"evalshift-spool{user}"))
    return roots


def folders_for(uri: str) -> list[Folder]:
    """The store's spool folders, best first. Creates nothing."""
    store = parse(uri)
    return Spool(store, store.endpoint()).folders()


def captures_among(entries: Iterable[str]) -> list[str]:
    return [path for path in entries if f"-{_COUNTS_MARK}" not in os.path.basename(path)]


def erase(base: str, belongs: Callable[[Json], bool]) -> int:
    """Remove each entry, of any store, whose capture `belongs`. Returns their number. May raise `OSError`."""
    erased = 0
    for root in _roots(base):
        for path in () if Folder(root, "").is_foreign() else sorted(Path(root).rglob("*.entry")):
            with suppress(FileNotFoundError):  # It has been sent meanwhile.
                objects = _read(path.read_bytes()).objects
                if objects and is_capture(objects) and belongs(orjson.loads(objects[-1][1])):
                    path.unlink()
                    erased += 1
    return erased
