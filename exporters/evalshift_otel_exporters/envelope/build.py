"""A run's masked envelope. Each record becomes its event in one step."""

from __future__ import annotations

from bisect import bisect_right
from datetime import datetime, timezone
from operator import attrgetter, itemgetter

from evalshift_otel._internal.jsonio import Json, canonical_hash
from evalshift_otel.format import envelope as fmt
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Guardrail, ModelCall, Record, Retrieval, ToolRun, contents_of
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.masking.known import Clues
from evalshift_otel_exporters.masking.masker import Masker
from evalshift_otel_exporters.replay.case import Case
from evalshift_otel_exporters.replay.masked_arguments import first_round_out_of_reach

_CALL, _REQUESTED, _OTHER, _RESULT = range(4)  # The order within a round that was observed.

_Step = tuple[int, int, int, bool, Record]
"""An event to be: its round's number, its order in that, its time, whether it is a result, and its record."""


def envelope_of(run: Run, case: Case, settings: Settings, clues: Clues) -> fmt.CaptureEnvelope:
    """`clues` are the private values that related runs gave away. Raises `Refused` if a redactor fails."""
    place, steps, toolsets = run.destination, _steps(run), run.toolsets()
    contents = [place.input, place.conversation and place.conversation.id, case.prompt, case.answer]
    contents.append(run.failure and run.failure.message)
    for _, _, _, is_result, record in steps:
        contents += () if is_result else contents_of(record)
    mask = Masker(run.redactors, settings)
    mask.read(list(filter(None, contents)), toolsets, clues)
    if run.rounds and run.rounds[0].call.tools and not (case.flaw or run.failure):
        reached = first_round_out_of_reach(run, mask)
        if reached is not None and reached < case.rounds:
            case = case.ending_at(reached, reasons.ARGUMENT_MASKED)

    events: list[fmt.Event] = []
    rest = []
    for number, _, _, is_result, record in steps:
        if number > case.rounds or (number == case.rounds and is_result and case.ends_on_request):
            rest.append((record, is_result))
        else:
            prompt = case.prompt if run.rounds and record is run.rounds[0].call else None
            events.append(_event(record, is_result, len(events), mask, prompt))
    if run.failure or case.flaw or case.answer is not None:
        events.append(_ending(run, case, len(events), mask))
    if events:
        events[0].metadata["evalshift"]["agent"] = place.agent
    if why := case.shortened:
        events[-1].metadata["evalshift"]["shortened"] = {"reason": why.name, "text": why.text}

    asked = case.prompt if place.input is None else place.input
    conversation = place.conversation and mask.conversation(place.conversation)
    return fmt.CaptureEnvelope(
        capture_id=place.capture_id,
        suite=place.suite,
        input_hash=mask.input_hash(place.input_hash, asked, place.conversation, place.turn_index),
        code_version=place.code_version,
        created_at=datetime.fromtimestamp(run.end / 1e9, timezone.utc),
        trace=fmt.AgentTrace(
            run_id=place.capture_id, prompt_id=place.suite, example_id=place.capture_id, events=events
        ),
        conversation_id=conversation and conversation.id,
        turn_index=place.turn_index,
        parent_capture_id=place.parent_capture_id,
        later_events=[_event(*step, index, mask) for index, step in enumerate(rest, len(events))],
        toolsets=tuple(map(mask.toolset, toolsets)),
        conversation_folder=conversation and conversation.folder,
    )


def _steps(run: Run) -> list[_Step]:
    """By hand, all is in order of time. Otherwise a round's tools are in the order requested."""
    starts = list(map(attrgetter("call.start"), run.rounds))
    steps: list[_Step] = []

    def add(number: int, order: int, record: Record, order_of_result: int) -> None:
        steps.append((number, order, record.start, False, record))
        if isinstance(record, ToolRun) and (record.result is not ABSENT or record.failure):
            steps.append((number, order_of_result, max(record.start, record.end), True, record))

    for record in run.others:
        add(bisect_right(starts, record.start), _OTHER, record, _OTHER)
    for tool in run.unasked:  # No case has this round.
        add(len(starts) + 1, _OTHER, tool, _OTHER)
    steps.sort(key=itemgetter(2, 3))
    for number, round_ in enumerate(run.rounds, 1):
        add(number, _CALL, round_.call, _CALL)
        for tool in round_.tools:
            add(number, _REQUESTED, tool, _RESULT)
    return sorted(steps, key=itemgetter(2, 3, 1) if run.by_hand else itemgetter(0, 1))


def _common_fields(record: Record, index: int, time: int) -> dict[str, Json]:
    ours = {
        "span_id": f"{record.span_id:016x}",
        "trace_id": f"{record.trace_id:032x}",
        "start_ts": record.start / 1e9,
        "end_ts": record.end / 1e9,
    }
    if record.within is not None:
        ours["parent_call_id"] = record.within.call_id
    moment = datetime.fromtimestamp(time / 1e9, timezone.utc)
    return {"sequence_index": index, "timestamp": moment, "metadata": {"evalshift": ours}}


def _event(record: Record, is_result: bool, index: int, mask: Masker, prompt: Json = None) -> fmt.Event:
    """`prompt`, if given, takes the place of a model call's own input."""
    common = _common_fields(record, index, record.end if is_result else record.start)
    ours = common["metadata"]["evalshift"]
    if isinstance(record, ToolRun):
        common.update(name=record.name or "unknown", call_id=record.call_id)
        arguments = mask.same_kind(record.arguments or {})
        if not is_result:
            return fmt.ToolCallEvent(**common, arguments=arguments, parent_call_id=ours.get("parent_call_id"))
        ours["input_hash"] = canonical_hash(arguments)
        if failure := record.failure:  # An empty error would read as a success.
            return fmt.ToolResultEvent(**common, error=mask.same_kind(failure.message) or failure.category)
        return fmt.ToolResultEvent(**common, result=mask.value(record.result))
    if isinstance(record, Retrieval):
        query, documents = mask.same_kind(record.query), list(map(mask.same_kind, record.documents))
        return fmt.RetrievalEvent(**common, source=record.name or "unknown", query=query, documents=documents)
    if isinstance(record, Guardrail):
        name, reason = record.name or "unknown", mask.same_kind(record.reason)
        return fmt.GuardrailEvent(**common, name=name, verdict=record.verdict, reason=reason)

    assert isinstance(record, ModelCall)
    if record.config:
        common["metadata"]["generation_config"] = mask.definition(record.config)
    ours.update((name, text) for name in ("server", "deployment") if (text := getattr(record, name)))
    if record.unknown_fields:
        ours["unknown_fields"] = list(record.unknown_fields)
    if record.tools and record.tools_inferred:
        ours["toolset_inferred"] = True
    requested = [
        {"name": name, "arguments": mask.same_kind(arguments), "call_id": call_id}
        for name, arguments, call_id in record.requested or ()
    ]
    measured = max(0, round((record.end - record.start) / 1e6))
    return fmt.ModelCallEvent(
        **common,
        model_id=record.model or "unknown",
        input=mask.value(prompt or record.input),
        output=mask.value(record.output),
        input_tokens=record.input_tokens,
        output_tokens=record.output_tokens,
        cost_usd=record.cost_usd,
        latency_ms=measured if record.latency_ms is None else record.latency_ms,
        toolset_ref=mask.toolset(record.tools).ref if record.tools else None,
        tools_offered=record.tools.names if record.tools else None,
        requested_tool_calls=None if record.requested is None else requested,
    )


def _ending(run: Run, case: Case, index: int, mask: Masker) -> fmt.Event:
    root = run.destination.anchor
    end = Record(trace_id=root.trace_id, span_id=root.span_id, start=run.end, end=run.end)
    common = _common_fields(end, index, run.end)
    if run.failure:
        category, message = run.failure.category, mask.same_kind(run.failure.message)
        return fmt.ErrorEvent(**common, message=message or category or "error", category=category)
    if case.flaw:
        common["metadata"]["evalshift"]["reason"] = case.flaw.name
        return fmt.ErrorEvent(**common, message=case.flaw.text, category=fmt.INCOMPLETE)
    return fmt.FinalOutputEvent(**common, text=mask.same_kind(case.answer))
