"""The last look at a run that has ended: is it whole?"""

from __future__ import annotations

from contextlib import suppress

from evalshift_otel.messages import generation
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Guardrail, ModelCall, ToolRun
from evalshift_otel_exporters.assembly import echoes, rejections, results
from evalshift_otel_exporters.assembly.run import Run

# The others tell of damage to the record, which may have touched earlier rounds unseen.
_OF_ONE_ROUND = {
    *(reasons.CUT_SHORT, reasons.REPLY_STOPPED, reasons.REPLY_REJECTED, reasons.CACHED_REPLY),
    *(reasons.NON_TEXT, reasons.BUILT_IN_TOOL, reasons.CONTEXT_HIDDEN, reasons.HISTORY_LOST),
    *(reasons.UNREADABLE, reasons.SCHEMA_UNKNOWN, reasons.NO_SUCH_TOOL),
}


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
    _end_before_flaw(run)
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
                generation.apply_tool_choice(call)


def _conclude_loop(run: Run) -> None:
    if run.first.input:
        run.first.input = echoes.mended(run.first.input)
    if len(run.rounds) > 1:  # A later round has this flaw too, unless the application resends its history.
        run.first.flaws -= {reasons.HISTORY_UNKNOWN}
    run.failure = run.failure or run.last.failure
    if _gave_up(run):
        run.last.mark_incomplete(reasons.REPLY_STOPPED)
    for round_ in run.rounds:
        if _calls_no_such_tool(round_.call):
            round_.call.mark_incomplete(reasons.NO_SUCH_TOOL)
    rejections.mark_rejected(run)
    _end_before_flaw(run)
    results.pair(run)
    run.mark_incomplete(*(flaw for round_ in run.rounds for flaw in round_.call.flaws))
    for record in run.others:  # OpenAI Agents names a tripped guardrail only in the agent's error.
        if run.failure and isinstance(record, Guardrail) and f"'{record.name}'" in run.failure.message:
            record.verdict, record.reason = "fail", run.failure.message
    if run.lost and run.incomplete_reason in (reasons.TRUNCATED, reasons.NO_CONTENT):
        run.lost = run.incomplete_reason


def _gave_up(run: Run) -> bool:
    """The model called no tool although it had to, or it met the question with nothing at all."""
    last = run.last
    if last.requested != [] or last.flaws or last.failure or not (last.tools and last.tools.tools):
        return False
    return last.forced or (len(run.rounds) == 1 and not last.output.strip())


def _calls_no_such_tool(call: ModelCall) -> bool:
    if not call.requested or call.tools is None or call.tools_inferred:
        return False
    return not {request.name for request in call.requested}.issubset(call.tools.names)


def _end_before_flaw(run: Run) -> None:
    """A flaw in a later round takes nothing from the tool requests before it."""
    if run.failure or run.flaws or run.lost or any(r.call.flaws - _OF_ONE_ROUND for r in run.rounds):
        return
    for number, round_ in enumerate(run.rounds):
        if reason := round_.call.incomplete_reason:
            if number and run.rounds[number - 1].call.requested:
                run.shorten(number, reason)
            return
