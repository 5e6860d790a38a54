"""The runs that a later call may go on with, by what such a call would show, and within bounds."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from evalshift_otel._internal import limits
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation
from evalshift_otel_exporters.assembly.run import Run

_MOST_COMPARED = 1024  # Of runs that only a close look tells apart, the latest.


@dataclass(slots=True)
class _Entry:
    keys: set[Hashable]
    tree: object
    conversation: Conversation | None
    """The tree and the conversation are those of the run's last call."""
    since: float = 0.0
    size: int = 0


class OpenRuns:
    """When there are too many, the runs that are complete make room first, which loses nothing."""

    def __init__(self) -> None:
        self.all: dict[Run, _Entry] = {}
        self._by_key: dict[Hashable, dict[Run, None]] = {}
        self._complete: OrderedDict[Run, None] = OrderedDict()
        self._unfinished: OrderedDict[Run, None] = OrderedDict()
        self._size = 0

    def __len__(self) -> int:
        """How many runs wait. A run whose tree was interrupted midway is open, but does not wait."""
        return len(self._complete) + len(self._unfinished)

    def __iter__(self) -> Iterator[Run]:
        return iter([*self._complete, *self._unfinished])

    def open(
        self, run: Run, keys: Iterable[Hashable], tree: object, conversation: Conversation | None
    ) -> None:
        entry = self.all[run] = _Entry(set(filter(None, keys)), tree, conversation)
        for key in entry.keys:
            self._by_key.setdefault(key, {})[run] = None

    def close(self, run: Run) -> None:
        if entry := self.all.pop(run, None):
            self._complete.pop(run, None)
            self._unfinished.pop(run, None)
            self._size -= entry.size
            for key in entry.keys:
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
        (self._complete if complete else self._unfinished)[run] = None
        self.all[run].since, self.all[run].size = since, size
        self._size += size

    def due(self, now: float) -> Iterator[Run]:
        """The runs that have been silent for too long, or must make room. The caller closes each in turn."""
        for queue in (self._complete, self._unfinished):
            while run := next(iter(queue), None):
                if now - self.all[run].since < limits.SILENCE_SECONDS:
                    if len(self) <= limits.WAITING_RUNS and self._size <= limits.WAITING_BYTES:
                        break
                    if queue is self._unfinished:
                        run.lost = reasons.TOO_MANY_OPEN
                yield run
