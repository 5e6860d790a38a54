"""Which capture a full suite can best do without. Nothing here touches the disk."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from itertools import accumulate, islice
from typing import NamedTuple

from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel.format import traits
from evalshift_otel.format.envelope import CaptureEnvelope, refusal

CLI_MAX_AGE = timedelta(days=14)
"""What `evalshift init` writes as `captures.max_age`. Sync leaves older captures out."""
NO_CASE = "no case"
"""Stands for the path of a capture that gives no case."""

_MAX_AGE_NS = int(CLI_MAX_AGE.total_seconds()) * 10**9
_KEPT_FOR_CHECK = 5
_RECENT_TURNS = 50
_LONG_CONVERSATION = 50
_RARE_TOOL = 20  # At most one capture in so many calls it.
_RARE_SHARE = 4  # And the rare tools together have at most one in so many.
_Queue = tuple[frozenset[str], bool]


class Entry(NamedTuple):
    """What retention knows of a capture. Times are in nanoseconds."""

    name: str
    """Of its file, below the suite's folder: `cap_….json` or `conv_…/cap_….json`."""
    written: int
    created: int
    path: str
    """A digest of its `RunPath` and then, each after a `+`, of its tools. Or else `NO_CASE`."""
    imported: bool = False

    @property
    def unit(self) -> str:
        """Its conversation's folder, or else its own name."""
        return self.name.partition("/")[0]

    @property
    def is_turn(self) -> bool:
        return "/" in self.name


def entry_of(envelope: CaptureEnvelope, name: str, written: int) -> Entry:
    events = envelope.trace.events
    path = NO_CASE if refusal(events) else _digest(traits.run_path(events)[:3])
    created = int(envelope.created_at.timestamp()) * 10**9
    return Entry(name, written, created, path, bool(events and traits.own_field(events[0], "imported")))


@lru_cache(maxsize=256)
def _digest(path: tuple[str, tuple[str, ...], bool]) -> str:
    return "+".join([fingerprint([*path])[:8].hex(), *(fingerprint(tool)[:4].hex() for tool in path[1])])


@lru_cache(maxsize=4096)
def _tools_on(path: str) -> list[str]:
    """To call no tool is a choice like any tool."""
    return path.split("+")[1:] or ([] if path == NO_CASE else [""])


@dataclass(slots=True, eq=False)
class _Unit:
    """A conversation, or a capture that is in none."""

    latest: Entry
    """Its newest turn that gives a case, or else its newest. The unit is as old as this."""
    turns: OrderedDict[str, Entry] = field(default_factory=OrderedDict)
    on_path: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    paths: frozenset[str] = frozenset()
    """Those of its turns when `latest` came."""

    @property
    def queue(self) -> _Queue:
        return self.paths, self.latest.is_turn


class EvictionPolicy:
    """A suite's captures, added in the order written.

    Conversations on the same paths wait in one queue, as do lone captures on the same path. Only the front
    of each is looked at, so the work of a choice follows the number of queues, and not of captures.
    """

    def __init__(self) -> None:
        self.entries: OrderedDict[str, Entry] = OrderedDict()
        self.cut: str | None = None
        """The conversation that has lost its first turns to the cap. It goes before another is cut."""
        self._units: dict[str, _Unit] = {}
        self._queues: dict[_Queue, OrderedDict[_Unit, None]] = defaultdict(OrderedDict)
        self._on_path: Counter[str] = Counter()
        self._with_tool: Counter[str] = Counter()
        self._useless: OrderedDict[str, Entry] = OrderedDict()
        """Captures that give no case, and that no later turn needs as its history."""

    def add(self, entry: Entry) -> None:
        self.remove(entry.name)
        unit = self._units.setdefault(entry.unit, _Unit(entry))
        if entry.path == NO_CASE:
            self._useless[entry.name] = entry
        else:
            for earlier in reversed(unit.turns):
                if not self._useless.pop(earlier, None):
                    break
        self.entries[entry.name] = unit.turns[entry.name] = entry
        self._on_path[entry.path] += 1
        unit.on_path[entry.path] += 1
        for tool in _tools_on(entry.path):
            self._with_tool[tool] += 1
        paths = frozenset(unit.on_path.keys() - {NO_CASE})
        if entry.path == NO_CASE and paths:
            return
        if unit.paths:
            self._dequeue(unit)
        unit.latest, unit.paths = entry, paths or frozenset([NO_CASE])
        self._queues[unit.queue][unit] = None
        if self.cut == entry.unit:
            self.cut = None

    def remove(self, name: str) -> None:
        entry = self.entries.pop(name, None)
        if entry is None:
            return
        unit = self._units[entry.unit]
        del unit.turns[name]
        self._useless.pop(name, None)
        _count_down(self._on_path, entry.path)
        _count_down(unit.on_path, entry.path)
        for tool in _tools_on(entry.path):
            _count_down(self._with_tool, tool)
        if not unit.turns:
            self._dequeue(unit)
            del self._units[entry.unit]

    def _dequeue(self, unit: _Unit) -> None:
        queue = self._queues[unit.queue]
        del queue[unit]
        if not queue:
            del self._queues[unit.queue]

    def pop(self, now: int) -> Entry:
        """Remove the capture that is needed least, and return it."""
        fronts = [next(iter(queue)) for queue in self._queues.values()]
        limit = now - _MAX_AGE_NS
        if stale := [unit for unit in fronts if unit.latest.created < limit or unit.latest.written < limit]:
            turns = min(stale, key=lambda unit: unit.latest.written).turns
        elif len(self._useless) > _KEPT_FOR_CHECK:
            turns = self._useless
        else:
            unit = self._units.get(self.cut or "") or self._most_plentiful(fronts)
            turns = unit.turns
            self.cut = unit.latest.unit if len(turns) > 1 else None
        entry = next(iter(turns.values()))
        self.remove(entry.name)
        return entry

    def _most_plentiful(self, units: list[_Unit]) -> _Unit:
        """A conversation is as rare as its rarest turn. One that is going on may yet take a rare path."""
        if len(self._on_path) == 1:
            return min(units, key=lambda unit: unit.latest.written)
        recent = list(islice(reversed(self.entries), min(len(self.entries) // 4 + 1, _RECENT_TURNS)))
        newest, recently = self.entries[recent[0]], self.entries[recent[-1]].written
        growing = self._units[newest.unit]
        if len(growing.turns) > max(len(self.entries) // 2, _LONG_CONVERSATION):
            return growing  # One that never ends would push out everything else.

        captures_on = self._on_path.__getitem__
        rare = self._rare_tools()
        with_rare_tool = {path for path in self._on_path if rare and not rare.isdisjoint(_tools_on(path))}

        def plenty(unit: _Unit) -> tuple[bool, bool, int, int]:
            latest = unit.latest
            spared = latest is newest or (latest.written >= recently and latest.is_turn)
            is_common = with_rare_tool.isdisjoint(unit.paths)
            return not spared, is_common, min(map(captures_on, unit.paths)), -latest.written

        return max(units, key=plenty)

    def _rare_tools(self) -> set[str]:
        """Many tools make so many paths that each has one capture, and a rare tool's would go like any other.

        Only the rarest count: if all tools did, the paths without one would lose every capture.
        """
        size = len(self.entries)
        few = sorted((count, tool) for tool, count in self._with_tool.items() if count * _RARE_TOOL <= size)
        totals = accumulate(count for count, _ in few)
        return {tool for (_, tool), total in zip(few, totals, strict=True) if total * _RARE_SHARE <= size}


def _count_down(counts: dict[str, int], key: str) -> None:
    counts[key] -= 1
    if not counts[key]:
        counts.pop(key)
