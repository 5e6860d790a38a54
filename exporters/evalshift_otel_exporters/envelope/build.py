"""A run's envelope."""

from __future__ import annotations

from evalshift_otel.format.envelope import AgentTrace, CaptureEnvelope
from evalshift_otel.format.hashes import input_hash
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.envelope.events import events_of, moment
from evalshift_otel_exporters.envelope.masker import Masker


def input_digest(run: Run) -> str:
    """A hash of what the run was asked, before masking."""
    place = run.destination
    known_by = run.first.input if place.input is None and run.rounds else place.input
    return place.input_hash or input_hash(known_by, place.conversation, place.turn_index)


def envelope_of(run: Run, digest: str, settings: Settings) -> CaptureEnvelope:
    """`digest` is the run's `input_digest`. Raises `Refused` if its redactor fails."""
    place, mask = run.destination, Masker(run.destination.redact, settings)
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
