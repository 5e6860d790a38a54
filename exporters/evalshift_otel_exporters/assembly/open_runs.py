"""The runs that a later call may go on with, by what such a call would show, and within bounds."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

from evalshift_otel._internal import limits
from evalshift_otel.model import reasons
from evalshift_otel_exporters.assembly.run import Run

_MOST_COMPARED = 1024  # Of runs that only a close look tells apart, the latest.


class OpenRuns:
    """When there are too many, the runs that are complete make room first, which loses nothing."""

    def __init__(self) -> None:
        self.all: dict[Run, set[Hashable]] = {}
        self._by_key: dict[Hashable, dict[Run, None]] = {}
        self.waiting: OrderedDict[Run, tuple[float, int]] = OrderedDict()
        """Since when each waits, and its size. A run whose tree was interrupted is only open."""
        self._complete: OrderedDict[Run, None] = OrderedDict()
        self._size = 0

    def open(self, run: Run, keys: Iterable[Hashable]) -> None:
        self.all[run] = set(filter(None, keys))
        for key in self.all[run]:
            self._by_key.setdefault(key, {})[run] = None

    def close(self, run: Run) -> None:
        self._size -= self.waiting.pop(run, (0, 0))[1]
        self._complete.pop(run, None)
        for key in self.all.pop(run, ()):
            del self._by_key[key][run]
            if not self._by_key[key]:
                del self._by_key[key]

    def under(self, key: Hashable) -> list[Run]:
        """Oldest first."""
        return list(islice(reversed(self._by_key.get(key, {})), _MOST_COMPARED))[::-1]

    def wait(self, run: Run, since: float, *, complete: bool) -> None:
        """Start the clock of an open run whose tree has been dealt with."""
        held = {run.owner, run.destination.anchor, *run.others, *(round_.call for round_ in run.rounds)}
        size = sum(record.size for record in held if record)
        if size > limits.MEMORY_PER_RUN or len(run.rounds) > limits.SPANS_PER_RUN:
            # Only the last round is kept, so that the rest of the loop is counted with it.
            run.rounds, run.others, run.lost = run.rounds[-1:], [], reasons.TOO_LARGE
            run.last.shared = 0
            run.last.weigh()
            size = run.last.size
        self.waiting[run] = since, size
        self._size += size
        if complete:
            self._complete[run] = None

    def due(self, now: float) -> Iterator[Run]:
        """The runs that have been silent for too long, or must make room. The caller closes each in turn."""
        while run := next(iter(self.waiting), None):
            if now - self.waiting[run][0] < limits.SILENCE_SECONDS:
                if len(self.waiting) <= limits.WAITING_RUNS and self._size <= limits.WAITING_BYTES:
                    break
                if not self._complete:
                    run.lost = reasons.TOO_MANY_OPEN
                run = next(iter(self._complete), run)
            yield run
