"""The last steps for an assembled run: masking, the sink and the counts."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import ignoring, report, reraise_if_application
from evalshift_otel._internal.outcomes import Counted, Outcome, Reason, Refused
from evalshift_otel.format.envelope import CaptureEnvelope, refusal
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Source
from evalshift_otel.settings.arguments import Sink
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.envelope.build import envelope_of
from evalshift_otel_exporters.ledger import Entry, Ledger
from evalshift_otel_exporters.masking.related import Related
from evalshift_otel_exporters.replay.case import decide
from evalshift_otel_exporters.sinks import traffic
from evalshift_otel_exporters.sinks.choice import as_bucket, bucket_at, own_store, sink_for
from evalshift_otel_exporters.sinks.file import FileSink

_NAMED_EMITTERS = 16


class Writer:
    """A sink gives its own reason for refusing a run by raising `Refused`."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.reset()

    def reset(self) -> None:
        """Forget which runs were stored, and where."""
        self.ledger.reset()
        bucket_at.cache_clear()
        self.related, self._failed = Related(), False

    def all_stored(self) -> bool:
        """Whether the sink took every capture since this was last asked."""
        failed, self._failed = self._failed, False
        return not failed

    def write(self, run: Run, entry: Entry, settings: Settings) -> None:
        """Store this version of the entry's run, or count why not."""
        lost = stored = None
        try:
            if run.withdrawn and not entry.is_stored:
                self._remove(entry)
            elif not run.destination.kept:
                self._remove(entry)
                outcomes.count("skipped", reasons.SAMPLED_OUT)
            elif run.lost:
                raise Refused(_naming_emitter(run.lost, run))
            elif not run.rounds and settings.require_model_call:
                outcomes.count("skipped", reasons.NO_MODEL_CALL)
            else:
                stored = self._store(run, entry, settings)
        except BaseException as error:
            self._remove(entry)  # This version may have shown that the earlier one is a wrong case.
            report(error)
            reason = error.reason if isinstance(error, Refused) else outcomes.FAULT
            lost = reasons.SINK_FAILED if isinstance(error, Counted) else reason
            self._failed |= not run.lost and lost not in (reasons.REDACTOR_FAILED, outcomes.FAULT)
        _note_loss(entry, lost)
        if stored or lost:
            self._count(run, entry, stored, settings)

    def abandon(self, entry: Entry) -> None:
        """At exit: the versions that wait are lost. That is counted now, as their turn may never come."""
        for run in entry.unwritten.copy():
            if run.destination.kept:
                run.lost = run.lost or reasons.SINK_STALLED
                outcomes.count("lost", run.lost)
                _note_loss(entry, run.lost)

    def _remove(self, entry: Entry) -> None:
        self.ledger.release(entry)
        if entry.remove:
            entry.remove()
        entry.remove = entry.place = None

    def _store(self, run: Run, entry: Entry, settings: Settings) -> CaptureEnvelope | None:
        """Returns the capture if it is stored, and is more than the early copy of a loop that waits."""
        sink, is_early = sink_for(settings), run.unfinished and not entry.is_stored
        if is_early and not own_store(sink):
            return None
        case = decide(run)
        # A stored capture must be replaced even by a version that is a duplicate.
        if not (self.ledger.claim(entry, run, case, settings) or entry.is_stored):
            self._remove(entry)
            if not is_early:
                _count_once(entry, "skipped", reasons.DUPLICATE)
            return None
        envelope = envelope_of(run, case, settings, self.related.clues_for(run))
        envelope.provisional, envelope.revision = run.provisional, entry.revision
        envelope.spool_entries = entry.spool_entries
        entry.revision += 1  # Even a write that fails may leave something to replace.
        self._put(run, entry, envelope, sink)
        return None if is_early else envelope

    def _put(self, run: Run, entry: Entry, envelope: CaptureEnvelope, sink: Sink) -> None:
        """Give the capture to the sink, and note where it went. Raises `Refused` or `Counted`."""
        store = own_store(sink)
        try:
            path = store(envelope, run.unfinished and not entry.is_stored) if store else sink.write(envelope)
        except (Refused, Counted):
            raise
        except Exception as error:
            reraise_if_application(error)
            outcomes.count("lost", reasons.SINK_FAILED, f"({type(error).__name__})")
            raise Counted from None
        place: object = None
        remove: Callable[[], None] | None = None
        if isinstance(sink, FileSink):
            if path is None:
                raise Counted
            place, remove = str(path), partial(sink.remove, str(path))
        elif bucket := as_bucket(sink):
            place, remove = bucket, partial(bucket.withdraw, entry.spool_entries.copy())
        if entry.remove and entry.place != place:  # The sink or the conversation has changed.
            entry.remove()
        entry.place, entry.remove = place, remove
        # The user's own sink may pass on the path that a `FileSink` gave it.
        if entry.claim and (isinstance(place, str) or (isinstance(path, Path) and os.access(path, os.F_OK))):
            entry.claim.path = str(path)

    def _count(self, run: Run, entry: Entry, stored: CaptureEnvelope | None, settings: Settings) -> None:
        """The one place where a run's fate is known: its capture, and why it gives no case.

        A lost run has no capture, and is in the statistics already. A revision comes here again.
        """
        reason = entry.lost
        if stored:
            entry.is_stored = True
            _count_once(entry, "written", outcomes.STORED)
            reason = None if stored.marks else refusal(stored.trace.events)  # Only a case has marks.
            # A run that failed, or that called no model, is whole although it gives no case.
            if reason and run.rounds and not run.failure:
                _count_once(entry, "incomplete", _naming_emitter(reason, run))
        if entry.uncount:
            entry.uncount()
        entry.uncount = None
        with ignoring(OSError, Refused):
            entry.uncount = traffic.count(sink_for(settings), run.destination.suite, stored, reason)


def _count_once(entry: Entry, outcome: Outcome, reason: Reason) -> None:
    if outcome not in entry.counted:
        entry.counted.add(outcome)
        outcomes.count(outcome, reason)


def _note_loss(entry: Entry, counted: Reason | None) -> None:
    """Only the fate of a run's latest version counts, so an earlier version's loss is taken back."""
    earlier, entry.lost = entry.lost, counted
    if earlier:
        outcomes.take_back("lost", earlier)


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
