"""What a receiver has acknowledged and not yet stored. Its content is not masked."""

from __future__ import annotations

import itertools
import math
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from glob import escape, glob

from evalshift_otel._internal import limits
from evalshift_otel_exporters.intake.entries import ENTRIES, INSERT, SELECT, Entry, Key, entry_of, row_of
from evalshift_otel_exporters.sinks.atomic import make_private_folder

JOURNAL_BYTES = 1024 * limits.MIB
REMEMBERED_SPANS = 100_000
_TABLES = ("entries", "erased", "identities")


class Journal:
    """A file of entries, for one process at a time.

    It also remembers the latest spans that were erased, and the identities of the runs that they gave.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        self.idle_seconds = time.time() - os.path.getmtime(path)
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
            CREATE TABLE IF NOT EXISTS identities (identity BLOB);
            COMMIT;
            """
        )

    def close(self) -> None:
        """If nothing is left for a next receiver, that one starts afresh, as any new process does."""
        if not self.spans():
            with self._database:
                self._database.execute("DELETE FROM identities")
        self._database.close()

    def take_over(self, other: Journal) -> None:
        """Move all that `other` has here, and close it."""
        if other.spans():
            self.idle_seconds = min(other.idle_seconds, self.idle_seconds if self.spans() else math.inf)
        with other._database as source, self._database as target:  # The target commits first.
            for table in _TABLES:
                rows = source.execute(f"SELECT * FROM {table} ORDER BY rowid")
                target.executemany(
                    f"INSERT INTO {table} VALUES ({','.join('?' * len(rows.description))})", rows
                )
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

    def identities(self) -> list[bytes]:
        return [identity for [identity] in self._database.execute("SELECT * FROM identities ORDER BY rowid")]

    def erase(self, keys: Iterable[tuple[int, Key]], identities: Iterable[bytes]) -> None:
        """In one transaction. Each key comes after its trace's id."""
        rows = [(hex(trace_id), hex(span_id), start, digest) for trace_id, (span_id, start, digest) in keys]
        with self._database as database:
            database.executemany("DELETE FROM entries WHERE (trace, span, time, digest) = (?, ?, ?, ?)", rows)
            database.executemany("INSERT INTO erased VALUES (?, ?, ?)", (r[:3] for r in rows if not r[3]))
            database.executemany("INSERT INTO identities VALUES (?)", zip(identities))
            for table, most in (("erased", REMEMBERED_SPANS), ("identities", limits.DUPLICATES)):
                database.execute(
                    f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - {most}"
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
    for path in sorted(set(glob(os.path.join(escape(folder), "*.sqlite"))) - {own.path}):
        is_left = take_all or time.time() - os.path.getmtime(path) >= limits.STRAGGLER_SECONDS
        if is_left and os.access(path, os.W_OK) and (other := _unless_in_use(path)):
            own.take_over(other)
    return own


def _unless_in_use(path: str) -> Journal | None:
    try:
        return Journal(path)
    except sqlite3.OperationalError as error:
        if "locked" in str(error):
            return None
        raise
