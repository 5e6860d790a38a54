"""Joins calls into tool loops, in one tree of spans or across many: on evidence, never on a guess."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice, takewhile

from evalshift_otel._internal import limits
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import Agent, Message, ModelCall, Source
from evalshift_otel_exporters.assembly import echoes, rejections
from evalshift_otel_exporters.assembly.echoes import Echo
from evalshift_otel_exporters.assembly.run import Round, Run

# The kinds of key under which another emitter's span, or a retry, finds a run.
TWIN, _FAILED = "twin", "failed"
_LOOK_BACK = 16
_MOST_COMPARED = 1024  # Of runs that only a close look tells apart, the latest.
_HAND_OFF = re.compile(r"(?:transfer|hand_?off|hand_?over)_(?:back_)?to_(.+)")
_WORD = re.compile(r"[^\W\d]+")


def has_failed(call: ModelCall) -> bool:
    return call.failure is not None or reasons.CUT_SHORT in call.flaws


class OpenRuns:
    """The runs that a later call may go on with, by what such a call would show, and within bounds.

    When there are too many, the runs that are complete make room first, which loses nothing.
    """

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


def is_sampled_out(call: ModelCall, runs: OpenRuns) -> bool:
    """Whether a lone call was not drawn and is a whole run: it continues no loop, and none continues it."""
    is_settled = call.kept is not None or call.draw is None or call.draw.keeps(call.conversation)
    is_partial = call.held and call.held.previous_id  # Only its whole prompt shows what it continues.
    if is_settled or is_partial or call.requested != [] or has_failed(call):
        return False
    before = next((m["role"] for m in reversed(call.input) if m["role"] not in ("user", "system")), None)
    is_retry = runs.all and runs.under((_FAILED, prompts.turn_key(call.input)))
    return not (is_retry or before == "tool" or prompts.carries_results(call.input))


class Arrival:
    """A call that is looking for its run. `tree_runs` has the runs of its tree so far."""

    def __init__(
        self, call: ModelCall, owner: Agent | None, tree_runs: dict[Run, None], runs: OpenRuns
    ) -> None:
        self._call, self._owner, self._tree_runs, self._runs = call, owner, tree_runs, runs
        self._dialogue, self._turn = prompts.dialogue(call.input), prompts.turn_key(call.input)

    def join(self) -> list[Run]:
        """Put the call into its run. Returns that run, after any earlier one that the call has ended."""
        call, messages = self._call, self._dialogue
        if call.requested and not call.forced:  # A call that the framework insists on is as good as forced.
            call.forced = not rejections.answer_tools(call).isdisjoint(r.name for r in call.requested)
        ended, run = None, self._retried()
        if run:
            failed = run.rounds.pop().call
            is_changed = run.rounds and failed.input != call.input
            if is_changed and (echo := echoes.after_prompt(run.last, messages)):
                run.rounds[-1].echoed = echo.results
        elif not prompts.carries_results(messages):
            ended, run = self._interrupted(), self._asked_again() or Run()
        elif run := self._continued(messages, self._turn):
            if successor := self._successor(run):
                ended, run = run, successor
        else:
            lost = reasons.HISTORY_LOST if reasons.HISTORY_LOST in call.flaws else reasons.FIRST_ROUND_MISSING
            run = self._asked_again() or Run(lost=lost)

        if run.rounds:
            call.share_prompt(run.last)
        elif call.shared or (call.held and call.held.previous_id):  # The run may outlast what it shares with.
            call.shared = 0
            call.weigh()
        run.rounds.append(Round(call, call.input))
        run.owner = self._owner
        for each in (changed := [ended, run] if ended else [run]):
            self._runs.close(each)
        # A digest serves if JSON is rejected, unless earlier rounds would stay a case. And a second emitter
        # may yet show a schema that the first left out.
        is_held_whole = len(run.rounds) > 1 or call.source is Source.THIRD_PARTY
        if call.requested or has_failed(call) or (is_held_whole and rejections.is_structured(call)):
            self._runs.open(run, self._keys())
        return changed

    def _keys(self) -> Iterator[Hashable]:
        """What a call that goes on from this one is looked up by."""
        call = self._call
        yield call.response_id and (TWIN, call.response_id)
        if has_failed(call):
            yield _FAILED, self._turn
        if call.requested:
            yield from (self._turn, call.response_id, self._owner)
            yield from (id_ for name, _, id_ in call.requested if echoes.is_distinctive(id_, name))

    def _near(self, key: Hashable) -> list[Run]:
        """The runs under `key` that came before the call, in its tree or its conversation (or in none)."""
        earlier = [run for run in self._runs.under(key) if run.last.start <= self._call.start]
        return [run for run in earlier if run in self._tree_runs or len(self._conversations(run)) == 1]

    def _conversations(self, run: Run) -> set[str | None]:
        return {each.id if each else None for each in (run.last.conversation, self._call.conversation)}

    def _is_related(self, run: Run) -> bool:
        """Whether the run and the call share a tree, a trace or a user's conversation."""
        own = run.last.conversation
        same_user = bool(own and own.folder and own == self._call.conversation)
        return same_user or run in self._tree_runs or run.last.trace_id == self._call.trace_id

    def _retried(self) -> Run | None:
        """The run whose last call failed with this prompt, perhaps in another provider's format."""
        call = self._call
        failed = [run for run in self._near((_FAILED, self._turn)) if _sends_again(call, run.last)]
        failed.sort(key=lambda run: (run.last.trace_id != call.trace_id, run.last.input != call.input))
        run = next(iter(failed), None)
        if run is None or run.last.input == call.input:
            return run
        # With the ids gone, the call may as well be the next round of another user who asked the same.
        for other in self._near(self._turn):
            if echo := echoes.after_prompt(other.last, self._dialogue):
                fits_better = self._is_related(other) or other.last.model == call.model != run.last.model
                if echo.proven or (fits_better and not self._is_related(run)):
                    return None
        return run

    def _asked_again(self) -> Run | None:
        """The run whose last prompt the agent sends again, having rejected the reply, without that round."""
        call = self._call
        for run in islice(reversed(self._tree_runs), _LOOK_BACK) if self._owner else ():
            last = run.last
            if run.owner is self._owner and last.input == call.input:
                same_request = (last.model, last.tools, last.config) == (call.model, call.tools, call.config)
                is_retry = rejections.is_structured(last) and same_request and last.end <= call.start
                if len(run.rounds) > 1 or is_retry:
                    run.rounds.pop()
                    return run
        return None

    def _interrupted(self) -> Run | None:
        """The run whose results come back only now, with the user's next message."""
        messages, end = self._dialogue, len(self._dialogue)
        while end and messages[end - 1]["role"] == "user":
            end -= 1
        has_results = end and messages[end - 1]["role"] == "tool"
        return self._continued(messages[:end], prompts.turn_key(messages[:end])) if has_results else None

    def _continued(self, messages: list[Message], turn: int) -> Run | None:
        """The run whose tool requests the `messages` answer. Its last round is given their results."""
        found = next(filter(None, self._candidates(messages, turn)), None)
        if found is None:
            return None
        best = list(found)
        if len(best) > 1:
            ranks = {run: self._likeness(run, echo) for run, echo in found.items()}
            highest = max(ranks.values())
            best = [run for run in best if ranks[run] == highest]
            story = _story(best[0])
            if any(_story(run) != story for run in best[1:]):
                for run in best:  # All of them: the last one left would otherwise look like a sure match.
                    run.mark_incomplete(reasons.AMBIGUOUS)
        answered = best[0].rounds[-1]
        answered.echoed = found[best[0]].results
        if rejections.is_rejected(answered, self._call):
            answered.call.mark_incomplete(reasons.REPLY_REJECTED)
        return best[0]

    def _candidates(self, messages: list[Message], turn: int) -> Iterator[dict[Run, Echo]]:
        """The runs that each kind of evidence points to, the strongest kind first."""
        call, runs = self._call, self._runs
        named = runs.under(call.held.previous_id) if call.held else []
        yield {run: echoes.at_end(run.last, messages) or Echo({}) for run in named}

        # A distinctive id settles it, whatever became of the prompt.
        last_results = takewhile(lambda message: message["role"] == "tool", reversed(messages))
        yield {
            run: echo
            for run in {run: None for result in last_results for run in runs.under(result["tool_call_id"])}
            if run.last.start <= call.start
            and (run in self._tree_runs or len(self._conversations(run) - {None}) < 2)
            and (echo := echoes.after_prompt(run.last, messages) or echoes.at_end(run.last, messages))
            and echo.proven
        }

        # Many users ask the same and get the same arguments, so any difference needs more to go on.
        yield {
            run: echo
            for run in self._near(turn)
            if (echo := echoes.after_prompt(run.last, messages))
            and (
                echo.proven
                or self._is_related(run)
                or (echo.exact and (_keeps_instructions(run.last, call) or _hand_off_target(run.last, call)))
            )
        }

        # An agent may trim its history between rounds.
        own = self._near(self._owner)
        yield {run: echo for run in own if (echo := echoes.at_end(run.last, messages))}

        # Or it may rename the ids, as Google ADK does. With other instructions too, a random id is another's.
        yield {
            run: echo
            for run in own
            if (echo := echoes.after_prompt(echoes.without_ids(run.last, run.last.requested), messages))
            and echo.exact
            and (_keeps_instructions(run.last, call) or not _ends_on_random_id(messages))
        }

    def _likeness(self, run: Run, echo: Echo) -> tuple[bool, ...]:
        owner_and_trace = run.owner is self._owner, run.last.trace_id == self._call.trace_id
        evidence = run in self._tree_runs, echo.exact, echo.alone, echo.same_ids, *owner_and_trace
        return *evidence, _setup(run.last) == _setup(self._call), not run.lost

    def _successor(self, run: Run) -> Run | None:
        """The run of the agent that takes over with the call, if this is a hand-off."""
        owner, before = self._owner, run.owner
        if owner and before and owner.name != before.name and owner.trace_id == before.trace_id:
            run.hands_over_to = owner.name
        else:
            run.hands_over_to = _hand_off_target(run.last, self._call)
        if run.hands_over_to is None:
            return None
        successor = Run(handed_over_by=run, lost=run.lost)
        # Replay drops all that follows the question. Dropping the hand-off takes nothing from the model.
        if len(run.rounds) > 1 or len(run.last.requested or ()) > 1 or reasons.NO_QUESTION in run.flaws:
            successor.mark_incomplete(reasons.NO_QUESTION)
        return successor


def _hand_off_target(earlier: ModelCall, call: ModelCall) -> str | None:
    """The agent that `call` is made for, if the earlier reply handed over to it.

    The tool's name is not enough: a bank has `transfer_to_savings`, and the balance in its instructions.
    """
    matches = (_HAND_OFF.fullmatch(request.name) for request in earlier.requested or ())
    if not (match := next(filter(None, matches), None)):
        return None
    before, after = prompts.instructions(earlier.input), prompts.instructions(call.input)
    old, new = set(_WORD.findall(before)), set(_WORD.findall(after))
    is_another = _setup(earlier)[2] != _setup(call)[2] or 2 * len(old & new) < len(old | new)
    return match[1] if before != after and is_another else None


def _sends_again(call: ModelCall, failed: ModelCall) -> bool:
    """With other instructions, only a random id shows that the dialogue is the same user's."""
    dialogues = prompts.dialogue(call.input), prompts.dialogue(failed.input)
    same_instructions = prompts.instructions(call.input) == prompts.instructions(failed.input)
    return echoes.repeats(*dialogues) and (same_instructions or all(map(_ends_on_random_id, dialogues)))


def _ends_on_random_id(messages: list[Message]) -> bool:
    calls = next(filter(None, (message.get("tool_calls") for message in reversed(messages))), [])
    return prompts.carries_results(messages) and any(echoes.is_distinctive(c["id"], c["name"]) for c in calls)


def _keeps_instructions(earlier: ModelCall, call: ModelCall) -> bool:
    """More may be added, as further messages or further lines."""
    if call.input[: len(earlier.input)] == earlier.input:
        return True
    before, after = prompts.instructions(earlier.input), prompts.instructions(call.input)
    return after.startswith(before) if before else not after


def _setup(call: ModelCall) -> tuple[str, str, str | None]:
    return call.model, prompts.instructions(call.input), call.tools.ref if call.tools else None


def _story(run: Run) -> object:
    """All that the run would put into a case. Runs with the same story can stand in for one another."""
    calls = [round_.call for round_ in run.rounds]
    told = [(_setup(c), c.config, c.output, [request[:2] for request in c.requested or ()]) for c in calls]
    results = [[result["content"] for result in round_.echoed.values()] for round_ in run.rounds[:-1]]
    return run.destination.suite, prompts.dialogue(run.first.input), told, results
