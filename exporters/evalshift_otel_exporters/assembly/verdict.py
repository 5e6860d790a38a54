"""The last look at a run that has ended: is it whole, and what was its answer?"""

from __future__ import annotations

from evalshift_otel import reasons
from evalshift_otel.outcomes import Reason
from evalshift_otel.records import Guardrail, ToolRun
from evalshift_otel_exporters.assembly import results
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.dialects.gaps import HISTORY_UNKNOWN


def conclude(run: Run) -> Run:
    run.end = max([run.end, *(round_.call.end for round_ in run.rounds)])
    if run.by_hand:
        _conclude_by_hand(run)
    else:
        _conclude_loop(run)
    if run.gap is reasons.NO_CONTENT:
        run.lost = run.gap
    return run


def _conclude_by_hand(run: Run) -> None:
    rounds = run.rounds
    # An attempt that was made again leaves no event.
    run.rounds = [
        round_
        for round_, after in zip(rounds, [*rounds[1:], None], strict=False)
        if not (round_.call.failure and after and after.call.input == round_.call.input)
    ]
    results.pair_by_hand(run)
    calls = [round_.call for round_ in run.rounds]
    run.gap = run.gap or next((record.gap for record in (*calls, *run.others) if record.gap), None)
    # The text so far is no answer if the stream broke, or if the agent was stopped with more to do.
    if (calls and calls[-1].failure) or (run.abandoned and not (calls and calls[-1].requested == [])):
        run.gap = run.gap or reasons.CUT_SHORT

    if any(call.tools_inferred for call in calls):
        shown = {record.name for record in run.others if isinstance(record, ToolRun)}
        shown.update(request.name for call in calls for request in call.requested or ())
        for call in calls:
            if call.tools_inferred and call.tools and not shown.issubset(call.tools.names):
                call.tools = None


def _conclude_loop(run: Run) -> None:
    results.pair(run)
    calls, last = [round_.call for round_ in run.rounds], run.last
    run.failure = run.failure or last.failure
    if len(calls) > 1 and calls[0].gap is HISTORY_UNKNOWN:
        calls[0].gap = None  # A later round has this gap too, unless the application resends its history.
    run.gap = next((call.gap for call in calls if call.gap), None) or run.gap or _flaw(run)
    for record in run.others:  # OpenAI Agents names a tripped guardrail only in the agent's error.
        if run.failure and isinstance(record, Guardrail) and f"'{record.name}'" in run.failure.message:
            record.verdict, record.reason = "fail", run.failure.message
    if run.lost and run.gap in (reasons.TRUNCATED, reasons.NO_CONTENT):
        run.lost = run.gap

    if last.requested and run.final_output == last.output:
        run.final_output = None
    unanswered = last.requested and run.final_output is None and not run.hands_over_to and not last.forced
    if unanswered and (last.output.strip() or run.abandoned):
        run.gap = run.gap or reasons.UNANSWERED
    if run.final_output is None and not last.output.strip() and any(call.output.strip() for call in calls):
        run.final_output = ""  # Or the CLI would take an earlier round's "Let me check" for the answer.

    offered = [call.tools.tools if call.tools else None for call in calls]
    if offered[-1] == () and any(offered[:-1]):  # Taking the tools away is a common way to force an answer.
        last.tools = None


def _flaw(run: Run) -> Reason | None:
    prompt = run.first.input
    if not run.handed_over_by and not (prompt and prompt[-1]["role"] == "user"):
        return reasons.NO_QUESTION
    echoed = [message for round_ in run.rounds for message in round_.echoed.values()]
    return reasons.NON_TEXT if any(type(m["content"]) is not str for m in (*prompt, *echoed)) else None
