"""Gives each of a tree's runs its destination, its share of the other records, and its agent's outcome."""

from __future__ import annotations

from bisect import bisect_right

from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, ModelCall, Record, Role, ToolRequest, ToolRun
from evalshift_otel_exporters.assembly import main_loop, observers, results
from evalshift_otel_exporters.assembly.destinations import Destinations
from evalshift_otel_exporters.assembly.naming import Naming
from evalshift_otel_exporters.assembly.run import UNDECIDED, Run
from evalshift_otel_exporters.assembly.tree import Tree

_LOOK_BACK = 64  # Earlier requests for the same tool that a tool span is compared with.


def assign_to_agents(tree: Tree, runs: list[Run], naming: Naming) -> list[Run]:
    """Returns `runs`, and one for each run that the user marked and that made no model call."""
    owned: dict[Agent, list[Run]] = {}
    for run in runs:
        if run.owner is not None and run.owner in tree.position:
            owned.setdefault(run.owner, []).append(run)
            if tree.is_marked and not run.destination.marked:  # What the user says beats what we guessed.
                run.destination = UNDECIDED
    turns, side_calls = {}, {}
    for agent, own in owned.items():
        leading = [run for run in own if not (run.handed_over_by and run.handed_over_by.owner is agent)]
        main, side_calls[agent] = main_loop.turns_and_side_calls(leading, agent.final_output)
        if main:
            turns[agent] = main
    _defer_to_inner_agents(tree, turns)
    runs = runs + _add_empty_runs(tree, turns, owned)

    destinations = Destinations(tree, turns, naming)
    for agent, main in turns.items():
        destination = destinations.of_agent(agent)
        spans = destinations.spans_of(agent)
        for run in main:
            if run.destination is UNDECIDED:
                run.destination = destination if run is main[0] else destinations.next_turn(run, destination)
            run.mask_by(*(tree.redactors[span] for span in spans))
        _take_outcome(main[-1], spans)
        _mark_missing_work(main, side_calls.get(agent, []))
    for run in runs:
        _direct_other(run, destinations)
    _share_out(tree, destinations, turns, owned)
    return runs


def _defer_to_inner_agents(tree: Tree, turns: dict[Agent, list[Run]]) -> None:
    """A span whose own calls had no tools (a classifier, a title) only wraps an agent whose calls did."""
    for agent, main in list(turns.items()):
        outer, tool = tree.position[agent].owner, tree.position[agent].tool
        if outer in turns and tool is None and agent.role is not Role.RUN:
            on_the_side = all(not run.by_hand and not main_loop.tool_use(run) for run in turns[outer])
            if on_the_side and any(map(main_loop.tool_use, main)):
                del turns[outer]


def _add_empty_runs(tree: Tree, turns: dict[Agent, list[Run]], owned: dict[Agent, list[Run]]) -> list[Run]:
    wrapping: set[Agent | None] = set()
    for agent in turns:
        above: Agent | None = agent
        while above is not None and above.role is not Role.RUN and above not in wrapping:
            wrapping.add(above)
            above = tree.position[above].agent
        wrapping.add(above)
    empty = []
    for record in tree.records:
        if isinstance(record, Agent) and record.role is Role.RUN and record not in wrapping:
            empty.append(run := Run(owner=record, by_hand=True))
            turns[record] = [run]
            owned.setdefault(record, []).append(run)
    return empty


def _direct_other(run: Run, destinations: Destinations) -> None:
    """Find the destination of a run that is no agent's turn, and the parent of one that took over."""
    before = run.handed_over_by
    if run.destination is UNDECIDED:
        if before is not None:
            run.destination = destinations.beside(run, before.destination, before.hands_over_to or "")
        elif holder := destinations.holder(run.owner):
            run.destination = destinations.beside(run, destinations.of_agent(holder))
        else:
            run.destination = destinations.of_loop(run)
    elif before is not None:
        run.destination = run.destination._replace(parent_capture_id=before.destination.capture_id)


def _take_outcome(run: Run, spans: list[Agent]) -> None:
    """An agent's failure or answer is that of its last turn."""
    run.end = max(run.end, spans[0].end)
    run.abandoned = any(agent.abandoned for agent in spans)
    run.failure = next((agent.failure for agent in spans if agent.failure), None)
    run.mark_incomplete(*(flaw for agent in spans for flaw in agent.flaws))
    answer = next((agent.final_output for agent in spans if agent.final_output is not None), None)
    # Replay can reproduce only what the model said, not what the application or another call made of it.
    run.final_output = answer if not run.rounds or main_loop.gave_answer(run, answer) else None


def _mark_missing_work(turns: list[Run], side_calls: list[Run]) -> None:
    """A round that could not be joined, or a call that could not be read, may have been the real work."""
    for side in side_calls:
        if side.by_hand or side.first.within is not None:
            continue
        for run in turns:
            if side.lost and run.rounds and run.last.requested:
                run.mark_incomplete(reasons.ROUND_MISSING)
            elif side.first.input is None and (not main_loop.tool_use(run) or run.last.requested):
                run.mark_incomplete(*side.first.flaws)


def _share_out(
    tree: Tree, destinations: Destinations, turns: dict[Agent, list[Run]], owned: dict[Agent, list[Run]]
) -> None:
    tools = [record for record in tree.records if isinstance(record, ToolRun)]
    rest = [record for record in tree.records if not isinstance(record, (Agent, ModelCall, ToolRun))]
    by_holder: dict[Agent | None, list[Record]] = {}
    for record in (*observers.distinct_tools(tree, tools), *rest):
        by_holder.setdefault(destinations.holder(tree.position[record].owner), []).append(record)

    for holder, records in by_holder.items():
        if holder is None:  # With no agent span, results come from the next request: ids alone may repeat.
            continue
        if len(owned[holder]) == 1:
            owned[holder][0].others += records
            owned[holder][0].mask_by(*(tree.redactors[record] for record in records))
            continue
        asked: dict[str, list[tuple[int, ToolRequest, Run]]] = {}
        calls = sorted(((r.call, run) for run in owned[holder] for r in run.rounds), key=lambda c: c[0].start)
        for call, run in calls:
            for request in call.requested or ():
                asked.setdefault(request.name, []).append((call.start, request, run))
        starts = [run.first.start for run in turns[holder][1:]]
        runs_of: dict[Record | None, Run] = {}
        for record in records:
            run = (
                runs_of.get(record.within)
                or _requesting_run(record, asked)
                or turns[holder][bisect_right(starts, record.start)]
            )
            runs_of[record] = run
            run.others.append(record)
            run.mask_by(tree.redactors[record])


def _requesting_run(record: Record, asked: dict[str, list[tuple[int, ToolRequest, Run]]]) -> Run | None:
    if not isinstance(record, ToolRun):
        return None
    requests = asked.get(record.name, [])
    end = bisect_right(requests, record.start, key=lambda entry: entry[0])
    earlier = requests[max(0, end - _LOOK_BACK) : end]
    best = max(
        reversed(earlier),
        key=lambda entry: (entry[1].call_id == record.call_id, results.fits(entry[1], record)),
        default=None,
    )
    return best[2] if best else None
