"""The last look at a run that has ended: is it whole, and what was its answer?"""

from __future__ import annotations

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Guardrail, ToolRun
from evalshift_otel_exporters.assembly import results
from evalshift_otel_exporters.assembly.run import Run


def conclude(run: Run) -> Run:
    run.end = max([run.end, *(round_.call.end for round_ in run.rounds)])
    if run.by_hand:
        _conclude_by_hand(run)
    else:
        _conclude_loop(run)
    if run.incomplete_reason is reasons.NO_CONTENT:
        run.lost = reasons.NO_CONTENT
    return run


def _conclude_by_hand(run: Run) -> None:
    # A failed attempt that another followed leaves no event.
    run.rounds = [round_ for round_ in run.rounds if not round_.call.failure or round_ is run.rounds[-1]]
    results.pair_by_hand(run)
    calls = [round_.call for round_ in run.rounds]
    run.mark_incomplete(*(flaw for record in (*calls, *run.others) for flaw in record.flaws))
    # The text so far is no answer if the stream broke, or if the agent was stopped with more to do.
    if (calls and calls[-1].failure) or (run.abandoned and not (calls and calls[-1].requested == [])):
        run.mark_incomplete(reasons.CUT_SHORT)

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
    if len(calls) > 1:  # A later round has this flaw too, unless the application resends its history.
        calls[0].flaws -= {reasons.HISTORY_UNKNOWN}
    run.mark_incomplete(*(flaw for call in calls for flaw in call.flaws))
    if not run.flaws and (flaw := _prompt_flaw(run)):
        run.mark_incomplete(flaw)
    for record in run.others:  # OpenAI Agents names a tripped guardrail only in the agent's error.
        if run.failure and isinstance(record, Guardrail) and f"'{record.name}'" in run.failure.message:
            record.verdict, record.reason = "fail", run.failure.message
    if run.lost and run.incomplete_reason in (reasons.TRUNCATED, reasons.NO_CONTENT):
        run.lost = run.incomplete_reason

    if last.requested:
        if not (run.hands_over_to or last.forced) and (last.output.strip() or run.abandoned):
            run.mark_incomplete(reasons.UNANSWERED)
        if run.interrupted or run.hands_over_to:
            # Given these results, replay would ask for a further round, and expect it to call no tool.
            run.rounds[-1].tools.clear()
    if (last.requested or not last.output.strip()) and any(call.output.strip() for call in calls):
        run.final_output = ""  # Or the CLI would take a "Let me check" for the answer.

    offered = [call.tools.tools if call.tools else None for call in calls]
    if offered[-1] == () and any(offered[:-1]):  # Taking the tools away is a common way to force an answer.
        last.tools = None


def _prompt_flaw(run: Run) -> Reason | None:
    prompt = run.first.input
    if not run.handed_over_by and not (prompt and prompt[-1]["role"] == "user"):
        return reasons.NO_QUESTION
    echoed = [message for round_ in run.rounds for message in round_.echoed.values()]
    return reasons.NON_TEXT if any(type(m["content"]) is not str for m in (*prompt, *echoed)) else None
