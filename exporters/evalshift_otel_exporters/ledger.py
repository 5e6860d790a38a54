"""Answers one question about each run: is it new, a duplicate, or a revision of a stored capture?"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel._internal.outcomes import Outcome, Reason
from evalshift_otel.model import reasons
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly import rejections
from evalshift_otel_exporters.assembly.agents import ToolUse, tool_use
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.replay.case import Case
from evalshift_otel_exporters.sinks.eviction import CLI_MAX_AGE

Key = tuple[str, str]
"""A suite, and the capture id that assembly gave a run."""


@dataclass(slots=True)
class Claim:
    """A capture's hold on an identity, which keeps equal runs out."""

    identity: bytes
    end: int
    path: str = ""
    """The capture's file, if it has one. Whoever deletes the file ends the hold, in any process."""

    def keeps_out(self, run: Run, settings: Settings) -> bool:
        lifetime = min(settings.capture_ttl or math.inf, CLI_MAX_AGE.total_seconds())
        return (run.end - self.end) / 1e9 < lifetime and (not self.path or os.access(self.path, os.F_OK))


class _Attempt(NamedTuple):
    """A run that is one structured reply, which the application may discard and ask for again."""

    key: Key
    request: bytes
    reply: bytes
    end: int


@dataclass(slots=True, eq=False)
class Entry:
    """What the ledger knows of one capture."""

    capture_id: str
    version: object = None
    """Tells whether a run that ends has changed since its last copy. Assembly makes no needless copy."""
    attempt: _Attempt | None = None
    unwritten: list[Run] = field(default_factory=list)
    """The versions that wait for the writer, oldest first. Only the holder of `lock` writes them."""
    lock: threading.RLock = field(default_factory=threading.RLock)
    claim: Claim | None = None
    is_stored: bool = False
    """Whether a sink has taken a version that is more than an early copy."""
    remove: Callable[[], object] | None = None
    """Takes the latest version back, if that went to the captures folder or to a spool."""
    place: object = None
    """The file or the bucket that `remove` takes it from."""
    revision: int = 0
    """The number that the next version is stored under."""
    spool_entries: dict[str, str] = field(default_factory=dict)
    counted: set[Outcome] = field(default_factory=set)
    """A run is counted once under each outcome, however many versions it has."""
    uncount: Callable[[], None] | None = None
    """Takes the latest version out of the traffic counts."""
    lost: Reason | None = None
    """The reason under which the latest version was counted as lost."""


class Ledger:
    """`enter` is for one thread at a time. `claim` and `release` are for the holder of the entry's lock."""

    def __init__(self) -> None:
        self._open: Recent[Key, Entry] = Recent(limits.DUPLICATES)
        self._closed: Recent[Key, Entry] = Recent(limits.TEXT_REPLIES)
        """Runs that are over, whose reply a later call may still reject."""
        self._attempts: Recent[bytes, Entry] = Recent(limits.TEXT_REPLIES)
        self.claims: Recent[bytes, Claim] = Recent(limits.DUPLICATES)

    def reset(self) -> None:
        """Let equal runs in again. An open run keeps its entry, so that it still replaces its capture."""
        self._closed.reset()
        self._attempts.reset()
        self.claims.reset()

    def enter(self, runs: list[Run], settings: Settings) -> list[Entry]:
        """Queue each run that is new or has changed in its capture's entry, and return those entries."""
        entries, changed, new_ids = [], [], {}
        for run in runs:
            key = run.destination.suite, run.destination.capture_id
            known = self._open.get(key) or self._closed.get(key)
            last = run.rounds[-1].call if run.rounds else None
            version = (
                (len(run.rounds), len(run.others), last and (last.span_id, last.start), len(run.redactors)),
                (run.flaws, last and last.flaws, run.lost, bool(run.failure), run.unfinished, run.withdrawn),
            )
            attempt = _attempt(key, run) if settings.dedup and len(run.rounds) == 1 else None
            entry = known or (attempt and self._take_over(attempt, run)) or Entry(key[1])
            if run.provisional or entry.version != version:
                entry.version, entry.attempt = version, attempt
                if attempt and not self._earlier(attempt, run):
                    self._attempts.put(attempt.request, entry)
                if entry.capture_id != key[1]:
                    new_ids[key[1]] = entry.capture_id
                entries.append(entry)
                changed.append(run)
            (self._open if run.provisional else self._closed).put(key, entry)
            if known and not run.provisional:
                self._open.pop(key)
        for run, entry in zip(changed, entries, strict=True):
            if new_ids:
                parent = run.destination.parent_capture_id
                run.destination = run.destination._replace(
                    capture_id=entry.capture_id, parent_capture_id=parent and new_ids.get(parent, parent)
                )
            entry.unwritten.append(run)
        return entries

    def _earlier(self, attempt: _Attempt, run: Run) -> Entry | None:
        """The entry of a recent run that is still just one reply to the same request."""
        entry = self._attempts.get(attempt.request)
        end = entry.attempt.end if entry and entry.attempt else -math.inf
        return entry if run.first.start - end < limits.SILENCE_SECONDS * 1e9 else None

    def _take_over(self, attempt: _Attempt, run: Run) -> Entry | None:
        """A request that is sent again and gets another reply takes the place of the earlier attempt.

        That looks just like two users with one prompt. Only one of those is stored, so the later serves both.
        """
        entry = self._earlier(attempt, run)
        earlier = entry and entry.attempt
        if not (entry and earlier) or earlier.end > run.first.start or earlier.reply == attempt.reply:
            return None
        # The two runs swap capture ids, in case the earlier one goes on after all.
        entries = self._open if earlier.key in self._open else self._closed
        entries.put(earlier.key, Entry(attempt.key[1], entry.version))
        outcomes.count("skipped", reasons.DUPLICATE)
        return entry

    def claim(self, entry: Entry, run: Run, case: Case, settings: Settings) -> bool:
        """False for a duplicate. Claiming comes before writing, so that of runs that race only one wins."""
        self.release(entry)
        identity = _identity(run, case) if settings.dedup and not run.withdrawn else None
        if identity is None:
            return True
        # An early copy is needless if the same request is stored with its whole loop.
        whole = self.claims.get(identity[:-1] + b"\0") if run.unfinished else None
        if whole and whole.keeps_out(run, settings):
            return False
        if (held := self.claims.get(identity)) and not held.keeps_out(run, settings):
            self.claims.pop(identity)
        claim = Claim(identity, run.end)
        entry.claim = claim if self.claims.setdefault(identity, lambda _: claim) is claim else None
        return entry.claim is not None

    def release(self, entry: Entry) -> None:
        """The entry's capture no longer keeps equal runs out."""
        if entry.claim and self.claims.get(entry.claim.identity) is entry.claim:
            self.claims.pop(entry.claim.identity)
        entry.claim = None


def _identity(run: Run, case: Case) -> bytes | None:
    """What a duplicate has in common with this run, or None if it can have none.

    The last byte says whether the case is shortened.
    """
    place, call = run.destination, run.rounds[0].call if run.rounds else None
    if place.conversation and place.conversation.folder and place.turn_index is None:
        return None
    if not (call and call.input) and not place.input and not place.input_hash:
        return None
    turn = place.conversation and [place.conversation.id, place.turn_index]
    asked = [place.input_hash or place.input, turn, call and [call.input, call.model]]
    tools = call and call.tools and call.tools.ref
    is_refused = run.failure or case.flaw or (call and call.tools is None)
    return fingerprint([place.suite, asked, tools]) + bytes([bool(is_refused), bool(case.shortened)])


def _attempt(key: Key, run: Run) -> _Attempt | None:
    """For a run of one round: None unless it is a structured reply, to a request that we would know again."""
    call, place = run.rounds[0].call, run.destination
    if run.lost or run.failure or run.flaws or call.flaws or call.failure or not (place.kept and call.input):
        return None
    if run.by_hand and place.conversation and place.turn_index is None:
        return None  # Its prompt may be given without the history, and "yes" can come twice.
    if not rejections.is_structured(call) or tool_use(run) is ToolUse.CALLED:
        return None
    turn = place.conversation and place.conversation.id, place.turn_index
    where = [place.suite, *turn, place.input_hash if place.input is None else place.input]
    request = fingerprint([where, call.model, call.tools and call.tools.ref, call.config, call.input])
    reply = fingerprint([call.output, [asked[:2] for asked in call.requested or ()]])
    return _Attempt(key, request, reply, call.end)
