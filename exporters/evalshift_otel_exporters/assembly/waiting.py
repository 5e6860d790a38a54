"""The runs that wait for a later call, within bounds of time and memory."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel.model import reasons
from evalshift_otel_exporters.assembly.run import Run


class _Wait(NamedTuple):
    since: float
    size: int
    stored: bool


class Waiting:
    """When there are too many, those that are complete make room first, which loses nothing."""

    def __init__(self) -> None:
        self._complete: OrderedDict[Run, _Wait] = OrderedDict()
        self._unfinished: OrderedDict[Run, _Wait] = OrderedDict()
        self._size = 0

    def __len__(self) -> int:
        return len(self._complete) + len(self._unfinished)

    def __iter__(self) -> Iterator[Run]:
        return iter([*self._complete, *self._unfinished])

    def add(self, run: Run, since: float, *, complete: bool = False, stored: bool = False) -> None:
        """`stored` says that a copy of the run as it now stands has been given out."""
        held = {run.owner, run.destination.anchor, *run.others, *(round_.call for round_ in run.rounds)}
        size = sum(record.size for record in held if record)
        if size > limits.MEMORY_PER_RUN or len(run.rounds) > limits.SPANS_PER_RUN:
            # Only its last round is kept, so that the rest of the loop is counted with it.
            run.rounds, run.others, run.lost, stored = run.rounds[-1:], [], reasons.TOO_LARGE, False
            run.last.shared = 0
            run.last.weigh()
            size = run.last.size
        (self._complete if complete else self._unfinished)[run] = _Wait(since, size, stored)
        self._size += size

    def remove(self, run: Run) -> None:
        if wait := self._complete.pop(run, None) or self._unfinished.pop(run, None):
            self._size -= wait.size

    def outdate(self, run: Run) -> None:
        """If a copy of the run has been given out, it is wrong now, so the run is due at once."""
        if (wait := self._complete.get(run)) and wait.stored:
            self._complete[run] = _Wait(-math.inf, wait.size, stored=False)
            self._complete.move_to_end(run, last=False)

    def take_due(self, now: float) -> Iterator[tuple[Run, bool]]:
        """Those that have been silent for too long or must make room, each with whether it is stored."""
        for queue in (self._complete, self._unfinished):
            while queue:
                run, wait = next(iter(queue.items()))
                if now - wait.since < limits.SILENCE_SECONDS:
                    if len(self) <= limits.WAITING_RUNS and self._size <= limits.WAITING_BYTES:
                        break
                    if queue is self._unfinished and not wait.stored:
                        run.lost = reasons.TOO_MANY_OPEN
                self.remove(run)
                yield run, wait.stored
