"""Turns trees of records into runs, and holds the runs that may go on in a later tree.

Each run that comes out is a statement about its capture id: the run as it stands (`provisional`), the run as
it ended, or that it gives no case after all (`withdrawn`). What that means for a sink is the ledger's matter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from sys import getsizeof

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import Json, footprint
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.messages import replies, transcript
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Agent, ModelCall, Record, Source, ToolRun
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly import agents, rejections
from evalshift_otel_exporters.assembly.conclusion import conclude, so_far
from evalshift_otel_exporters.assembly.loops import TWIN, Arrival, OpenRuns, has_failed, is_sampled_out
from evalshift_otel_exporters.assembly.run import UNDECIDED, Round, Run
from evalshift_otel_exporters.assembly.tree import (
    CallSignature,
    Tree,
    is_readable,
    merge_flaws,
    own_spans_missing,
)

_BLANKS = 64  # Calls without content, and with the same token count, that a call is compared with.
_SHORT_LOOP = 8  # Forced rounds. To copy a run in each of more would take quadratic time.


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
        self._open, self._history, self._replies = OpenRuns(), _History(), rejections.RecentReplies()
        self.waiting = self._open.waiting
        self._agent_names: set[str] = set()
        self._calls: Recent[object, list[CallSignature]] = Recent(2 * limits.REMEMBERED)
        """Calls already dealt with, for twins that arrive in trees of their own."""
        self._unread: Recent[object, tuple[int, frozenset[Reason]]] = Recent(limits.REMEMBERED)
        """By emitter and conversation, the start and the flaws of the latest call that could not be read."""

    def accept(
        self, records: Sequence[Record], settings: Settings, now: float, lasts: float = 0.0
    ) -> list[Run]:
        """Take a root span, which ends at `now + lasts`, and all under it. With no records, only time passes.

        The runs that have been silent for too long end too, and the oldest if there are too many.
        """
        ready = self._assemble(Tree(records), settings, now + lasts)
        return ready + list(map(self._end, self._open.due(now)))

    def _assemble(self, tree: Tree, settings: Settings, end: float) -> list[Run]:
        ready: list[Run] = []
        readable: list[ModelCall] = []
        as_given = []
        for call in tree.calls:
            if call.source is Source.HAND:
                as_given.append(call)
            elif self._is_fresh(call):
                (as_given if call.input is None else readable).append(call)
            elif reasons.SCHEMA_UNKNOWN in call.flaws:  # Only this second emitter shows that it had a schema.
                for run in self._open.under((TWIN, call.response_id))[:1]:
                    merge_flaws(run.last, call)
                    ready += self._copy(run, settings) if run.last.flaws else ()
        is_left_out = readable == [tree.root] and not as_given and is_sampled_out(readable[0], self._open)
        if tree.root.kept is False or is_left_out:
            for call in readable:  # A run that is kept may name the call as its history.
                self._history.rebuild(call)
                ready += map(self._end, self._replies.rejected_by(call))
                self._history.remember(call)
            if tree.is_marked or is_left_out:
                outcomes.count("skipped", reasons.SAMPLED_OUT)
            return ready
        if isinstance(tree.root, Agent) and not (tree.calls or tree.is_marked):
            outcomes.count("skipped", reasons.NO_MODEL_CALL)
        if own_spans_missing(tree.position):
            tree.root.mark_incomplete(reasons.ROUND_MISSING)

        runs = [*self._join(tree, readable), *self._pool(tree, as_given)]
        guessed = {}  # A marked run may have taken over a loop. What the user says beats our guess.
        for run in runs if tree.is_marked and readable else ():
            if run.destination is not UNDECIDED and not run.destination.marked and run.owner in tree.position:
                guessed[run], run.destination = run.destination, UNDECIDED
        agents.assign(tree, runs, agents.Naming(tree, settings, self._agent_names))
        for run, old in guessed.items():
            if (old.suite, old.capture_id) != (run.destination.suite, run.destination.capture_id):
                ready.append(rejections.stand_in(rejections.withdrawal(run, old, reasons.MOVED), run.first))
        for run in runs:
            if run in self._open.all and _may_go_on(run):
                self._open.wait(run, end, complete=_is_complete(run))
                ready += self._copy(run, settings)
            else:
                ready.append(self._end(run))
        return ready

    def _is_fresh(self, call: ModelCall) -> bool:
        """Whether no earlier tree had another emitter's span for the call, with its content."""
        signature = CallSignature.of(call)
        alike = {key: self._calls.get(key) or [] for key in signature.keys}
        if any(map(signature.is_twin, chain(*alike.values()))):
            return False
        for key, others in alike.items() if is_readable(call) else ():
            self._calls.put(key, [*others[-7:], signature])
            for run in reversed(self._open.under((TWIN, key))[-_BLANKS:]):
                if run.first.input is None and signature.is_twin(CallSignature.of(run.first)):
                    merge_flaws(call, run.first)
                    self._open.close(run)
                    break
        return True

    def _join(self, tree: Tree, calls: list[ModelCall]) -> dict[Run, None]:
        """The runs that the calls begin, continue or end."""
        runs: dict[Run, None] = {}
        for call in calls:
            self._history.rebuild(call)
            rejected, owner = self._replies.rejected_by(call), tree.position[call].owner
            for run in rejected:
                self._open.close(run)
            if call.tools is None and not call.flaws and owner and owner.tools and call.within is None:
                # Strands adds a tool for structured output, which its agent span does not list.
                listed = {request.name for request in call.requested or ()}.issubset(owner.tools.names)
                call.tools = owner.tools if listed else None
                replies.check_call_as_text(call)
            *ended, run = *rejected, *Arrival(call, owner, runs, self._open).join()
            # A run that the call ends holds results from its prompt, and that prompt holds the run.
            for source in (call, *ended):
                run.mask_by(source.redactors)
            for earlier in ended:
                earlier.mask_by(run.redactors)
            call.mask_by(run.redactors)
            self._history.remember(call, run.rounds[-2].call if len(run.rounds) > 1 else None)
            self._replies.remember(run)
            runs |= dict.fromkeys((*ended, run))
        return runs

    def _pool(self, tree: Tree, calls: list[ModelCall]) -> Iterable[Run]:
        """An agent's calls by hand stay as given, and those that cannot be read are counted once."""
        runs: dict[object, Run] = {}
        for call in calls:
            owner, by_hand = tree.position[call].owner, call.source is Source.HAND
            pool = owner or call, by_hand
            run = runs[pool] = runs.get(pool) or Run(owner=owner, by_hand=by_hand)
            run.rounds.append(Round(call))
            run.mask_by(call.redactors)
            if not by_hand:
                call.flaws = call.flaws or frozenset({reasons.NO_CONTENT})
                self._unread.put((call.emitter, call.conversation), (call.start, call.flaws))
                if owner is None and call.response_id:  # Another emitter's span may bring the content.
                    self._open.open(run, [(TWIN, key) for key in CallSignature.of(call).keys])
        return runs.values()

    def _copy(self, run: Run, settings: Settings) -> list[Run]:
        """A copy to store now: the run's first, one with its answer, or one in place of a wrong one."""
        rounds = run.rounds[: len(run.rounds) - has_failed(run.last)]  # A retry may take that round's place.
        if run.lost:
            return [replace(run, provisional=True)] if self._copies.pop(run, None) else []
        if not (settings.store_early and run.destination.kept and rounds and run.last.input is not None):
            return []
        earlier, count = self._copies.get(run), len(rounds)
        revealed = earlier.revealed if earlier else set()
        if earlier and not _has_answer(run) and earlier.state == _state(run, earlier.rounds):
            found = self._revealed(_contents(run.rounds, earlier.searched), earlier.contents)
            earlier.searched = count
            if found <= revealed:
                return []
            revealed |= found
        self._copies[run] = _Copy(count, _state(run, count), _contents(rounds, 0), count, revealed)
        copy = so_far(replace(run, rounds=rounds))
        copy.unfinished = not any(rejections.is_structured(round_.call) for round_ in rounds)
        return [copy]

    def _end(self, run: Run) -> Run:
        if run in self._open.all:
            self._open.close(run)
            start, flaws = self._unread.get((run.last.emitter, run.destination.conversation)) or (0, ())
            if run.last.requested and not run.last.forced and start > run.last.start:
                run.mark_incomplete(*flaws)  # The unread call may have been the next round.
        self._replies.let_go(run)
        self._copies.pop(run, None)
        return run if run.withdrawn else conclude(run)


class _History:
    """Rebuilds the history that a provider holds for a request, from the calls that this process has seen.

    Responses share the messages that they have in common, which weigh on the latest of them.
    """

    def __init__(self) -> None:
        self._responses: Recent[str, ModelCall] = Recent(limits.REMEMBERED, limits.HISTORY_BYTES)
        """By response id, a call that would send the same history itself."""

    def rebuild(self, call: ModelCall) -> None:
        """Give `call` its whole prompt, with the flaws and the redactors of what is added."""
        held, own = call.held, call.input
        if held is None or own is None or not held.previous_id:
            return
        before = self._responses.get(held.previous_id)
        if before is None:
            call.mark_incomplete(reasons.HISTORY_LOST)
            return
        call.input = [*own[: held.instructions], *before.input, *own[held.instructions :]]
        call.mark_incomplete(*before.flaws)
        call.mask_by(before.redactors)
        if held.keeps_setup:
            call.tools = before.tools

    def remember(self, call: ModelCall, round_before: ModelCall | None = None) -> None:
        """Keep the whole prompt with its reply, if a later request could name them."""
        held = call.held
        if held is None or call.input is None or not call.response_id or call.requested is None:
            return
        messages, shared, size = [*call.input[held.instructions :], transcript.reply_message(call)], 0, 0
        earlier = held.previous_id or (round_before and round_before.response_id)
        if earlier and (before := self._responses.get(earlier)):
            shared = len(before.input) if held.previous_id else max(call.shared - held.instructions, 0)
            size = before.size
            self._responses.put(earlier, before, getsizeof(before.input))  # It is forgotten first.
        size += footprint(messages[shared:])
        flaws = call.flaws - {reasons.REPLY_STOPPED}  # What a reply lacked is no flaw in the history.
        whole = ModelCall(input=messages, tools=call.tools, flaws=flaws, redactors=call.redactors, size=size)
        self._responses.put(call.response_id, whole, size)


def _is_complete(run: Run) -> bool:
    """Whether nothing need follow the run's last reply."""
    return run.last.input is not None and not has_failed(run.last) and rejections.is_structured(run.last)


def _has_answer(run: Run) -> bool:
    """A long loop that forces a tool in each round is seldom done with a tool that has served it before."""
    is_long = run.last.forced and sum(round_.call.forced for round_ in run.rounds) > _SHORT_LOOP
    asked = {request.name for request in run.last.requested or ()}
    return _is_complete(run) and not (is_long and asked and asked <= rejections.served_tools(run))


def _contents(rounds: list[Round], start: int) -> list[Json]:
    """What the rounds from `start` on add. A message that a prompt repeats is the same object."""
    found, before = [], rounds[start - 1].call.input if start else []
    for call in (round_.call for round_ in rounds[start:]):
        found += [new for new, old in zip_longest(call.input, before) if new and new is not old]
        found += [call.output, *(request.arguments for request in call.requested or ())]
        before = call.input
    return found


def _state(run: Run, count: int) -> object:
    """All that can make a copy of the run's first `count` rounds wrong."""
    rounds = [round_.call.flaws for round_ in run.rounds[:count]]
    return run.destination.suite, run.destination.capture_id, run.redactors, run.flaws, rounds


def _may_go_on(run: Run) -> bool:
    """An agent's run is over with its span, unless it was suspended before its tools had answered."""
    later = [step for step in run.others if isinstance(step, ToolRun) and step.start > run.last.start]
    asked, answered = len(run.last.requested or ()), sum(tool.result is not ABSENT for tool in later)
    return run.owner is None or (run.owner.resumable and not 0 < asked <= answered)
