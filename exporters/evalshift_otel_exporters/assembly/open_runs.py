"""The runs that a later call may go on with, by what such a call would show."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import NamedTuple

from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import Agent, ModelCall
from evalshift_otel_exporters.assembly.run import Run

_MOST_COMPARED = 1024  # Of runs that only a close look tells apart, the latest.


class Surroundings(NamedTuple):
    """Where a call was made."""

    tree_runs: dict[Run, None]
    """The runs of its tree so far."""
    owner: Agent | None
    conversation: Conversation | None


def _id(around: Surroundings) -> str | None:
    return around.conversation.id if around.conversation else None


class OpenRuns:
    def __init__(self) -> None:
        self._open: dict[Run, tuple[Surroundings, set[Hashable]]] = {}
        self._by_key: dict[Hashable, dict[Run, None]] = {}

    def __contains__(self, run: Run) -> bool:
        return run in self._open

    def __bool__(self) -> bool:
        return bool(self._open)

    def open(self, run: Run, around: Surroundings, keys: Iterable[Hashable]) -> None:
        self._open[run] = (around, set(filter(None, keys)))
        for key in self._open[run][1]:
            self._by_key.setdefault(key, {})[run] = None

    def close(self, run: Run) -> None:
        for key in self._open.pop(run, (None, ()))[1]:
            del self._by_key[key][run]
            if not self._by_key[key]:
                del self._by_key[key]

    def under(self, key: Hashable) -> list[Run]:
        """Oldest first."""
        return list(islice(reversed(self._by_key.get(key, {})), _MOST_COMPARED))[::-1]

    def near(self, key: Hashable, call: ModelCall, around: Surroundings) -> list[Run]:
        """Those under `key` that came before `call`, in its tree or its conversation (which may be none)."""
        return [
            run
            for run in self.under(key)
            if run.last.start <= call.start
            and (self.is_in_tree(run, around) or _id(self._open[run][0]) == _id(around))
        ]

    def is_in_tree(self, run: Run, around: Surroundings) -> bool:
        return self._open[run][0].tree_runs is around.tree_runs

    def is_in_other_conversation(self, run: Run, around: Surroundings) -> bool:
        return len({_id(self._open[run][0]), _id(around)} - {None}) > 1

    def is_related(self, run: Run, call: ModelCall, around: Surroundings) -> bool:
        """Whether the two share a tree, a trace or a user's conversation."""
        own = self._open[run][0].conversation
        same_user = bool(own and own.folder and own == around.conversation)
        return same_user or self.is_in_tree(run, around) or run.last.trace_id == call.trace_id
