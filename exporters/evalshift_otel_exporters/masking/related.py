"""Carries the private values that one run gave away to the captures of related runs.

`login(password=...)` shows what the user typed. The classifier that read the same sentence, the agent that
passed it on, and the next turn's history have it with no label.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import chain

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import Json, footprint
from evalshift_otel.model.records import ToolRun
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.masking.finders.kinds import Kind
from evalshift_otel_exporters.masking.known import Clue, Known
from evalshift_otel_exporters.masking.renamer import Findings

_MOST = 256  # Values for one capture, conversation or message.
_MOST_ROWS = 1024  # Of a list. More would only give values for which there is no room.
_BYTES = 16 * limits.MIB


class Related:
    """A value is kept under its capture, the parent's, its conversation, and each message that has it."""

    def __init__(self) -> None:
        self._clues: Recent[Hashable, list[Clue]] = Recent(limits.REMEMBERED, _BYTES)

    def note(self, run: Run) -> None:
        """Call this for all the runs that end together, before any of them is masked."""
        contents: list[Json] = [one.arguments for round_ in run.rounds for one in round_.call.requested or ()]
        for record in chain(run.others, run.unasked, *[round_.tools for round_ in run.rounds]):
            if isinstance(record, ToolRun):
                contents += record.arguments, record.result
        if run.destination.conversation and run.rounds:  # The next turn may come without this one's history.
            prompt = run.first.input
            contents += prompt[:1] + prompt[-1:] if type(prompt) is list else [prompt]
        clues = list(Findings(contents, _MOST_ROWS).values) if contents else []
        clues += self._clues.get(run.destination.capture_id) or ()
        if not clues:
            return
        # A message may have only the first name. Secrets go first, in case there is no room for all.
        clues += [(kind, word) for kind, name in clues if kind is Kind.NAME for word in name.split()]
        clues = sorted(dict.fromkeys(clues), key=lambda clue: clue[0] is not Kind.SECRET)[:_MOST]
        for key in _family(run):
            self._add(key, clues)
        for text in _messages(run):
            lower = text.lower()
            self._add(hash(text), [clue for clue in clues if clue[1].lower() in lower])

    def clues_for(self, run: Run) -> list[Clue]:
        if not self._clues:
            return []
        keys = [*_family(run), *map(hash, _messages(run))]
        return list(dict.fromkeys(clue for key in keys for clue in self._clues.get(key) or ()))

    def _add(self, key: Hashable, clues: list[Clue]) -> None:
        if clues:
            latest = list(dict.fromkeys(clues + (self._clues.get(key) or [])))[:_MOST]
            self._clues.put(key, latest, footprint(latest))


def revealed(new: list[Json], held: list[Json]) -> set[str]:
    """The private values that `new` gives away, and that `held` has where nothing else would."""
    if not (values := Findings(new).values):
        return set()
    findings, known = Findings(held), Known()
    for kind, value in set(values).difference(findings.values):
        known.add(kind, value)
    known.names.learn(findings.whole, ())
    return {findings.whole[start:end] for start, end, _ in known.find(findings.whole, findings.whole)}


def _family(run: Run) -> Iterator[str]:
    place = run.destination
    return filter(
        None, (place.capture_id, place.parent_capture_id, place.conversation and place.conversation.id)
    )


def _messages(run: Run) -> list[str]:
    """What the run was asked, and what the model said. Strangers share the instructions."""
    prompt = run.first.input if run.rounds else None
    said = [
        m.get("content") if type(m) is dict and m.get("role") not in ("system", "developer") else m
        for m in (prompt if type(prompt) is list else [prompt])
    ]
    return [text for text in (*said, *(round_.call.output for round_ in run.rounds)) if isinstance(text, str)]
