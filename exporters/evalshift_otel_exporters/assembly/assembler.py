"""Turns trees of records into runs, and holds the runs that may go on in a later tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Agent, ModelCall, Record, Source, ToolRun, is_run
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly import loops, observers, structured
from evalshift_otel_exporters.assembly.agent_runs import assign_to_agents
from evalshift_otel_exporters.assembly.attempts import Attempts, is_attempt
from evalshift_otel_exporters.assembly.conclusion import conclude
from evalshift_otel_exporters.assembly.history import History
from evalshift_otel_exporters.assembly.naming import Naming
from evalshift_otel_exporters.assembly.observers import Sighting, Sightings
from evalshift_otel_exporters.assembly.open_runs import OpenRuns, Surroundings
from evalshift_otel_exporters.assembly.rejected_text import StoredTexts
from evalshift_otel_exporters.assembly.run import Destination, Round, Run
from evalshift_otel_exporters.assembly.tree import Tree, own_spans_missing
from evalshift_otel_exporters.assembly.waiting import Waiting

_BLANKS = 64  # Calls without content, and with the same token count, that a call is compared with.


class Assembled(NamedTuple):
    runs: list[Run]
    """Those that are now over, and a provisional copy of each that is complete but may go on."""
    skipped: Reason | None = None
    """Why the tree added no run, if that should be counted."""


class Assembler:
    """Times are seconds, on any one clock."""

    def __init__(self) -> None:
        self._history = History()
        self._sightings = Sightings()
        self._open = OpenRuns()
        self._waiting = Waiting()
        self._attempts = Attempts()
        self._texts = StoredTexts()
        self._agent_names: set[str] = set()
        self._blank: dict[object, dict[Run, Sighting]] = {}
        """Lone calls without content, by their keys, in case another emitter's span has it."""
        self._unread: Recent[object, ModelCall] = Recent(limits.REMEMBERED)
        """By emitter and conversation, the latest call that could not be read."""

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    def waiting_runs(self) -> list[Run]:
        return list(self._waiting)

    def accept(
        self, records: Sequence[Record], settings: Settings, now: float, lasts: float = 0.0
    ) -> Assembled:
        """Take a root span, which ends at `now + lasts`, and all under it."""
        tree = Tree(records)
        if not tree.records:
            return Assembled([])
        root = tree.root
        calls = [record for record in tree.records if isinstance(record, ModelCall)]
        by_hand = [call for call in calls if call.source is Source.HAND]
        observed = observers.distinct_calls(tree) if len(by_hand) < len(calls) else []
        by_hand = observers.unmerged_hand_calls(tree, by_hand, observed) if observed and by_hand else by_hand
        fresh = [call for call in observed if self._is_fresh(call)]
        if root.kept is False or (observed and not fresh and not by_hand and not is_run(root)):
            for call in fresh:  # A run that is kept may name one of them as its history.
                tree.mask_by(call, self._history.rebuild(call))
                self._history.remember(call, tree.redactors[call])
            return Assembled(
                self._rejected(tree, fresh) + self.expire(now), reasons.SAMPLED_OUT if is_run(root) else None
            )
        if own_spans_missing(tree.records):
            root.mark_incomplete(reasons.ROUND_MISSING)

        runs = self._join(tree, fresh, by_hand)
        stored_under = {run: run.destination for run in runs if run.revision}
        runs = assign_to_agents(tree, runs, Naming(settings, self._agent_names))

        ready = [_left_behind(run, old) for run, old in stored_under.items() if _has_moved(run, old)]
        ready += self._rejected(tree, fresh)
        skipped = reasons.NO_MODEL_CALL if not runs and isinstance(root, Agent) else None
        new_ids: dict[str | None, str] = {}
        for run in runs:
            self._stop_waiting(run)
            own_id = run.destination.capture_id
            if settings.dedup and (discarded := self._attempts.replace_with(run)):
                new_ids[own_id] = run.destination.capture_id
                self._stop_waiting(discarded)
                self._open.close(discarded)
                skipped = reasons.DUPLICATE
            if run.rounds and run.last in tree.position:
                self._texts.remember(run, tree.conversation_of(run.last))
            ready += self._wait_or_end(run, now + lasts, settings)
        for run in (*runs, *ready) if new_ids else ():
            if parent := new_ids.get(run.destination.parent_capture_id):
                run.destination = run.destination._replace(parent_capture_id=parent)
        return Assembled(ready + self.expire(now), skipped)

    def expire(self, now: float) -> list[Run]:
        """End the runs that have been silent for too long, and the oldest if there are too many."""
        over = []
        for run, stored in self._waiting.take_due(now):
            self._stop_waiting(run)
            if stored:
                self._open.close(run)
            else:
                over.append(self._end(run))
        return over

    def _rejected(self, tree: Tree, calls: list[ModelCall]) -> list[Run]:
        """What replaces the runs of earlier trees whose text these calls reject."""
        return [
            run
            for call in calls
            for run in self._texts.replacements(call, tree.conversation_of(call), tree.redactors[call])
        ]

    def _is_fresh(self, call: ModelCall) -> bool:
        sighting = Sighting.of(call)
        if self._sightings.has_twin(sighting):
            if reasons.SCHEMA_UNKNOWN in call.flaws and call.response_id:
                self._tell_waiting_twin(call)
            return False
        if observers.is_readable(call):
            self._sightings.add(sighting)
            for key in sighting.keys if self._blank else ():
                blanks = islice(reversed(self._blank.get(key, {}).items()), _BLANKS)
                if blank := next((run for run, other in blanks if sighting.is_twin(other)), None):
                    observers.heed(call, blank.first)
                    self._stop_waiting(blank)
                    break
        return True

    def _tell_waiting_twin(self, call: ModelCall) -> None:
        same = (run for run in self._waiting if run.rounds and run.last.response_id == call.response_id)
        if run := next(same, None):
            observers.heed(run.last, call)
            if run.last.flaws:
                self._waiting.outdate(run)

    def _join(self, tree: Tree, observed: list[ModelCall], by_hand: list[ModelCall]) -> list[Run]:
        runs: dict[Run, None] = {}
        pools: dict[tuple[object, bool], Run] = {}
        for call in sorted(observed + by_hand, key=lambda call: call.start):
            owner, hand = tree.position[call].owner, call.source is Source.HAND
            conversation = tree.conversation_of(call)
            if not hand and call.input is not None:
                runs.update(
                    dict.fromkeys(self._add_to_loop(tree, call, Surroundings(runs, owner, conversation)))
                )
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
                self._unread.put((call.emitter, conversation), call)
        joined = list(runs)
        runs.clear()  # The surroundings of waiting runs still point at it.
        return joined

    def _add_to_loop(self, tree: Tree, call: ModelCall, around: Surroundings) -> list[Run]:
        owner = around.owner
        tree.mask_by(call, self._history.rebuild(call))
        if call.tools is None and not call.flaws and owner and owner.tools and call.within is None:
            # Strands adds a tool for structured output, which its agent span does not list.
            listed = {request.name for request in call.requested or ()}.issubset(owner.tools.names)
            call.tools = owner.tools if listed else None
        *ended, run = loops.add(self._open, call, around)
        run.owner = owner
        # A run that the call ends holds results from its prompt, and that prompt holds the run.
        run.mask_by(tree.redactors[call], *(earlier.redactors for earlier in ended))
        for earlier in ended:
            earlier.mask_by(run.redactors)
        self._history.remember(call, run.redactors, run.rounds[-2].call if len(run.rounds) > 1 else None)
        return [*ended, run]

    def _wait_or_end(self, run: Run, since: float, settings: Settings) -> list[Run]:
        if self._may_go_on(run):
            return self._wait(
                run, since, settings, whole=run in self._open and not loops.has_failed(run.last)
            )
        if settings.dedup and is_attempt(run):  # No call goes on with it, but one may take its place.
            self._open.close(run)
            return self._wait(run, since, settings, whole=True)
        return [self._end(run)]

    def _may_go_on(self, run: Run) -> bool:
        if run.owner is None and run.first.input is None and run.first.response_id:
            sighting = Sighting.of(run.first)
            for key in sighting.keys:
                self._blank.setdefault(key, {})[run] = sighting
            return True
        if run not in self._open:
            return False
        if run.owner is None:
            return True
        asked = len(run.last.requested or ())
        answered = sum(
            isinstance(r, ToolRun) and r.start > run.last.start and r.result is not ABSENT for r in run.others
        )
        return run.owner.resumable and not 0 < asked <= answered

    def _wait(self, run: Run, since: float, settings: Settings, *, whole: bool) -> list[Run]:
        """Returns a copy to store now, if the run is complete or an earlier copy is out of date."""
        complete = whole and structured.is_structured(run.last)
        wanted = settings.store_early and run.destination.kept and not run.lost
        stored = wanted and (complete or (whole and run.revision > 0))
        copies = [conclude(replace(run.copy(), provisional=True))] if stored else []
        run.revision += stored
        if complete:
            self._attempts.remember(run)
        self._waiting.add(run, since, complete=complete, stored=stored)
        return copies

    def _stop_waiting(self, run: Run) -> None:
        self._waiting.remove(run)
        self._attempts.forget(run)
        for key in (
            Sighting.of(run.first).keys if self._blank and run.rounds and run.first.input is None else ()
        ):
            if self._blank.get(key, {}).pop(run, None) and not self._blank[key]:
                del self._blank[key]

    def _end(self, run: Run) -> Run:
        if run in self._open and run.last.requested and not run.last.forced:
            unread = self._unread.get((run.last.emitter, run.destination.conversation))
            if unread and unread.start > run.last.start:  # It may have been the next round.
                run.mark_incomplete(*unread.flaws)
        self._open.close(run)
        return conclude(run)


def _has_moved(run: Run, old: Destination) -> bool:
    return (run.destination.suite, run.destination.capture_id) != (old.suite, old.capture_id)


def _left_behind(run: Run, old: Destination) -> Run:
    """For a run that was stored before a marked run took it over. No sink deletes, so that is replaced."""
    first_round = replace(run, rounds=run.rounds[:1], others=[], destination=old, failure=None).copy()
    first_round.mark_incomplete(reasons.MOVED)
    run.revision = 0
    return conclude(first_round)
