"""The last steps for an assembled run: sampling, duplicates, masking and the sink."""

from __future__ import annotations

import threading
from collections.abc import Callable

from evalshift_otel._internal import lifecycle, limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import Json, fingerprint
from evalshift_otel._internal.outcomes import Reason, Refused
from evalshift_otel.format.envelope import AgentTrace, CaptureEnvelope
from evalshift_otel.format.hashes import input_hash
from evalshift_otel.model import reasons
from evalshift_otel.model.protocols import Sink
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.envelope.events import events_of, moment
from evalshift_otel_exporters.envelope.masker import Masker
from evalshift_otel_exporters.sinks.file import FolderSink


class Writer:
    """`sink` is asked at each write. A sink gives its own reason for refusing a run by raising `Refused`."""

    def __init__(self, sink: Callable[[], Sink]) -> None:
        self._sink = sink
        self._stored: Recent[bytes, None] = Recent(limits.DUPLICATES)
        self._failed = threading.Event()

    def reset(self) -> None:
        self._stored.reset()
        self._failed = threading.Event()

    def all_stored(self) -> bool:
        """Whether the sink took every capture since this was last asked."""
        failed = self._failed.is_set()
        self._failed.clear()
        return not failed

    def write(self, run: Run) -> None:
        """Store the run, or count why not. May raise `Refused`, for the caller's guard to count."""
        if not run.destination.kept:
            return outcomes.count("skipped", reasons.SAMPLED_OUT)
        if run.lost:
            return outcomes.count("lost", run.lost)
        if not run.rounds and settings().require_model_call:
            return outcomes.count("skipped", reasons.NO_MODEL_CALL)

        place = run.destination
        first_input = run.rounds[0].call.input if run.rounds else None
        known_by = first_input if place.input is None else place.input
        digest = place.input_hash or input_hash(known_by, place.conversation, place.turn_index)
        flaw = _flaw(run)
        identity = _identity(run, first_input, digest, flaw) if settings().dedup else None
        if identity is not None and identity in self._stored:
            return outcomes.count("skipped", reasons.DUPLICATE)

        self._store(_envelope(run, digest))
        if identity is not None:
            self._stored.put(identity, None)
        outcomes.count("written", outcomes.STORED)
        if flaw:
            outcomes.count("incomplete", flaw)
        return None

    def _store(self, envelope: CaptureEnvelope) -> None:
        lifecycle.arm_exit()
        try:
            sink = self._sink()
            if sink.write(envelope) is None and isinstance(sink, FolderSink):
                raise outcomes.Counted
        except Exception as error:
            self._failed.set()
            if isinstance(error, (Refused, outcomes.Counted)):
                raise
            outcomes.count("lost", reasons.SINK_FAILED, f"({type(error).__name__})")
            raise outcomes.Counted from None


def _identity(run: Run, first_input: Json, digest: str, flaw: Reason | None) -> bytes | None:
    """What a duplicate has in common with this run, or None if it can have none."""
    place = run.destination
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


def _envelope(run: Run, digest: str) -> CaptureEnvelope:
    place, mask = run.destination, Masker(run.destination.redact)
    return CaptureEnvelope(
        capture_id=place.capture_id,
        suite=place.suite,
        input_hash=digest,
        code_version=place.code_version,
        created_at=moment(run.end),
        trace=AgentTrace(
            run_id=place.capture_id,
            prompt_id=place.suite,
            example_id=place.capture_id,
            events=events_of(run, mask),
        ),
        conversation_id=place.conversation and mask.conversation_id(place.conversation),
        turn_index=place.turn_index,
        parent_capture_id=place.parent_capture_id,
        toolsets=run.toolsets(),
        conversation_folder=place.conversation and place.conversation.folder,
    )
