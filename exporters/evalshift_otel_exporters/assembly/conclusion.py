"""The last step of assembly: gives a run's rounds their tools, and finds what is wrong with its record.

Afterwards, rounds that were recorded by hand have the same form as those that were observed.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from itertools import count
from operator import methodcaller
from typing import Any

from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Guardrail, Message, Record, ToolRun
from evalshift_otel_exporters.assembly import echoes, hand_records, rejections
from evalshift_otel_exporters.assembly.run import Round, Run

# Any other flaw tells of damage to the record, which may have touched earlier rounds unseen.
_OF_ONE_ROUND = {
    *(reasons.CUT_SHORT, reasons.REPLY_STOPPED, reasons.REPLY_REJECTED, reasons.CACHED_REPLY),
    *(reasons.NON_TEXT, reasons.BUILT_IN_TOOL, reasons.CONTEXT_HIDDEN, reasons.HISTORY_LOST),
    *(reasons.UNREADABLE, reasons.SCHEMA_UNKNOWN, reasons.NO_SUCH_TOOL),
}
_ID_LENGTH = 40  # OpenAI takes no longer id, and Anthropic none that repeats.
_SERVER_ID = "srvtoolu_"  # Anthropic would be told that its own server had run the tool.


def conclude(run: Run) -> Run:
    """Complete a run that has ended, in place."""
    for round_ in run.rounds:
        run.end = max(run.end, round_.call.end)
        round_.identify_requests()
    (hand_records.complete_rounds if run.by_hand else _complete_rounds)(run)
    flaws = {flaw for round_ in run.rounds for flaw in round_.call.flaws}
    if flaws and not (flaws <= _OF_ONE_ROUND and _begins_soundly(run)):
        run.mark_incomplete(*flaws)
    reason = run.incomplete_reason
    if reason is reasons.NO_CONTENT or (run.lost and reason is reasons.TRUNCATED):
        run.lost = reason
    return run


def so_far(run: Run) -> Run:
    """A provisional conclusion for a run that may go on. It has records of its own, which share content."""
    own: dict[Record | None, Any] = {r: copy(r) for r in (*run.others, *(each.call for each in run.rounds))}
    for record in own.values():
        record.within = own.get(record.within, record.within)
    rounds = [Round(own[each.call], each.prompt, each.echoed) for each in run.rounds]
    return conclude(replace(run, rounds=rounds, others=[own[r] for r in run.others], provisional=True))


def _begins_soundly(run: Run) -> bool:
    """Whether the first flaw follows a tool request. The case can then end on that request."""
    number = next(number for number, round_ in enumerate(run.rounds) if round_.call.flaws)
    is_whole = not (run.failure or run.flaws or run.lost)
    return is_whole and number > 0 and bool(run.rounds[number - 1].asked)


def _complete_rounds(run: Run) -> None:
    if len(run.rounds) > 1:  # A later round has this flaw too, unless the application resends its history.
        run.first.flaws -= {reasons.HISTORY_UNKNOWN}
    last = run.last
    run.failure = run.failure or last.failure
    # The model gave up if it called no tool although it had to, or met the question with nothing at all.
    is_sound_text = last.requested == [] and not (last.flaws or last.failure)
    has_tools = last.tools and last.tools.tools
    if is_sound_text and has_tools and (last.forced or (len(run.rounds) == 1 and not last.output.strip())):
        last.mark_incomplete(reasons.REPLY_STOPPED)
    if run.first.input and any(map(methodcaller("get", "tool_calls"), run.first.input)):
        run.rounds[0].prompt = run.first.input = _with_portable_ids(echoes.mended(run.first.input))
    for round_ in run.rounds:
        offered = round_.call.tools if round_.asked and not round_.call.tools_inferred else None
        if offered and not {request.name for request in round_.asked}.issubset(offered.names):
            round_.call.mark_incomplete(reasons.NO_SUCH_TOOL)
    rejections.mark_rejected(run)
    if not (run.others or run.rounds[0].asked):
        return

    run.pair_tools()
    for round_ in run.rounds:
        round_.tools = list(filter(_tells_something, round_.tools))
    run.others = list(filter(_tells_something, run.others))
    for record in run.others:  # OpenAI Agents names a tripped guardrail only in the agent's error.
        if run.failure and isinstance(record, Guardrail) and f"'{record.name}'" in run.failure.message:
            record.verdict, record.reason = "fail", run.failure.message


def _tells_something(record: Record) -> bool:
    return not isinstance(record, ToolRun) or record.result is not ABSENT or record.failure is not None


def _with_portable_ids(prompt: list[Message]) -> list[Message]:
    """Replay sends the history's call ids as they are. If some provider would not take them, number them."""
    ids = [call["id"] for message in prompt for call in message.get("tool_calls", ())]
    if len(set(ids)) == len(ids) and not any(len(id) > _ID_LENGTH or id.startswith(_SERVER_ID) for id in ids):
        return prompt
    numbers, renamed = count(1), list(map(copy, prompt))
    waiting: dict[str | None, list[str]] = {}
    for message in renamed:
        if "tool_calls" in message:
            message["tool_calls"], waiting = list(map(copy, message["tool_calls"])), {}
            for call in message["tool_calls"]:
                waiting.setdefault(call["id"], []).append(number := f"call_{next(numbers)}")
                call["id"] = number
        elif answered := waiting.get(message.get("tool_call_id")):
            message["tool_call_id"] = answered.pop(0)
    return renamed
