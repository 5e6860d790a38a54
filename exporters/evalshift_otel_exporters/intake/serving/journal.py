"""What a receiver has acknowledged and not yet stored. Its content is not masked."""

from __future__ import annotations

import itertools
import math
import os
import sqlite3
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import closing, suppress
from glob import escape, glob

from evalshift_otel._internal import limits
from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.dialects import translate
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake.entries import ENTRIES, INSERT, SELECT, Entry, Key, entry_of, row_of
from evalshift_otel_exporters.sinks.atomic import make_private_folder

JOURNAL_BYTES = 1024 * limits.MIB
LIFETIME_DAYS = 7
REMEMBERED_SPANS = 100_000
_FILES = "*.[0-9]*.sqlite"
_TABLES = ("entries", "erased")


class Journal:
    """A file of entries, for one process at a time. It also remembers the latest spans that were erased."""

    def __init__(self, path: str) -> None:
        self.path = path
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        self.idle_seconds = _idle_seconds(path)
        """How long its entries had lain untouched."""
        self._database = sqlite3.connect(path, timeout=0, check_same_thread=False)
        # Not a write-ahead log, in which erased content would live on.
        self._database.executescript(
            f"""
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA auto_vacuum = FULL;
            PRAGMA journal_mode = TRUNCATE;
            PRAGMA secure_delete = ON;
            BEGIN EXCLUSIVE;
            PRAGMA user_version = 1;
            {ENTRIES}
            CREATE INDEX IF NOT EXISTS by_key ON entries (trace, span);
            CREATE TABLE IF NOT EXISTS erased (trace TEXT, span TEXT, time INTEGER);
            COMMIT;
            """
        )

    def close(self) -> None:
        self._database.close()

    def take_over(self, other: Journal) -> None:
        """Move all that `other` has here, and close it."""
        if other.spans():
            self.idle_seconds = min(other.idle_seconds, self.idle_seconds if self.spans() else math.inf)
        with other._database as source, self._database as target:  # The target commits first.
            for table in _TABLES:
                rows = source.execute(f"SELECT * FROM {table} ORDER BY rowid")
                places = ",".join("?" * len(rows.description))
                target.executemany(f"INSERT INTO {table} VALUES ({places})", rows)
                source.execute(f"DELETE FROM {table}")
        other.close()

    @property
    def is_blank(self) -> bool:
        return not any(self._database.execute(f"SELECT 1 FROM {table}").fetchone() for table in _TABLES)

    @property
    def is_full(self) -> bool:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return bool(self._database.execute(query).fetchone()[0] >= JOURNAL_BYTES)

    def spans(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM entries WHERE digest = x''").fetchone()[0])

    def add(self, entries: Iterable[Entry]) -> None:
        with self._database:
            self._database.executemany(INSERT, map(row_of, entries))

    def entries(self) -> Iterator[Entry]:
        return itertools.starmap(entry_of, self._database.execute(f"{SELECT} ORDER BY rowid"))

    def erased(self) -> Iterator[tuple[int, int, int]]:
        for trace, span, start in self._database.execute("SELECT * FROM erased ORDER BY rowid"):
            yield int(trace, 16), int(span, 16), start

    def erase_traces(self, is_named: Callable[[Entry], bool]) -> int:
        """Remove each trace that has such an entry. Returns how many spans went."""
        before, traces = self.spans(), {hex(entry.trace_id) for entry in self.entries() if is_named(entry)}
        with self._database as database:
            database.executemany("DELETE FROM entries WHERE trace = ?", zip(traces))
        return before - self.spans()

    def erase(self, keys: Iterable[tuple[int, Key]]) -> None:
        """In one transaction. Each key comes after its trace's id."""
        rows = [(hex(trace_id), hex(span_id), start, digest) for trace_id, (span_id, start, digest) in keys]
        with self._database as database:
            database.executemany("DELETE FROM entries WHERE (trace, span, time, digest) = (?, ?, ?, ?)", rows)
            database.executemany("INSERT INTO erased VALUES (?, ?, ?)", (r[:3] for r in rows if not r[3]))
            database.execute(
                "DELETE FROM erased WHERE rowid <= (SELECT max(rowid) FROM erased) - ?", [REMEMBERED_SPANS]
            )


def open_journal(folder: str, name: str, *, take_all: bool = False) -> Journal:
    """One of `folder`'s, for a receiver that goes by `name`. Raises `OSError` or `sqlite3.Error`.

    Receivers that restart together each go on with their own. One that is new takes over from all that have
    stopped, and any other from those that stopped long ago.
    """
    make_private_folder(folder)
    paths = (os.path.join(folder, f"{name}.{number}.sqlite") for number in itertools.count(1))
    own = next(filter(None, map(_unless_in_use, paths)))
    take_all = take_all or own.is_blank
    for path in sorted(set(glob(os.path.join(escape(folder), _FILES))) - {own.path}):
        is_left = take_all or _idle_seconds(path) >= limits.STRAGGLER_SECONDS
        if is_left and os.access(path, os.W_OK) and _is_journal(path) and (other := _unless_in_use(path)):
            own.take_over(other)
    return own


def _is_journal(path: str) -> bool:
    """A folder that the user names may hold other databases, which opening them would change."""
    with open(path, "rb") as file:
        return b"digest BLOB, is_genai INTEGER" in file.read(2**16)  # The first page has the schema as text.


def _unless_in_use(path: str) -> Journal | None:
    try:
        return Journal(path)
    except sqlite3.OperationalError as error:
        if "locked" in str(error):
            return None
        raise


def note_buffer(base: str, folder: str) -> None:
    """Link to a buffer folder from the usual one, so that `erase` and `delete_expired` find it."""
    usual = os.path.join(base, "buffer")
    link = os.path.join(usual, fingerprint(folder).hex())
    try:
        if folder != usual and not os.path.islink(link):
            make_private_folder(usual)
            os.symlink(folder, link)
    except OSError as error:
        warn_once(f"`erase` and the lifetime of spans do not reach {folder}: {usual}: {error.strerror}.")


def erase(base: str, is_conversation: Callable[[str], bool], trace_ids: Container[str]) -> int:
    """Remove the traces that have such a conversation or one of these ids. Returns how many spans went.

    Raises `OSError` if a receiver is running on a buffer of `base`, or that cannot be read.
    """

    def is_named(entry: Entry) -> bool:
        named = translate(entry).conversation if isinstance(entry, SpanData) else None
        return f"{entry.trace_id:032x}" in trace_ids or bool(named and is_conversation(named.id))

    folder = os.path.join(base, "buffer")
    erased = {path: _erase_traces(path, is_named, keep_age=True) for path in _files_in(folder)}
    if link := next((path for path in glob(f"{escape(folder)}/*") if not os.access(path, os.R_OK)), None):
        raise OSError(f"{os.path.realpath(link)} cannot be read. If it is gone for good, delete {link}.")
    if in_use := next((path for path, spans in erased.items() if spans is None), None):
        raise OSError(f"`serve` is running on {os.path.dirname(in_use)}. Stop it, and erase again.")
    return sum(filter(None, erased.values()))


def delete_expired(folder: str) -> int:
    """Delete what receivers left `LIFETIME_DAYS` ago, and none has taken up. Returns how many spans went."""
    deleted = 0
    for path in _files_in(folder):
        with suppress(OSError):  # The file is another user's, and `serve` says what else is wrong.
            if _idle_seconds(path) >= LIFETIME_DAYS * 86400:
                deleted += _erase_traces(path, lambda entry: True, keep_age=False) or 0
    return deleted


def _erase_traces(path: str, is_named: Callable[[Entry], bool], *, keep_age: bool) -> int | None:
    """Returns how many spans went, or None if a receiver has the file."""
    if not _is_journal(path):
        return 0
    before = os.stat(path)
    try:
        if not (journal := _unless_in_use(path)):
            return None
        with closing(journal):
            erased = journal.erase_traces(is_named)
    except sqlite3.Error as error:
        raise OSError(f"{path} cannot be read: {error}.") from None
    if keep_age:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # Its lifetime goes by that.
    return erased


def _files_in(folder: str) -> list[str]:
    """Also those of the folders that it has links to."""
    paths = glob(f"{escape(folder)}/{_FILES}") + glob(f"{escape(folder)}/*/{_FILES}")
    return sorted(set(map(os.path.realpath, paths)))


def _idle_seconds(path: str) -> float:
    return time.time() - os.path.getmtime(path)
