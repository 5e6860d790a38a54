"""Turns trees of records into runs, and holds the runs that may go on in a later tree.

Each run that comes out is a statement about its capture id: the run as it stands (`provisional`), the run as
it ended, or that it gives no case after all (`withdrawn`). What that means for a sink is the ledger's matter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.messages import replies
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Agent, ModelCall, Record, Source, ToolRun
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly import observers, rejections
from evalshift_otel_exporters.assembly.agents import Agents
from evalshift_otel_exporters.assembly.conclusion import conclude, so_far
from evalshift_otel_exporters.assembly.history import History
from evalshift_otel_exporters.assembly.loops import TWIN, Arrival, has_failed
from evalshift_otel_exporters.assembly.naming import Naming
from evalshift_otel_exporters.assembly.observers import CallSignature, RecentCalls
from evalshift_otel_exporters.assembly.open_runs import OpenRuns
from evalshift_otel_exporters.assembly.run import UNDECIDED, Round, Run
from evalshift_otel_exporters.assembly.tree import Tree, own_spans_missing

_BLANKS = 64  # Calls without content, and with the same token count, that a call is compared with.


class Assembled(NamedTuple):
    runs: list[Run]
    skipped: Reason | None = None
    """Why the tree added no run, if that should be counted."""


@dataclass(slots=True)
class _Copy:
    """What the latest copy of an open run holds."""

    rounds: int
    state: object
    contents: list[Json]
    searched: int
    """How many of the run's rounds have been searched for private values that the copy holds."""
    revealed: set[str]


class Assembler:
    """Times are seconds, on any one clock. `revealed` finds the private values of new content in older."""

    def __init__(self, revealed: Callable[[list[Json], list[Json]], set[str]] = lambda *_: set()) -> None:
        self._revealed = revealed
        self._copies: dict[Run, _Copy] = {}
        self._history, self._calls, self._replies = History(), RecentCalls(), rejections.RecentReplies()
        self._open = OpenRuns()
        self._agent_names: set[str] = set()
        self._unread: Recent[object, ModelCall] = Recent(limits.REMEMBERED)
        """By emitter and conversation, the latest call that could not be read."""

    @property
    def waiting(self) -> bool:
        return bool(self._open)

    def waiting_runs(self) -> list[Run]:
        return list(self._open)

    def accept(
        self, records: Sequence[Record], settings: Settings, now: float, lasts: float = 0.0
    ) -> Assembled:
        """Take a root span, which ends at `now + lasts`, and all under it."""
        tree = Tree(records)
        if not tree.position:
            return Assembled([])
        calls, ready = [], []
        for call in observers.distinct_calls(tree):
            if call.source is Source.HAND or self._is_fresh(call):
                calls.append(call)
            elif run := self._spoilt_by_twin(call):
                ready += self._copy(run, settings)
        if tree.root.kept is False or (tree.calls and not calls and not tree.is_marked):
            for call in calls:
                if call.source is not Source.HAND:  # A run that is kept may name the call as its history.
                    ready += map(self._end, self._look_back(tree, call))
                    self._history.remember(call, tree.redactors[call])
            return Assembled(ready + self.expire(now), reasons.SAMPLED_OUT if tree.is_marked else None)
        if own_spans_missing(tree.position):
            tree.root.mark_incomplete(reasons.ROUND_MISSING)

        runs = self._join(tree, calls, ready)
        filed = [(run, run.destination) for run in runs if run.destination is not UNDECIDED]
        Agents(tree, runs, Naming(settings, self._agent_names)).assign()
        for run, old in filed:  # A marked run may have taken over a loop.
            if (old.suite, old.capture_id) != (run.destination.suite, run.destination.capture_id):
                ready.append(rejections.stand_in(rejections.withdrawal(run, old, reasons.MOVED), run.first))
        for run in runs:
            if run in self._open.all and _may_go_on(run):
                self._open.wait(run, now + lasts, complete=_is_complete(run))
                ready += self._copy(run, settings)
            else:
                ready.append(self._end(run))
        skipped = reasons.NO_MODEL_CALL if not runs and isinstance(tree.root, Agent) else None
        return Assembled(ready + self.expire(now), skipped)

    def expire(self, now: float) -> list[Run]:
        """End the runs that have been silent for too long, and the oldest if there are too many."""
        return list(map(self._end, self._open.due(now)))

    def _is_fresh(self, call: ModelCall) -> bool:
        """Whether no earlier tree had another emitter's span for the call, with its content."""
        signature = CallSignature.of(call)
        if self._calls.has_twin(signature):
            return False
        if observers.is_readable(call):
            self._calls.add(signature)
            for key in signature.keys:
                for run in reversed(self._open.under((TWIN, key))[-_BLANKS:]):
                    if run.first.input is None and signature.is_twin(CallSignature.of(run.first)):
                        observers.merge_flaws(call, run.first)
                        self._open.close(run)
                        return True
        return True

    def _spoilt_by_twin(self, twin: ModelCall) -> Run | None:
        """The open run whose call had a schema that only this second emitter shows."""
        for run in self._open.under((TWIN, twin.response_id)) if reasons.SCHEMA_UNKNOWN in twin.flaws else ():
            observers.merge_flaws(run.last, twin)
            return run if run.last.flaws else None
        return None

    def _look_back(self, tree: Tree, call: ModelCall) -> list[Run]:
        """Give the call the history that its provider holds, and return the runs whose reply it rejects."""
        tree.mask_by(call, self._history.rebuild(call))
        return self._replies.rejected_by(call, tree.conversation_of(call), tree.redactors[call])

    def _join(self, tree: Tree, calls: list[ModelCall], withdrawals: list[Run]) -> list[Run]:
        """The runs that the calls begin, continue or end."""
        runs: dict[Run, None] = {}
        pools: dict[tuple[object, bool], Run] = {}
        for call in calls:
            owner, hand = tree.position[call].owner, call.source is Source.HAND
            if not hand and call.input is not None:
                for run in self._add_to_loop(tree, call, runs):
                    if run.withdrawn:
                        withdrawals.append(run)
                    else:
                        runs[run] = None
                continue
            # Calls by hand stay as given, and those that cannot be read are counted once.
            pool = owner or call, hand
            run = pools[pool] = pools.get(pool) or Run(owner=owner, by_hand=hand)
            run.rounds.append(Round(call))
            run.mask_by(tree.redactors[call])
            runs[run] = None
            if not hand:
                if not call.flaws:
                    call.mark_incomplete(reasons.NO_CONTENT)
                self._unread.put((call.emitter, tree.conversation_of(call)), call)
                if owner is None and call.response_id:  # Another emitter's span may bring the content.
                    self._open.open(run, [(TWIN, key) for key in CallSignature.of(call).keys], runs, None)
        joined = list(runs)
        runs.clear()  # The open runs still point at it.
        return joined

    def _add_to_loop(self, tree: Tree, call: ModelCall, tree_runs: dict[Run, None]) -> list[Run]:
        rejected, owner = self._look_back(tree, call), tree.position[call].owner
        for run in rejected:
            self._open.close(run)
        if call.tools is None and not call.flaws and owner and owner.tools and call.within is None:
            # Strands adds a tool for structured output, which its agent span does not list.
            listed = {request.name for request in call.requested or ()}.issubset(owner.tools.names)
            call.tools = owner.tools if listed else None
            replies.check_call_as_text(call)
        *ended, run = *rejected, *Arrival(call, tree, tree_runs, self._open).join()
        # A run that the call ends holds results from its prompt, and that prompt holds the run.
        for source in (tree.redactors[call], *(earlier.redactors for earlier in ended)):
            run.mask_by(source)
        for earlier in ended:
            earlier.mask_by(run.redactors)
        self._replies.remember(run, tree.conversation_of(call))
        self._history.remember(call, run.redactors, run.rounds[-2].call if len(run.rounds) > 1 else None)
        return [*ended, run]

    def _copy(self, run: Run, settings: Settings) -> list[Run]:
        """A copy to store now: the run's first, one that is complete, or one in place of a wrong one."""
        rounds = run.rounds[: len(run.rounds) - has_failed(run.last)]  # A retry may take that round's place.
        if run.lost:
            return [replace(run, provisional=True)] if self._copies.pop(run, None) else []
        if not (settings.store_early and run.destination.kept and rounds and run.last.input is not None):
            return []
        earlier = self._copies.get(run)
        revealed = earlier.revealed if earlier else set()
        if earlier and not _is_complete(run) and earlier.state == _state(run, earlier.rounds):
            found = self._revealed(_contents(run.rounds, earlier.searched), earlier.contents)
            earlier.searched = len(rounds)
            if found <= revealed:
                return []
            revealed |= found
        count = len(rounds)
        self._copies[run] = _Copy(count, _state(run, count), _contents(rounds, 0), count, revealed)
        copy = so_far(replace(run, rounds=rounds))
        copy.unfinished = not any(rejections.is_structured(round_.call) for round_ in rounds)
        return [copy]

    def _end(self, run: Run) -> Run:
        if run in self._open.all:
            self._open.close(run)
            unread = self._unread.get((run.last.emitter, run.destination.conversation))
            if unread and run.last.requested and not run.last.forced and unread.start > run.last.start:
                run.mark_incomplete(*unread.flaws)  # The unread call may have been the next round.
        self._replies.let_go(run)
        self._copies.pop(run, None)
        return run if run.withdrawn else conclude(run)


def _is_complete(run: Run) -> bool:
    """Whether nothing need follow the run's last reply."""
    return run.last.input is not None and not has_failed(run.last) and rejections.is_structured(run.last)


def _contents(rounds: list[Round], start: int) -> list[Json]:
    """What the rounds from `start` on add. A message that a prompt repeats is the same object."""
    found, before = [], rounds[start - 1].call.input if start else []
    for call in (round_.call for round_ in rounds[start:]):
        found += [
            message for message, old in zip_longest(call.input, before) if message and message is not old
        ]
        found += [call.output, *(request.arguments for request in call.requested or ())]
        before = call.input
    return found


def _state(run: Run, count: int) -> object:
    """All that can make a copy of the run's first `count` rounds wrong."""
    rounds = [(round_.call.flaws, round_.rejected) for round_ in run.rounds[:count]]
    return run.destination.suite, run.destination.capture_id, run.redactors, run.flaws, run.lost, rounds


def _may_go_on(run: Run) -> bool:
    """An agent's run is over with its span, unless it was suspended before its tools had answered."""
    asked = len(run.last.requested or ())
    answered = sum(
        isinstance(r, ToolRun) and r.start > run.last.start and r.result is not ABSENT for r in run.others
    )
    return run.owner is None or (run.owner.resumable and not 0 < asked <= answered)
