"""The last steps for an assembled run: duplicates, the envelope, the sink and the counts."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from evalshift_otel._internal import lifecycle, limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import raised_by_application
from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel._internal.outcomes import Reason, Refused
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model import reasons
from evalshift_otel.model.protocols import Sink
from evalshift_otel.model.records import Source
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.envelope.build import envelope_of, masker_of
from evalshift_otel_exporters.masking.known import Clues
from evalshift_otel_exporters.masking.related import Related
from evalshift_otel_exporters.replay import replay_check
from evalshift_otel_exporters.sinks.choice import SinkChoice
from evalshift_otel_exporters.sinks.crowding import CLI_MAX_AGE
from evalshift_otel_exporters.sinks.file import FolderSink
from evalshift_otel_exporters.sinks.memory import MemorySink
from evalshift_otel_exporters.sinks.off_loop import OffLoop

_NAMED_EMITTERS = 16


class _Claim(NamedTuple):
    """What was claimed and counted for a capture that a revision may replace."""

    identity: bytes | None
    flaw: Reason | None


class Admitted(NamedTuple):
    """A run that is to be stored."""

    run: Run
    identity: bytes | None
    flaw: Reason | None
    replaces: _Claim | None
    clues: Clues


class Writer:
    """A sink gives its own reason for refusing a run by raising `Refused`."""

    def __init__(self, sinks: SinkChoice, off_loop: OffLoop) -> None:
        self._sinks, self._off_loop = sinks, off_loop
        self.identities: Recent[bytes, int] = Recent(limits.DUPLICATES)
        """Of the latest runs that were stored, or are about to be, each with the time at which it ended."""
        self._provisional: Recent[tuple[str, str], _Claim] = Recent(limits.DUPLICATES)
        self._final: Recent[tuple[str, str], _Claim] = Recent(limits.TEXT_REPLIES)
        """A text that is stored for good may still be rejected."""
        self.related = Related()
        self._failed = False

    def all_stored(self) -> bool:
        """Whether the sink took every capture since this was last asked."""
        failed, self._failed = self._failed, False
        return not failed

    def write(self, run: Run, settings: Settings) -> None:
        """Store the run, or count why not. May raise `Refused`, for the caller's guard to count."""
        if admitted := self.admit(run, settings):
            self.store(admitted, settings)

    def admit(self, run: Run, settings: Settings) -> Admitted | None:
        """The half of `write` that depends on the runs before. Another process may do the rest."""
        if not run.destination.kept:
            outcomes.count("skipped", reasons.SAMPLED_OUT)
        elif run.lost:
            outcomes.count("lost", _naming_emitter(run.lost, run))
        elif not run.rounds and settings.require_model_call:
            outcomes.count("skipped", reasons.NO_MODEL_CALL)
        else:
            return self._claim(run, settings)
        return None

    def _claim(self, run: Run, settings: Settings) -> Admitted | None:
        run = replay_check.check(run)
        flaw = replay_check.refusal(run)
        identity = _identity(run, flaw) if settings.dedup else None
        earlier = self._take_claim(run) if run.revision else None
        if earlier and earlier.identity and earlier.identity != identity:
            self.identities.pop(earlier.identity)
        if identity is not None and _has_aged_out(self.identities.get(identity), run, settings):
            self.identities.pop(identity)
        # Claimed before the write, or equal runs that end together would all be written.
        if identity is not None and not self.identities.add(identity, run.end):
            if earlier is None:
                if not run.revision:
                    outcomes.count("skipped", reasons.DUPLICATE)
                return None
            identity = identity if identity == earlier.identity else None  # It must replace that in any case.
        (self._provisional if run.provisional else self._final).put(_key(run), _Claim(identity, flaw))
        return Admitted(run, identity, flaw, earlier, self.related.clues_for(run))

    def store(self, admitted: Admitted, settings: Settings) -> None:
        try:
            sink, mask = self._sinks.of(settings), masker_of(admitted.run, settings, admitted.clues)
            if (run := replay_check.check_masked(admitted.run, mask)) is not admitted.run:
                admitted = admitted._replace(flaw=replay_check.refusal(run))
            envelope = envelope_of(run, mask)
            envelope.provisional, envelope.revision = run.provisional, run.revision
            store = partial(self._store, envelope, sink, admitted)
            lifecycle.arm_exit()
            if type(sink) is MemorySink:  # It never waits, and tests read it at once.
                return store()
            return self._off_loop.do(
                store, sum(record.size for record in (*run.others, *(r.call for r in run.rounds)))
            )
        except BaseException as error:
            self._release(admitted)
            if isinstance(error, Refused) and error.reason is not reasons.REDACTOR_FAILED:
                self._failed = True
            raise

    def _release(self, admitted: Admitted) -> None:
        """It was not stored after all."""
        self.identities.pop(admitted.identity or b"")
        if admitted.replaces is None:
            self._take_claim(admitted.run)

    def _take_claim(self, run: Run) -> _Claim | None:
        return self._provisional.pop(_key(run)) or self._final.pop(_key(run))

    def _store(self, envelope: CaptureEnvelope, sink: Sink, admitted: Admitted) -> None:
        try:
            if sink.write(envelope) is None and isinstance(sink, FolderSink):
                raise outcomes.Counted
        except Exception as error:
            self._release(admitted)
            self._failed = True
            if isinstance(error, (Refused, outcomes.Counted)) or raised_by_application(error):
                raise
            return outcomes.count("lost", reasons.SINK_FAILED, f"({type(error).__name__})")
        flaw, earlier = admitted.flaw, admitted.replaces
        if earlier is None:
            outcomes.count("written", outcomes.STORED)
        if flaw and not (earlier and earlier.flaw):
            outcomes.count("incomplete", _naming_emitter(flaw, admitted.run))
        return None


def _naming_emitter(reason: Reason, run: Run) -> Reason:
    """Says whose spans could not be read. Each name is a count of its own, so only the first few are used."""
    if reason not in (reasons.UNREADABLE, reasons.NO_CONTENT):
        return reason
    for call in (round_.call for round_ in run.rounds):
        if call.source is Source.THIRD_PARTY and call.emitter and reason in call.flaws:
            named = reason._replace(text=f"{reason.text} The emitter is {call.emitter[:100]!r}.")
            known = {other for _, other in outcomes.tally() if other.name == reason.name}
            return named if named in known or len(known) < _NAMED_EMITTERS else reason
    return reason


def _has_aged_out(stored_at: int | None, run: Run, settings: Settings) -> bool:
    """Whether an equal run is so much older that it has been deleted, or that the CLI leaves it out."""
    lifetime = min(settings.capture_ttl or math.inf, CLI_MAX_AGE.total_seconds())
    return stored_at is not None and (run.end - stored_at) / 1e9 >= lifetime


def _key(run: Run) -> tuple[str, str]:
    return run.destination.suite, run.destination.capture_id


def _identity(run: Run, flaw: Reason | None) -> bytes | None:
    """What a duplicate has in common with this run, or None if it can have none."""
    place, first_input = run.destination, run.first.input if run.rounds else None
    if place.conversation and place.conversation.folder and place.turn_index is None:
        return None
    if not first_input and not place.input and not place.input_hash:
        return None
    turn = place.conversation and [place.conversation.id, place.turn_index]
    asked = [place.input_hash or place.input, turn, first_input, run.first.model if run.rounds else None]
    return fingerprint([place.suite, asked, bool(run.failure or flaw), bool(run.shortened)])
