"""A run's envelope."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.format.envelope import AgentTrace, CaptureEnvelope
from evalshift_otel.model.records import contents_of
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.envelope.events import events_of, moment
from evalshift_otel_exporters.masking.known import Clues
from evalshift_otel_exporters.masking.masker import Input, Masker


def _input(run: Run) -> Input | str:
    """What the run was asked or, if that was not kept, its digest."""
    place = run.destination
    if place.input_hash:
        return place.input_hash
    known_by = run.first.input if place.input is None and run.rounds else place.input
    return Input(known_by, place.conversation, place.turn_index)


def masker_of(run: Run, settings: Settings, clues: Clues) -> Masker:
    mask = Masker(run.redactors, settings)
    mask.read(_contents(run), run.toolsets(), clues)
    return mask


def envelope_of(run: Run, mask: Masker) -> CaptureEnvelope:
    """Raises `Refused` if the run's redactor fails."""
    place, toolsets = run.destination, run.toolsets()
    events = events_of(run, mask)
    conversation = place.conversation and mask.conversation(place.conversation)
    return CaptureEnvelope(
        capture_id=place.capture_id,
        suite=place.suite,
        input_hash=mask.input_hash(_input(run)),
        code_version=place.code_version,
        created_at=moment(run.end),
        trace=AgentTrace(
            run_id=place.capture_id,
            prompt_id=place.suite,
            example_id=place.capture_id,
            events=events,
        ),
        conversation_id=conversation and conversation.id,
        turn_index=place.turn_index,
        parent_capture_id=place.parent_capture_id,
        toolsets=tuple(map(mask.toolset, toolsets)),
        conversation_folder=conversation and conversation.folder,
    )


def _contents(run: Run) -> list[Json]:
    place = run.destination
    found = [place.input, place.conversation and place.conversation.id]
    found += run.final_output, run.failure and run.failure.message
    for round_ in run.rounds:
        for record in (round_.call, *round_.tools):
            found += contents_of(record)
    for record in run.others:
        found += contents_of(record)
    return list(filter(None, found))
