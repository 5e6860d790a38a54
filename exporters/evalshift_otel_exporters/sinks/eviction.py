"""Which capture a full suite can best do without, in a folder or a bucket. Nothing here touches the disk."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Iterator
from datetime import timedelta
from operator import attrgetter, itemgetter
from typing import NamedTuple

from evalshift_otel.format import traits
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel_exporters.sinks import marks

CLI_MAX_AGE = timedelta(days=14)
"""What `evalshift init` writes as `captures.max_age`. Sync leaves older captures out."""

_SECOND = 10**9
_HOUR = 3600 * _SECOND
_MAX_AGE = CLI_MAX_AGE.days * 24 * _HOUR
_KEPT_FOR_CHECK = 5
_RECENT_RUNS = 1000
_ENOUGH_TO_FAIL = 4  # The gate needs this many cases of a tool to fail a model that breaks it.
_LEAST_OF_ITS_SHARE = 0.4


class Entry(NamedTuple):
    """What retention knows of a capture. Times are in nanoseconds, and entries sort by age."""

    ended: int
    written: int
    name: str
    """The file's name below the suite's folder: `cap_….json` or `conv_…/cap_….json`."""
    conversation: str
    """The conversation's folder, even in the flat layout. A capture outside any has its own name here."""
    path: str
    """As `marks` spells it."""
    imported: bool = False

    @classmethod
    def of(cls, envelope: CaptureEnvelope, name: str, written: int, path: str) -> Entry:
        events, created = envelope.trace.events, int(envelope.created_at.timestamp() * _SECOND)
        imported = bool(events and traits.own_field(events[0], "imported"))
        return cls(min(created, written), written, name, envelope.conversation_folder or name, path, imported)


_Marks = frozenset[str]
_Rank = tuple[bool, int, Entry, list[Entry]]
"""Whether a group is spared, its size negated, its oldest capture, and all its captures."""


class EvictionPolicy:
    """A suite's captures. docs/retention.md gives the rule.

    Conversations with the same marks form a group, which is sorted by age. A choice ranks anew only the
    groups that have changed, so it stays quick however many there are.
    """

    def __init__(self) -> None:
        self.entries: OrderedDict[str, Entry] = OrderedDict()
        self.imported: dict[str, Entry] = {}
        """These captures are not among the `entries`, and are never chosen."""
        self.recent: OrderedDict[str, str] = OrderedDict()
        """The paths of the latest runs by name, deleted ones included. They tell what is common."""
        self.first_hour = 0
        """Hours are counted from here. If they moved with the clock, busy traffic would never fill two."""
        self._marks: dict[str, _Marks] = {}
        """For each path, the marks that count."""
        self._cut: dict[str, None] = {}
        """The conversations that have lost their first turns, and have not gone on since."""
        self._until_review, self._is_sorted, self._none_ended_before = 0, True, math.inf
        self._ungroup()
        self._review()

    def _ungroup(self) -> None:
        self._turns: dict[str, list[Entry]] = {}
        self._group_of: dict[str, _Marks] = {}
        self._groups: dict[_Marks, list[Entry]] = {}
        self._cases: dict[str, int] = {}
        """The number of captures with each mark."""
        self._useless: OrderedDict[str, Entry] = OrderedDict()
        """Captures that give no case, and that no later turn needs as its history."""

    def add(self, entry: Entry) -> None:
        if self.entries.get(entry.name) == entry:
            return
        self.remove(entry.name)
        if entry.imported:
            self.imported[entry.name] = entry
            return
        if self.entries and entry.written < next(reversed(self.entries.values())).written - _SECOND:
            self._is_sorted = False
        self.entries[entry.name], self.recent[entry.name] = entry, entry.path
        if len(self.recent) > _RECENT_RUNS:
            self.recent.popitem(last=False)
        self.first_hour = self.first_hour or entry.ended
        self._none_ended_before = min(self._none_ended_before, entry.ended)
        self._cut.pop(entry.conversation, None)
        self._until_review -= 1
        if not all(map(self._cases.get, entry.path.split())):  # A new tool or label brings the review nearer.
            self._until_review = min(self._until_review, max(len(self.entries), len(self._marks)) // 4)
        if entry.path not in self._marks:
            self._marks[entry.path] = frozenset(marks.keeping(entry.path, self._decisions))
        self._group(entry)
        if max(len(self._marks), len(self._changed)) > len(self.entries) + 2 * _RECENT_RUNS:
            self._review()  # A review forgets the paths and groups that ended.

    def _group(self, entry: Entry) -> None:
        own, turns = self._marks[entry.path], self._turns.setdefault(entry.conversation, [])
        for mark in own:
            self._cases[mark] = self._cases.get(mark, 0) + 1
        if entry.path == marks.NO_CASE:
            self._useless[entry.name] = entry
        else:
            for earlier in reversed(turns):
                if not self._useless.pop(earlier.name, None):
                    break
        insort(turns, entry)
        group = self._group_of.setdefault(entry.conversation, own)
        insort(self._changing(group), entry)
        if not group >= own:
            self._move(entry.conversation)

    def remove(self, name: str) -> Entry | None:
        entry = self.entries.pop(name, None)
        if entry is None:
            return self.imported.pop(name, None)
        self._useless.pop(name, None)
        for mark in self._marks[entry.path]:
            self._cases[mark] -= 1
        self._leave(self._group_of[entry.conversation], entry)
        turns = self._turns[entry.conversation]
        turns.remove(entry)
        if turns:
            self._move(entry.conversation)
            if entry < turns[0]:
                self._cut[entry.conversation] = None
        else:
            self._cut.pop(entry.conversation, None)
            del self._turns[entry.conversation], self._group_of[entry.conversation]
        return entry

    def _changing(self, group: _Marks) -> list[Entry]:
        self._changed.add(group)
        return self._groups.setdefault(group, [])

    def _leave(self, group: _Marks, entry: Entry) -> None:
        captures = self._changing(group)
        del captures[bisect_left(captures, entry)]
        if not captures:
            del self._groups[group]

    def _move(self, conversation: str) -> None:
        """A conversation is in the group for the marks of all its turns."""
        turns, old = self._turns[conversation], self._group_of[conversation]
        paths = set(map(attrgetter("path"), turns))
        new = self._group_of[conversation] = frozenset().union(*map(self._marks.__getitem__, paths))
        for turn in turns if new != old else ():
            self._leave(old, turn)
            insort(self._changing(new), turn)

    def _review(self) -> None:
        """Work out anew which decisions count, and how many captures each path is owed for its traffic."""
        traffic, held = Counter(self.recent.values()), Counter(map(attrgetter("path"), self.entries.values()))
        runs, before = traffic | held, self._marks
        self._until_review = max(len(self.entries), len(runs))  # So each write pays for one path.
        self._decisions: set[str] = marks.counting(runs)  # A newer one may be free text, and has to wait.
        self._marks = {path: frozenset(marks.keeping(path, self._decisions)) for path in runs}
        self._least = dict.fromkeys(self._marks.values(), 0.0)
        for path, number in traffic.items():
            if path != marks.NO_CASE:
                self._least[self._marks[path]] += _LEAST_OF_ITS_SHARE * number / len(self.recent)
        if any(before[path] != self._marks[path] for path in held):
            self._ungroup()
            for entry in self.entries.values():
                self._group(entry)
        self._cases = dict(filter(itemgetter(1), self._cases.items()))
        self._changed = set(self._groups)
        self._kind_of: dict[_Marks, str] = {}
        self._kinds: dict[str, dict[_Marks, _Rank]] = {}
        self._first_of_kind: dict[str, tuple[bool, int, _Rank]] = {}
        self._firsts: list[tuple[bool, int, _Rank]] = []
        """The same, sorted."""

    def first_written(self) -> Entry:
        """The capture whose file is the oldest, to within a second."""
        if not self._is_sorted:
            self.entries = OrderedDict(sorted(self.entries.items(), key=lambda item: item[1].written))
            self._is_sorted = True
        return next(iter(self.entries.values()))

    def pop(self, now: int, cap: int) -> Entry:
        """Remove the capture that a suite of `cap` captures needs least, and return it."""
        if self._until_review <= 0:
            self._review()
        if self._none_ended_before < now - _MAX_AGE:
            entry: Entry = min(map(itemgetter(0), self._groups.values()))
            self._none_ended_before = entry.ended
        if self._none_ended_before >= now - _MAX_AGE:
            has_useless = len(self._useless) > _KEPT_FOR_CHECK
            entry = next(iter(self._useless.values())) if has_useless else self._most_plentiful(now, cap)
        self.remove(entry.name)
        return entry

    def _most_plentiful(self, now: int, cap: int) -> Entry:
        if len(self._groups) == 1:
            return self._next_to_go(next(iter(self._groups.values())), now)
        # A cut conversation moves to a smaller group. If it stayed, the suite would fill with endings.
        for conversation in self._cut:
            if self._can_go(entry := self._turns[conversation][0], self._cases_to_keep(entry, cap)):
                return entry
        choices, least = [], 1
        for _, _, rank in self._ranked(cap):
            choices.append(entry := self._next_to_go(rank[-1], now))
            least = max(least, self._cases_to_keep(entry, cap))  # No rarer case goes in a spared one's place.
            if self._can_go(entry, max(least, self._least.get(self._marks[entry.path], 0) * cap)):
                return entry
        return next((entry for entry in choices if self._can_go(entry, 1)), choices[0])

    def _ranked(self, cap: int) -> Iterator[tuple[bool, int, _Rank]]:
        """A group's kind is its rarest mark. The largest kind gives first, and from its largest group."""
        for group in self._changed:
            if group not in self._kind_of:
                self._kind_of[group] = min(sorted(group), key=self._cases.__getitem__, default="")
            ranks = self._kinds.setdefault(self._kind_of[group], {})
            ranks.pop(group, None)
            if captures := self._groups.get(group):
                is_spared = len(captures) <= self._least.get(group, 0) * cap
                ranks[group] = is_spared, -len(captures), captures[0], captures
        for kind in set(map(self._kind_of.__getitem__, self._changed)):
            if outdated := self._first_of_kind.pop(kind, None):
                del self._firsts[bisect_left(self._firsts, outdated)]
            if ranks := self._kinds[kind]:
                first = min(ranks.values())
                self._first_of_kind[kind] = first[0], sum(map(itemgetter(1), ranks.values())), first
                insort(self._firsts, self._first_of_kind[kind])
        self._changed.clear()
        yield self._firsts[0]  # This group can nearly always give.
        kinds = [(size, self._kinds[kind].values()) for kind, (_, size, _) in self._first_of_kind.items()]
        yield from sorted((rank[0], size, rank) for size, ranks in kinds for rank in ranks)[1:]

    def _cases_to_keep(self, entry: Entry, cap: int) -> int:
        """A conversation's other turns make a rare tool's kind look large. An endless one must still give."""
        is_turn = entry.conversation != entry.name
        return _ENOUGH_TO_FAIL if is_turn and len(self._turns[entry.conversation]) <= cap // 4 else 1

    def _can_go(self, entry: Entry, least: float) -> bool:
        """Whether each of its tools and labels would still have `least` cases without it."""
        return all(self._cases[mark] > least for mark in self._marks[entry.path])

    def _next_to_go(self, captures: list[Entry], now: int) -> Entry:
        """A capture older than a day, or else the fullest hour's oldest. Earlier turns go in its place."""
        start = fullest = most = 0
        while start < len(captures) and captures[0].ended >= now - 24 * _HOUR:
            ended = captures[start].ended
            next_hour = ended + _HOUR - (ended - self.first_hour) % _HOUR
            end = bisect_left(captures, (next_hour,), start)
            if end - start > most:
                fullest, most = start, end - start
            start = end
        return self._turns[captures[fullest].conversation][0]
