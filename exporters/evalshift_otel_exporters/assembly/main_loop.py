"""Which of an agent's loops are its turns, and which are calls on the side."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import encode
from evalshift_otel_exporters.assembly import matching
from evalshift_otel_exporters.assembly.run import Run

_LOOK_BACK = 16  # Side calls between one turn and the next.


def weight(run: Run) -> int:
    """Tool rounds count most, then being offered tools. A forced call is only structured output."""
    if not run.rounds:
        return 0
    first = run.first
    free_choice = not first.forced or (first.tools is not None and len(first.tools.tools) > 1)
    if run.lost or (len(run.rounds) > 1 and not run.by_hand) or (first.requested and free_choice):
        return 3
    return 2 if free_choice and first.tools and first.tools.tools else 0


def said(run: Run, answer: str | None) -> bool:
    return answer is not None and str(run.last.output).strip() == answer.strip()


def split(runs: list[Run], answer: str | None) -> tuple[list[Run], list[Run]]:
    """Return the turns and the side calls among one agent's `runs`, which are in time order."""
    candidates = [run for run in runs if run.by_hand or run.first.within is None]
    if len(candidates) > 1:
        candidates = max(
            reversed(_threads(candidates)), key=lambda thread: _rank(thread[0], thread[1], answer)
        )[0]
    turns = set(candidates)
    return candidates, [run for run in runs if run not in turns]


def _threads(runs: list[Run]) -> list[tuple[list[Run], bool]]:
    """Runs that follow one another as turns, and whether the first merely comments on an earlier run."""
    threads: list[tuple[list[Run], bool]] = []
    for run in runs:
        earlier = [
            thread
            for thread, _ in threads[-_LOOK_BACK:]
            if not (run.by_hand or thread[-1].by_hand) and _follows(run, thread[-1])
        ]
        same_agent = [thread for thread in earlier if _is_same_agent(run, thread[-1])]
        if same_agent:
            same_agent[-1].append(run)
        else:
            threads.append(([run], bool(earlier)))
    return threads


def _follows(run: Run, earlier: Run) -> bool:
    # An application may keep a turn's tool rounds in its history, or only the question and the answer.
    return matching.extends(run.first, earlier.first)


def _is_same_agent(run: Run, earlier: Run) -> bool:
    """A title call may send the whole history too, but without the agent's tools or instructions."""
    if weight(run) >= 2 or weight(earlier) >= 2:
        return weight(run) >= 2 and weight(earlier) >= 2
    return matching.instructions(run.first) == matching.instructions(earlier.first)


def _rank(thread: list[Run], comments: bool, answer: str | None) -> tuple[int, ...]:
    longest = max(len(encode(run.first.input)) for run in thread)
    return max(map(weight, thread)), said(thread[-1], answer), not comments, longest
