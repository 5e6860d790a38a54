"""The replay check's view of a run recorded by hand. Only what such a run shows counts against it."""

from __future__ import annotations

from itertools import pairwise

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message, ModelCall, ToolRun
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.replay.hand_records import added_by, read, take_results, tools_after
from evalshift_otel_exporters.replay.prompt import is_messages, is_text
from evalshift_otel_exporters.replay.rounds import Difference, Narration, repeats, setup_change


def prompt_flaw(run: Run) -> Reason | None:
    """A prompt may be recorded late, when it holds the call's reply and the tools run before it."""
    prompt = run.first.input
    if run.first.forced and run.first.requested == []:
        return reasons.REPLY_STOPPED
    if not is_messages(prompt):
        return None
    if prompt[-1].get("role") == "user" and type(prompt[-1].get("content")) is str:
        return None
    messages = read(prompt)
    roles = [message["role"] for message in messages]
    if "user" not in roles:
        return reasons.NO_QUESTION if set(roles) == {"system"} else None
    after = messages[len(roles) - roles[::-1].index("user") :]
    if any(message["role"] == "tool" for message in after):
        dropped = not any(isinstance(record, ToolRun) for record in run.others)
    else:
        dropped = any(m["content"] not in ("", run.first.output) for m in after if m["role"] == "assistant")
    return reasons.NO_QUESTION if dropped else None


def first_difference(run: Run) -> Difference | None:
    found = filter(None, [_first_change(run), _first_unknown_result(run)])
    return min(found, key=lambda difference: difference.rounds, default=None)


def _first_unknown_result(run: Run) -> Difference | None:
    """Replay would send a placeholder. Call it once the results have been taken from the prompts."""
    unread = [r for r in run.others if isinstance(r, ToolRun) and r.result_unread and r.within is None]
    if not unread:
        return None
    if run.first.requested is None and any(tool.start < run.first.start for tool in unread):
        run.mark_incomplete(reasons.RESULT_UNKNOWN)
    for number, (round_, tools) in enumerate(zip(run.rounds[:-1], tools_after(run), strict=False), 1):
        asked = round_.call.requested
        for tool in set(tools).intersection(unread):
            if asked is None or any(request.name == tool.name for request in asked):
                return Difference(number, reasons.RESULT_UNKNOWN)
    return None


def _first_change(run: Run) -> Difference | None:
    calls = [round_.call for round_ in run.rounds]
    if len(calls) < 2:
        return None
    narration, has_messages = Narration(calls[0]), [is_messages(call.input) for call in calls]
    for number, ((before, call), tools) in enumerate(zip(pairwise(calls), tools_after(run), strict=False), 1):
        if not (tools if before.requested is None else before.requested):
            if call.input not in (None, before.input):
                return Difference(number, reasons.SEVERAL_PROMPTS, after_tools=False)
            continue
        if reason := setup_change(before, call):
            return Difference(number, reason)
        if call.forced and call.requested == []:
            return Difference(number, reasons.REPLY_STOPPED)
        if not (has_messages[number - 1] and has_messages[number]):
            continue
        added = added_by(before, call)
        if not is_text(added):
            return Difference(number, reasons.NON_TEXT)
        if call.input[: len(before.input)] != before.input or _adds_more_than_a_round(before, added):
            return Difference(number, reasons.PROMPT_CHANGED)
        if narration.is_needed_by(call, added):
            return Difference(number, reasons.WORDS_DROPPED)
        take_results(tools, added)
    return None


def end_on_answer(run: Run, difference: Difference) -> None:
    """The model answered, and the run went on with another prompt. Those calls stay, out of the case."""
    later = run.rounds[difference.rounds :]
    if any(round_.call.requested for round_ in later) or any(tools_after(run)[difference.rounds :]):
        run.mark_incomplete(difference.reason)  # The CLI would expect their tools of the first prompt.
    elif len(run.toolsets()) < 2:
        answer = run.rounds[difference.rounds - 1].call.output
        run.final_output, run.shortened = answer if isinstance(answer, str) else "", difference.reason


def _adds_more_than_a_round(before: ModelCall, added: list[Message]) -> bool:
    roles = {message["role"] for message in added}
    told = any(message.get("tool_calls") for message in added)
    return (
        "system" in roles
        # With no tool message, a user message may be how the results are sent.
        or ("tool" in roles and ("user" in roles or added[-1]["role"] != "tool"))
        or bool(told and before.requested and not repeats([r[:2] for r in before.requested], added))
    )
