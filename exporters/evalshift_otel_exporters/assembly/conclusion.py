"""The last look at a run that has ended: is it whole?"""

from __future__ import annotations

from contextlib import suppress

from evalshift_otel.messages import tool_choice
from evalshift_otel.messages.api import MALFORMED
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
    for call in calls:  # Only now are the tools known that a choice may narrow.
        if call.config:
            with suppress(*MALFORMED):
                tool_choice.apply(call)


def _conclude_loop(run: Run) -> None:
    results.pair(run)
    calls = [round_.call for round_ in run.rounds]
    run.failure = run.failure or run.last.failure
    if len(calls) > 1:  # A later round has this flaw too, unless the application resends its history.
        calls[0].flaws -= {reasons.HISTORY_UNKNOWN}
    run.mark_incomplete(*(flaw for call in calls for flaw in call.flaws))
    for record in run.others:  # OpenAI Agents names a tripped guardrail only in the agent's error.
        if run.failure and isinstance(record, Guardrail) and f"'{record.name}'" in run.failure.message:
            record.verdict, record.reason = "fail", run.failure.message
    if run.lost and run.incomplete_reason in (reasons.TRUNCATED, reasons.NO_CONTENT):
        run.lost = run.incomplete_reason
