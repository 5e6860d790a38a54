"""Files a tree's runs: each gets its place, its share of the other records, and its agent's outcome."""

from __future__ import annotations

from bisect import bisect_right

from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, ModelCall, Record, Role, ToolRequest, ToolRun
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly import main_loop, observers, results
from evalshift_otel_exporters.assembly.destinations import Destinations
from evalshift_otel_exporters.assembly.run import UNDECIDED, Run
from evalshift_otel_exporters.assembly.tree import Tree

_LOOK_BACK = 64  # Earlier requests for the same tool that a tool span is compared with.


def assign_to_agents(tree: Tree, runs: list[Run], settings: Settings) -> list[Run]:
    """Returns `runs`, and one for each run that the user marked and that made no model call."""
    owned: dict[Agent, list[Run]] = {}
    for run in runs:
        if run.owner is not None and run.owner in tree.position:
            owned.setdefault(run.owner, []).append(run)
    turns, sides = {}, {}
    for agent, own in owned.items():
        leading = [run for run in own if not (run.handed_over_by and run.handed_over_by.owner is agent)]
        main, sides[agent] = main_loop.split(leading, agent.final_output)
        if main:
            turns[agent] = main
    _defer_to_inner_agents(tree, turns)
    runs = runs + _add_empty_runs(tree, turns, owned)

    destinations = Destinations(tree, turns, settings)
    for agent, main in turns.items():
        place = destinations.of_agent(agent)
        for run in main:
            if run.destination is UNDECIDED:
                run.destination = place if run is main[0] else destinations.next_turn(run, place)
        line = destinations.lines[agent] if destinations.is_main(agent) else [agent]
        _take_outcome(main, line)
        _doubt(main, sides.get(agent, []))
    for run in runs:
        _place_other(run, destinations)
    _share_out(tree, destinations, turns, owned)
    return runs


def _defer_to_inner_agents(tree: Tree, turns: dict[Agent, list[Run]]) -> None:
    """A span whose own calls had no tools (a classifier, a title) only wraps an agent whose calls did."""
    for agent, main in list(turns.items()):
        outer, tool = tree.position[agent].owner, tree.position[agent].tool
        if outer in turns and tool is None and agent.role is not Role.RUN:
            on_the_side = all(not run.by_hand and main_loop.weight(run) < 2 for run in turns[outer])
            if on_the_side and max(map(main_loop.weight, main)) >= 2:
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


def _place_other(run: Run, destinations: Destinations) -> None:
    before = run.handed_over_by
    if run.destination is UNDECIDED:
        if before is not None:
            run.destination = destinations.beside(run, before.destination, before.hands_over_to or "")
        elif home := destinations.home(run.owner):
            run.destination = destinations.beside(run, destinations.of_agent(home))
        else:
            run.destination = destinations.of_loop(run)
    elif before is not None:
        run.destination = run.destination._replace(parent_capture_id=before.destination.capture_id)


def _take_outcome(turns: list[Run], line: list[Agent]) -> None:
    """An agent's failure or answer is that of its last turn."""
    run = turns[-1]
    run.end = max(run.end, line[0].end)
    run.abandoned = any(agent.abandoned for agent in line)
    run.failure = next((agent.failure for agent in line if agent.failure), None)
    run.mark_incomplete(*(flaw for agent in line for flaw in agent.flaws))
    answer = next((agent.final_output for agent in line if agent.final_output is not None), None)
    # Replay can reproduce only what the model said, not what the application or another call made of it.
    run.final_output = answer if not run.rounds or main_loop.said(run, answer) else None


def _doubt(turns: list[Run], sides: list[Run]) -> None:
    """A round that could not be joined, or a call that could not be read, may have been the real work."""
    for side in sides:
        if side.by_hand or side.first.within is not None:
            continue
        for run in turns:
            if side.lost and run.rounds and run.last.requested:
                run.mark_incomplete(reasons.ROUND_MISSING)
            elif side.first.input is None and (main_loop.weight(run) < 2 or run.last.requested):
                run.mark_incomplete(*side.first.flaws)


def _share_out(
    tree: Tree, destinations: Destinations, turns: dict[Agent, list[Run]], owned: dict[Agent, list[Run]]
) -> None:
    tools = [record for record in tree.records if isinstance(record, ToolRun)]
    rest = [record for record in tree.records if not isinstance(record, (Agent, ModelCall, ToolRun))]
    by_home: dict[Agent | None, list[Record]] = {}
    for record in (*observers.distinct_tools(tree, tools), *rest):
        by_home.setdefault(destinations.home(tree.position[record].owner), []).append(record)

    for home, records in by_home.items():
        if home is None:  # With no agent span, results come from the next request: ids alone may repeat.
            continue
        if len(owned[home]) == 1:
            owned[home][0].others += records
            continue
        asked: dict[str, list[tuple[int, ToolRequest, Run]]] = {}
        calls = sorted(((r.call, run) for run in owned[home] for r in run.rounds), key=lambda c: c[0].start)
        for call, run in calls:
            for request in call.requested or ():
                asked.setdefault(request.name, []).append((call.start, request, run))
        starts = [run.first.start for run in turns[home][1:]]
        homes: dict[Record | None, Run] = {}
        for record in records:
            run = (
                homes.get(record.within)
                or _asker(record, asked)
                or turns[home][bisect_right(starts, record.start)]
            )
            homes[record] = run
            run.others.append(record)


def _asker(record: Record, asked: dict[str, list[tuple[int, ToolRequest, Run]]]) -> Run | None:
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
