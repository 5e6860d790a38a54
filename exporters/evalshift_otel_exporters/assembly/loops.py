"""Joins model calls into tool loops, within one tree of spans or across many."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, Message, ModelCall
from evalshift_otel_exporters.assembly import matching
from evalshift_otel_exporters.assembly.matching import Echo
from evalshift_otel_exporters.assembly.run import Round, Run

_LOOK_BACK = 16
_HAND_OFF = re.compile(r"(?:transfer|hand_?off|hand_?over)_(?:back_)?to_(.+)")


class Setting(NamedTuple):
    """Where a call was made."""

    tree: dict[Run, None]
    """The runs of its tree so far."""
    owner: Agent | None
    conversation_id: str | None


def has_failed(call: ModelCall) -> bool:
    return call.failure is not None or reasons.CUT_SHORT in call.flaws


class Loops:
    """The runs that a later call may go on with: those that end on a tool request or on a failure."""

    def __init__(self) -> None:
        self._open: dict[Run, tuple[Setting, list[object]]] = {}
        self._index: dict[object, dict[Run, None]] = {}

    def __contains__(self, run: Run) -> bool:
        return run in self._open

    def close(self, run: Run) -> None:
        for key in self._open.pop(run, (None, ()))[1]:
            del self._index[key][run]
            if not self._index[key]:
                del self._index[key]

    def add(self, call: ModelCall, setting: Setting) -> list[Run]:
        """Put `call` into its run. Returns that run, after any earlier one that the call has ended."""
        messages = matching.dialogue(call)
        goes_on = call.requested or has_failed(call)
        turn = matching.turn_key(messages) if goes_on or self._open else b""
        ended: list[Run] = []
        run = self._retried(call, turn, setting)
        if run is not None:
            run.rounds[-1] = Round(call)
        elif matching.carries_results(messages):
            run = self._continued(call, messages, turn, setting)
            if run is None:
                run = _rewound(call, setting) or Run(owner=setting.owner, lost=reasons.FIRST_ROUND_MISSING)
            elif successor := _successor(run, call, setting.owner):
                ended, run = [run], successor
            run.rounds.append(Round(call))
        else:
            ended = self._interrupted(call, messages, setting)
            run = Run(owner=setting.owner, rounds=[Round(call)])

        for changed in (*ended, run):
            self.close(changed)
        if goes_on:
            keys: list[object] = [key for key in (turn, call.response_id, setting.owner) if key]
            self._open[run] = (setting, keys)
            for key in keys:
                self._index.setdefault(key, {})[run] = None
        return [*ended, run]

    def _near(self, key: object, call: ModelCall, setting: Setting) -> list[Run]:
        """The open runs under `key` that `call` could belong to."""
        return [
            run
            for run in self._index.get(key, ())
            if run.last.start <= call.start
            and (
                (other := self._open[run][0]).tree is setting.tree
                or other.conversation_id == setting.conversation_id
            )
        ]

    def _retried(self, call: ModelCall, turn: bytes, setting: Setting) -> Run | None:
        failed = [
            run
            for run in self._near(turn, call, setting)
            if has_failed(run.last) and run.last.input == call.input
        ]
        return next(iter(_prefer(failed, lambda run: run.last.trace_id == call.trace_id)), None)

    def _continued(
        self, call: ModelCall, messages: list[Message], turn: bytes, setting: Setting
    ) -> Run | None:
        echoes: dict[Run, Echo] = {}
        named = call.held and call.held.previous_id
        for run in self._index.get(named, ()) if named else ():
            echoes[run] = _trailing_echo(run, messages) or Echo({}, exact=False)
        for run in () if echoes else self._near(turn, call, setting):
            before = matching.dialogue(run.last)
            after = messages[len(before) :] if messages[: len(before)] == before else []
            if echo := matching.echo_of(run.last.requested or [], after):
                echoes[run] = echo
        for run in () if echoes or not setting.owner else self._near(setting.owner, call, setting):
            if echo := _trailing_echo(run, messages):  # An agent may trim its history between rounds.
                echoes[run] = echo
        if not echoes:
            return None

        runs = _prefer(list(echoes), lambda run: self._open[run][0].tree is setting.tree)
        runs = _prefer(runs, lambda run: echoes[run].exact)
        runs = _prefer(runs, lambda run: run.owner is setting.owner)
        runs = _prefer(runs, lambda run: run.last.trace_id == call.trace_id)
        runs = _prefer(runs, lambda run: _setup(run.last) == _setup(call))
        if len(runs) > 1 and any(_story(run) != _story(runs[0]) for run in runs[1:]):
            for run in runs:  # All of them: the last one left would otherwise look like a sure match.
                run.mark_incomplete(reasons.AMBIGUOUS)
        runs[0].rounds[-1].echoed = echoes[runs[0]].results
        return runs[0]

    def _interrupted(self, call: ModelCall, messages: list[Message], setting: Setting) -> list[Run]:
        """The run whose results come back only now, with the user's next message."""
        end = len(messages)
        while end and messages[end - 1]["role"] == "user":
            end -= 1
        if not (self._open and end and messages[end - 1]["role"] == "tool"):
            return []
        earlier = messages[:end]
        run = self._continued(call, earlier, matching.turn_key(earlier), setting)
        if run is not None:
            run.interrupted = True
        return [run] if run else []


def _rewound(call: ModelCall, setting: Setting) -> Run | None:
    """The run whose last round the agent is asking again, having rejected the reply, without that round."""
    for run in islice(reversed(setting.tree), _LOOK_BACK) if setting.owner else ():
        if run.owner is setting.owner and len(run.rounds) > 1 and run.last.input == call.input:
            run.rounds.pop()
            return run
    return None


def _prefer(runs: list[Run], better: Callable[[Run], bool]) -> list[Run]:
    return (len(runs) > 1 and [run for run in runs if better(run)]) or runs


def _trailing_echo(run: Run, messages: list[Message]) -> Echo | None:
    requests = run.last.requested or []
    if all(message["role"] == "tool" for message in messages):  # The provider holds all that came before.
        places = {request.call_id: index for index, request in enumerate(requests)}
        results = {places[m["tool_call_id"]]: m for m in messages if m["tool_call_id"] in places}
        return Echo(results, exact=False) if results else None
    return matching.echo_of(requests, matching.last_round(messages, len(requests)))


def _setup(call: ModelCall) -> object:
    return call.model, matching.instructions(call), call.tools and call.tools.ref


def _story(run: Run) -> object:
    """All that the run would put into a case. Runs with the same story can stand in for one another."""
    calls = [round_.call for round_ in run.rounds]
    told = [(_setup(c), c.config, c.output, [request[:2] for request in c.requested or ()]) for c in calls]
    return run.destination.suite, run.first.input, told


def _successor(run: Run, call: ModelCall, owner: Agent | None) -> Run | None:
    """The run of the agent that takes over with `call`, if this is a hand-off."""
    name = None
    if owner and run.owner and owner.name != run.owner.name and owner.trace_id == run.owner.trace_id:
        name = owner.name
    elif matching.instructions(call) != matching.instructions(run.last):
        names = (_HAND_OFF.fullmatch(request.name) for request in run.last.requested or ())
        name = next((match[1] for match in names if match), None)
    if name is None:
        return None
    run.hands_over_to = name
    successor = Run(owner=owner, handed_over_by=run, lost=run.lost)
    # Replay drops all that follows the question. Dropping the hand-off itself takes nothing from the model.
    if len(run.rounds) > 1 or len(run.last.requested or ()) > 1 or reasons.NO_QUESTION in run.flaws:
        successor.mark_incomplete(reasons.NO_QUESTION)
    return successor
