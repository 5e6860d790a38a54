"""Which of an agent's loops are its turns, and which are calls on the side."""

from __future__ import annotations

from enum import IntEnum

from evalshift_otel._internal.jsonio import encode
from evalshift_otel_exporters.assembly import matching
from evalshift_otel_exporters.assembly.run import Run

_LOOK_BACK = 16  # Side calls between one turn and the next.


class ToolUse(IntEnum):
    """The more a run has to do with tools, the likelier that it is the agent's own work."""

    NONE = 0
    """A forced call is only structured output."""
    OFFERED = 1
    CALLED = 2


def tool_use(run: Run) -> ToolUse:
    if not run.rounds:
        return ToolUse.NONE
    first = run.first
    free_choice = not first.forced or (first.tools is not None and len(first.tools.tools) > 1)
    if run.lost or (len(run.rounds) > 1 and not run.by_hand) or (first.requested and free_choice):
        return ToolUse.CALLED
    return ToolUse.OFFERED if free_choice and first.tools and first.tools.tools else ToolUse.NONE


def gave_answer(run: Run, answer: str | None) -> bool:
    return answer is not None and str(run.last.output).strip() == answer.strip()


def turns_and_side_calls(runs: list[Run], answer: str | None) -> tuple[list[Run], list[Run]]:
    """Return the turns and the side calls among one agent's `runs`, which are in time order."""
    candidates = [run for run in runs if run.by_hand or run.first.within is None]
    if len(candidates) > 1:
        candidates = max(reversed(_dialogues(candidates)), key=lambda dialogue: _rank(dialogue, answer))[0]
    main = set(candidates)
    return candidates, [run for run in runs if run not in main]


def _dialogues(runs: list[Run]) -> list[tuple[list[Run], bool]]:
    """Runs that follow one another as turns, and whether the first merely comments on an earlier run."""
    dialogues: list[tuple[list[Run], bool]] = []
    for run in runs:
        earlier = [
            turns
            for turns, _ in dialogues[-_LOOK_BACK:]
            if not (run.by_hand or turns[-1].by_hand) and _follows(run, turns[-1])
        ]
        same_agent = [turns for turns in earlier if _is_same_agent(run, turns[-1])]
        if same_agent:
            same_agent[-1].append(run)
        else:
            dialogues.append(([run], bool(earlier)))
    return dialogues


def _follows(run: Run, earlier: Run) -> bool:
    # An application may keep a turn's tool rounds in its history, or only the question and the answer.
    return matching.extends(run.first, earlier.first)


def _is_same_agent(run: Run, earlier: Run) -> bool:
    """A title call may send the whole history too, but without the agent's tools or instructions."""
    if tool_use(run) or tool_use(earlier):
        return bool(tool_use(run) and tool_use(earlier))
    return matching.instructions(run.first) == matching.instructions(earlier.first)


def _rank(dialogue: tuple[list[Run], bool], answer: str | None) -> tuple[int, ...]:
    turns, comments = dialogue
    longest = max(len(encode(run.first.input)) for run in turns)
    return max(map(tool_use, turns)), gave_answer(turns[-1], answer), not comments, longest
