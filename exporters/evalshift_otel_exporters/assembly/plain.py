"""A short cut for the commonest tree: one run, recorded wholly by hand, with nothing nested in its tools."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from evalshift_otel.config import settings
from evalshift_otel.format.paths import capture_id
from evalshift_otel.records import Agent, ModelCall, Record, Source, ToolRun
from evalshift_otel_exporters.assembly.placing import code_version
from evalshift_otel_exporters.assembly.run import Place, Round, Run


def plain_run(records: Sequence[Record], suite: str | None) -> Run | None:
    """The run that the general rules would make of `records`, or None if they are not so simple."""
    agent = records[-1] if records else None
    if (
        not (type(agent) is Agent and agent.source is Source.HAND and agent.kept and agent.suite)
        or agent.spans
    ):
        return None
    rounds, tools = [], []
    for record in sorted(records[:-1], key=attrgetter("start")):
        if record.parent_id != agent.span_id or record.source is not Source.HAND or record.conversation:
            return None
        if type(record) is ModelCall:
            rounds.append(Round(record))
        elif type(record) is ToolRun:
            tools.append(record)
        else:
            return None
    place = Place(
        anchor=agent,
        capture_id=capture_id(agent, suite or settings().suite),
        suite=suite or agent.suite,
        redact=agent.redact,
        code_version=code_version(agent.code_version, agent),
        conversation=agent.conversation,
        turn_index=agent.turn_index,
        parent_capture_id=agent.parent_capture_id,
        input=agent.input,
        input_hash=agent.input_hash,
    )
    return Run(
        rounds=rounds,
        others=[*tools],
        by_hand=True,
        place=place,
        end=agent.end,
        abandoned=agent.abandoned,
        failure=agent.failure,
        gap=agent.gap,
    )
