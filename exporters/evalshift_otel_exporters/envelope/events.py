"""A run's records as masked events, in order."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime, timezone
from operator import itemgetter

from evalshift_otel._internal.jsonio import Json, canonical_hash
from evalshift_otel.format import envelope as fmt
from evalshift_otel.model.records import ABSENT, Guardrail, ModelCall, Record, Retrieval, ToolRun
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.masking.masker import Masker


def moment(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds / 1e9, timezone.utc)


def events_of(run: Run, mask: Masker) -> list[fmt.Event]:
    events: list[fmt.Event] = []
    called: dict[Record, fmt.ToolCallEvent] = {}
    for record, is_result in _by_time(run) if run.by_hand else _by_round(run):
        if is_result:
            assert isinstance(record, ToolRun)
            if record.result is not ABSENT or record.failure:
                events.append(_tool_result(record, called[record], mask))
        elif isinstance(record, ToolRun):
            events.append(called.setdefault(record, _tool_call(record, mask)))
        else:
            events.append(_event(record, mask))
    events += _ending(run, mask)
    if events:
        events[0].metadata["evalshift"]["agent"] = run.destination.agent
    for index, event in enumerate(events):
        event.sequence_index = index
    return events


def _by_time(run: Run) -> list[tuple[Record, bool]]:
    """Each record at its start, and each tool again at its end."""
    records = [*(round_.call for round_ in run.rounds), *run.others]
    timed = [(record.start, False, record) for record in records]
    timed += [(max(r.end, r.start), True, r) for r in run.others if isinstance(r, ToolRun)]
    timed.sort(key=itemgetter(0, 1))
    return [(record, is_result) for _, is_result, record in timed]


def _by_round(run: Run) -> Iterator[tuple[Record, bool]]:
    """Requested tools in the order requested, around whatever else happened in their round."""
    starts = [round_.call.start for round_ in run.rounds]
    between: list[list[tuple[Record, bool]]] = [[] for _ in range(len(starts) + 1)]
    for entry in _by_time(Run(others=run.others)) if run.others else ():
        between[bisect_right(starts, entry[0].start)].append(entry)
    yield from between[0]
    for round_, others in zip(run.rounds, between[1:], strict=True):
        yield round_.call, False
        yield from ((tool, False) for tool in round_.tools)
        yield from others
        yield from ((tool, True) for tool in round_.tools)


def _metadata(record: Record, **more: Json) -> dict[str, Json]:
    ours = {
        "span_id": f"{record.span_id:016x}",
        "trace_id": f"{record.trace_id:032x}",
        "start_ts": record.start / 1e9,
        "end_ts": record.end / 1e9,
        **more,
    }
    if record.within is not None:
        ours["parent_call_id"] = record.within.call_id
    return {"evalshift": ours}


def _event(record: Record, mask: Masker) -> fmt.Event:
    at, metadata = moment(record.start), _metadata(record)
    if isinstance(record, Retrieval):
        return fmt.RetrievalEvent(
            sequence_index=0,
            timestamp=at,
            metadata=metadata,
            source=record.name or "unknown",
            query=mask.same_kind(record.query),
            documents=[mask.same_kind(document) for document in record.documents],
        )
    if isinstance(record, Guardrail):
        return fmt.GuardrailEvent(
            sequence_index=0,
            timestamp=at,
            metadata=metadata,
            name=record.name or "unknown",
            verdict=record.verdict,
            reason=mask.same_kind(record.reason),
        )
    assert isinstance(record, ModelCall)
    if record.config:
        metadata["generation_config"] = mask.definition(record.config)
    if record.unknown_fields:
        metadata["evalshift"]["unknown_fields"] = list(record.unknown_fields)
    if record.tools and record.tools_inferred:
        metadata["evalshift"]["toolset_inferred"] = True
    measured = max(0, round((record.end - record.start) / 1e6))
    return fmt.ModelCallEvent(
        sequence_index=0,
        timestamp=at,
        metadata=metadata,
        model_id=record.model or "unknown",
        input=mask.prompt(record.input),
        output=mask.value(record.output),
        input_tokens=record.input_tokens,
        output_tokens=record.output_tokens,
        cost_usd=record.cost_usd,
        latency_ms=measured if record.latency_ms is None else record.latency_ms,
        toolset_ref=mask.toolset(record.tools).ref if record.tools else None,
        tools_offered=record.tools.names if record.tools else None,
        requested_tool_calls=None
        if record.requested is None
        else [
            {"name": name, "arguments": mask.same_kind(arguments), "call_id": call_id}
            for name, arguments, call_id in record.requested
        ],
    )


def _tool_call(tool: ToolRun, mask: Masker) -> fmt.ToolCallEvent:
    return fmt.ToolCallEvent(
        sequence_index=0,
        timestamp=moment(tool.start),
        metadata=_metadata(tool),
        name=tool.name or "unknown",
        arguments=mask.same_kind(tool.arguments or {}),
        call_id=tool.call_id,
        parent_call_id=tool.within.call_id if tool.within else None,
    )


def _tool_result(tool: ToolRun, call: fmt.ToolCallEvent, mask: Masker) -> fmt.ToolResultEvent:
    return fmt.ToolResultEvent(
        sequence_index=0,
        timestamp=moment(tool.end),
        metadata=_metadata(tool, input_hash=canonical_hash(call.arguments)),
        name=call.name,
        call_id=call.call_id,
        result=None if tool.failure else mask.value(tool.result),
        # An empty error would read as a success.
        error=tool.failure and (mask.same_kind(tool.failure.message) or tool.failure.category),
    )


def _ending(run: Run, mask: Masker) -> Iterator[fmt.Event]:
    if run.final_output is None and not run.failure and not run.flaws:
        return
    root = run.destination.anchor
    at = moment(run.end)
    metadata = _metadata(Record(trace_id=root.trace_id, span_id=root.span_id, start=run.end, end=run.end))
    if run.failure:
        category, message = run.failure
        message = mask.same_kind(message) or category or "error"
        yield fmt.ErrorEvent(
            sequence_index=0, timestamp=at, metadata=metadata, message=message, category=category
        )
    elif flaw := run.incomplete_reason:
        metadata["evalshift"]["reason"] = flaw.name
        yield fmt.ErrorEvent(
            sequence_index=0, timestamp=at, metadata=metadata, message=flaw.text, category=fmt.INCOMPLETE
        )
    else:
        if run.shortened:
            metadata["evalshift"]["shortened"] = {"reason": run.shortened.name, "text": run.shortened.text}
        text = mask.same_kind(run.final_output)
        yield fmt.FinalOutputEvent(sequence_index=0, timestamp=at, metadata=metadata, text=text)
