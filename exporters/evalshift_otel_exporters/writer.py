"""The last steps for an assembled run: masking, the sink and the counts."""

from __future__ import annotations

from evalshift_otel._internal import lifecycle, outcomes
from evalshift_otel._internal.guard import report, reraise_if_application
from evalshift_otel._internal.outcomes import Counted, Reason, Refused
from evalshift_otel.format.envelope import CaptureEnvelope, refusal
from evalshift_otel.model import reasons
from evalshift_otel.model.protocols import Sink
from evalshift_otel.model.records import Source
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.envelope.build import envelope_of
from evalshift_otel_exporters.ledger import Entry, Ledger
from evalshift_otel_exporters.masking.related import Related
from evalshift_otel_exporters.replay.case import decide
from evalshift_otel_exporters.sinks.choice import SinkChoice
from evalshift_otel_exporters.sinks.file import FolderSink

_NAMED_EMITTERS = 16


class Writer:
    """A sink gives its own reason for refusing a run by raising `Refused`."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget which runs were stored, and where."""
        self.ledger, self.sinks, self.related = Ledger(), SinkChoice(), Related()
        self._failed = False

    def all_stored(self) -> bool:
        """Whether the sink took every capture since this was last asked."""
        failed, self._failed = self._failed, False
        return not failed

    def write(self, run: Run, entry: Entry, settings: Settings) -> Reason | None:
        """Store this version of the entry's run, or count why not. Returns the reason if it was lost."""
        if run.withdrawn and not entry.is_stored:
            return None
        try:
            if not run.destination.kept:
                outcomes.count("skipped", reasons.SAMPLED_OUT)
            elif run.lost:
                raise Refused(_naming_emitter(run.lost, run))
            elif not run.rounds and settings.require_model_call:
                outcomes.count("skipped", reasons.NO_MODEL_CALL)
            else:
                self._store(run, entry, settings)
        except BaseException as error:
            self.ledger.release(entry)
            report(error)
            reason = error.reason if isinstance(error, Refused) else outcomes.FAULT
            reason = reasons.SINK_FAILED if isinstance(error, Counted) else reason
            self._failed |= not run.lost and reason not in (reasons.REDACTOR_FAILED, outcomes.FAULT)
            self._count(run, entry, None, reason, settings)
            return reason
        return None

    def _store(self, run: Run, entry: Entry, settings: Settings) -> None:
        case = decide(run)
        # A stored capture must be replaced even by a version that is a duplicate.
        if not (self.ledger.claim(entry, run, case, settings) or entry.is_stored):
            if "skipped" not in entry.counted:
                entry.counted.add("skipped")
                outcomes.count("skipped", reasons.DUPLICATE)
            return
        sink = self.sinks.of(settings)
        envelope = envelope_of(run, case, settings, self.related.clues_for(run))
        envelope.provisional, envelope.revision = run.provisional, entry.revision
        envelope.spool_entries = entry.spool_entries
        lifecycle.arm_exit()
        _put(envelope, sink, entry)
        flaw = refusal(envelope.trace.events) if run.rounds and not run.failure else None
        self._count(run, entry, envelope, flaw, settings)

    def _count(
        self,
        run: Run,
        entry: Entry,
        stored: CaptureEnvelope | None,
        reason: Reason | None,
        settings: Settings,
    ) -> None:
        """The one place where a run's fate is known: its capture, and why it gives no case.

        A lost run has no capture, and is in the statistics already. A revision comes here again.
        """
        if stored and "written" not in entry.counted:
            entry.counted.add("written")
            outcomes.count("written", outcomes.STORED)
        if stored and reason and "incomplete" not in entry.counted:
            entry.counted.add("incomplete")
            outcomes.count("incomplete", _naming_emitter(reason, run))


def _put(envelope: CaptureEnvelope, sink: Sink, entry: Entry) -> None:
    """Give the capture to the sink, and note that in its entry. Raises `Refused` or `Counted`."""
    try:
        path = sink.write(envelope)
    except (Refused, Counted):
        raise
    except Exception as error:
        reraise_if_application(error)
        outcomes.count("lost", reasons.SINK_FAILED, f"({type(error).__name__})")
        raise Counted from None
    if path is None and isinstance(sink, FolderSink):
        raise Counted
    entry.is_stored, entry.revision = True, entry.revision + 1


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
