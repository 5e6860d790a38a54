"""The last steps for an assembled run: duplicates, the envelope, the sink and the counts."""

from __future__ import annotations

import threading

from evalshift_otel._internal import lifecycle, limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import pass_on_if_hosts
from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel._internal.outcomes import Reason, Refused
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.model import reasons
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.envelope.build import envelope_of, input_digest
from evalshift_otel_exporters.sinks.choice import SinkChoice
from evalshift_otel_exporters.sinks.file import FolderSink


class Writer:
    """A sink gives its own reason for refusing a run by raising `Refused`."""

    def __init__(self, sinks: SinkChoice) -> None:
        self._sinks = sinks
        self._stored: Recent[bytes, None] = Recent(limits.DUPLICATES)
        self._failed = threading.Event()

    def all_stored(self) -> bool:
        """Whether the sink took every capture since this was last asked."""
        failed = self._failed.is_set()
        self._failed.clear()
        return not failed

    def write(self, run: Run, settings: Settings) -> None:
        """Store the run, or count why not. May raise `Refused`, for the caller's guard to count."""
        if not run.destination.kept:
            return outcomes.count("skipped", reasons.SAMPLED_OUT)
        if run.lost:
            return outcomes.count("lost", run.lost)
        if not run.rounds and settings.require_model_call:
            return outcomes.count("skipped", reasons.NO_MODEL_CALL)

        digest, flaw = input_digest(run), _flaw(run)
        identity = _identity(run, digest, flaw) if settings.dedup else None
        # Claimed before the write, or equal runs that end together would all be written.
        if identity is not None and not self._stored.add(identity, None):
            return outcomes.count("skipped", reasons.DUPLICATE)
        try:
            self._store(envelope_of(run, digest, settings), settings)
        except BaseException:
            self._stored.pop(identity or b"")
            raise
        outcomes.count("written", outcomes.STORED)
        if flaw:
            outcomes.count("incomplete", flaw)
        return None

    def _store(self, envelope: CaptureEnvelope, settings: Settings) -> None:
        lifecycle.arm_exit()
        try:
            sink = self._sinks.of(settings)
            if sink.write(envelope) is None and isinstance(sink, FolderSink):
                raise outcomes.Counted
        except Exception as error:
            self._failed.set()
            pass_on_if_hosts(error)
            if isinstance(error, (Refused, outcomes.Counted)):
                raise
            outcomes.count("lost", reasons.SINK_FAILED, f"({type(error).__name__})")
            raise outcomes.Counted from None


def _identity(run: Run, digest: str, flaw: Reason | None) -> bytes | None:
    """What a duplicate has in common with this run, or None if it can have none."""
    place, first_input = run.destination, run.first.input if run.rounds else None
    if place.conversation and place.conversation.folder and place.turn_index is None:
        return None
    if not first_input and not place.input and not place.input_hash:
        return None
    return fingerprint([place.suite, digest, first_input, bool(run.failure or flaw)])


def _flaw(run: Run) -> Reason | None:
    """Why the CLI will refuse a run that did not fail."""
    if run.failure or not run.rounds:
        return None
    if run.flaws:
        return run.incomplete_reason
    if run.rounds[0].call.tools is None:
        return reasons.TOOLS_UNKNOWN
    return reasons.TOOLS_CHANGED if len(run.toolsets()) > 1 else None
