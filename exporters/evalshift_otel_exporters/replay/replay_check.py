"""Keeps, shortens or refuses a run, so that its case replays as it happened.

Replay sends the first call's prompt, tools and settings in every round, with the tool calls and results so
far. It goes on for as long as it has results, and expects no tool call in the round after the last.
"""

from __future__ import annotations

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Record, ToolRun
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.masking.masker import Masker
from evalshift_otel_exporters.replay import by_hand, hand_records, prompt, rounds
from evalshift_otel_exporters.replay.masked_arguments import first_round_out_of_reach


def check(run: Run) -> Run:
    """Returns the run as it is to be stored, and leaves the one given as it is."""
    if not run.rounds or run.failure or run.flaws:
        return run
    run = run.copy()
    if flaw := by_hand.prompt_flaw(run) if run.by_hand else prompt.flaw(run):
        run.mark_incomplete(flaw)
        return run

    if run.by_hand:
        hand_records.work_out_requests(run)
    difference = (by_hand if run.by_hand else rounds).first_difference(run)
    if difference is None:
        _keep(run)
    elif difference.after_tools:
        run.shorten(difference.rounds, difference.reason)
        _end_on_request(run)
    else:
        by_hand.end_on_answer(run, difference)

    if run.shortened and run.final_output is None:
        run.final_output = ""
    if not run.by_hand:
        run.first.input = prompt.with_portable_ids(run.first.input)
    run.first.input = prompt.with_late_instructions_kept(run.first.input)
    return run


def check_masked(run: Run, mask: Masker) -> Run:
    """The same for what masking takes from the model, of a run that `check` has returned."""
    if (
        not run.rounds
        or refusal(run)
        or run.failure
        or (count := first_round_out_of_reach(run, mask)) is None
    ):
        return run
    run = run.copy()
    if count == 0:
        run.mark_incomplete(reasons.ARGUMENT_MASKED)
    else:
        run.shorten(count, reasons.ARGUMENT_MASKED)
        _end_on_request(run)
        run.final_output = ""
    return run


def refusal(run: Run) -> Reason | None:
    """Why a run that did not fail gives no case. The CLI sees for itself what is wrong with toolsets."""
    if run.failure or not run.rounds:
        return None
    if run.flaws:
        return run.incomplete_reason
    if run.first.tools is None:
        return reasons.TOOLS_UNKNOWN
    return reasons.TOOLS_CHANGED if len(run.toolsets()) > 1 else None


def _keep(run: Run) -> None:
    last = run.last
    if not last.requested:
        if not run.by_hand and not last.output.strip():
            _end_without_words(run)
        return
    answered = run.rounds[-1].tools or any(_is_tool_since(record, last.start) for record in run.others)
    if not (answered or last.forced or run.hands_over_to or run.interrupted):
        run.shortened = run.shortened or reasons.UNANSWERED
    _end_on_request(run)


def _end_on_request(run: Run) -> None:
    """Given the last round's results, replay would ask for one more."""
    for record in (*run.rounds[-1].tools, *(r for r in run.others if _is_tool_since(r, run.last.start))):
        assert isinstance(record, ToolRun)
        record.result, record.failure = ABSENT, None
    _end_without_words(run)


def _end_without_words(run: Run) -> None:
    """With no final output, the CLI would take a "Let me check" for the answer."""
    spoke = any(isinstance(said := round_.call.output, str) and said.strip() for round_ in run.rounds)
    run.final_output = "" if spoke else None


def _is_tool_since(record: Record, start: int) -> bool:
    return isinstance(record, ToolRun) and record.start >= start
