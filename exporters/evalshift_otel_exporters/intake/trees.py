"""Splits the records of one trace into the trees that assembly takes."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable

from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import Agent, ModelCall, Record, Role, Source, is_run
from evalshift_otel_exporters.assembly.tree import own_spans_missing
from evalshift_otel_exporters.dialects import own

_STAND_IN = 2**64  # No span has this id.


def trees(records: Iterable[Record], dependent: Container[int]) -> list[list[Record]]:
    """Split one trace at its outermost GenAI spans and, as in process, at each run that the user marked.

    `dependent` has the ids of the spans whose parent should be among `records`. The trees are in time
    order, each root first.
    """
    by_id = {record.span_id: record for record in records}
    children: dict[int, list[Record]] = {}
    for record in sorted(by_id.values(), key=_order):
        children.setdefault(record.parent_id, []).append(record)

    found: list[list[Record]] = []
    strays: dict[int, list[Record]] = {}
    visited: set[int] = set()
    cut_off: set[int] = set()  # Spans whose line of parents, within their process, ends at a missing one.
    # Spans whose parents form a cycle have no top, and are reached last.
    for top in sorted(by_id.values(), key=lambda record: (record.parent_id in by_id, _order(record))):
        above = top.parent_id
        stack: list[tuple[Record, list[Record] | None, int]] = [(top, None, 0)]
        while stack:
            record, tree, parent_id = stack.pop()
            if record.span_id in visited:
                continue
            visited.add(record.span_id)
            if record.span_id in dependent and (record.parent_id in cut_off or record.parent_id not in by_id):
                cut_off.add(record.span_id)
            if type(record) is not Record:
                if tree is None and record.source is Source.HAND and not is_run(record):
                    # Alone, a later round recorded by hand would pass for a whole run.
                    if above not in strays:
                        found.append(strays.setdefault(above, [_stand_in(record)]))
                    tree, parent_id = strays[above], _STAND_IN
                elif tree is None or is_run(record):
                    tree, parent_id = [], 0
                    found.append(tree)
                record.parent_id, parent_id = parent_id, record.span_id
                tree.append(record)
                if own.lost_its_record(record):  # It may have been any step, so the rest proves nothing.
                    tree[0].mark_incomplete(*record.flaws)
            stack += [(child, tree, parent_id) for child in reversed(children.get(record.span_id, ()))]
    for members in found:
        # An agent's own span tells how its turn ended, whatever was around it.
        if members[0].span_id in cut_off and type(members[0]) is not Agent:
            for record in members:
                record.mark_incomplete(reasons.AGENT_MISSING)
    return sorted(found, key=lambda tree: _order(tree[0]))


def _order(record: Record) -> tuple[int, int]:
    return record.start, record.span_id


def _stand_in(step: Record) -> Agent:
    """For the run that `step` was recorded in."""
    return Agent(
        role=Role.RUN,
        flaws=frozenset({reasons.AGENT_MISSING}),
        kept=step.kept,
        trace_id=step.trace_id,
        span_id=_STAND_IN,
        start=step.start,
        end=step.end,
        service=step.service,
    )


def has_its_descendants(records: Collection[Record]) -> bool:
    """The root has come. Is all that was under it there, as far as can be told?"""
    agents = [record for record in records if isinstance(record, Agent)]
    if any(agent.spans for agent in agents):
        return not own_spans_missing(records)
    if not agents or any(agent.kept is False for agent in agents):
        return True
    calls = [record for record in records if isinstance(record, ModelCall)]
    asking = sum(bool(call.requested) and not call.forced for call in calls)
    return bool(calls) and asking == sum(prompts.carries_results(call.input) for call in calls)
