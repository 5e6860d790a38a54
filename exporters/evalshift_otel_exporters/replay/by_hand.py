"""The replay check's view of a run recorded by hand, whose prompts may be in any form, partial or missing.

Only what such a run shows counts against it.
"""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.messages import any_format, responses
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import prompt_of
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, Message, ModelCall, ToolRequest, ToolRun
from evalshift_otel_exporters.assembly import matching, results
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.replay.prompt import is_text
from evalshift_otel_exporters.replay.rounds import Difference, Narration, repeats, setup_change, values


def prompt_flaw(run: Run) -> Reason | None:
    """A prompt may be recorded late, when it holds the call's reply and the tools run before it."""
    prompt = run.first.input
    if not _is_messages(prompt):
        return None
    if prompt[-1].get("role") == "user" and type(prompt[-1].get("content")) is str:
        return None
    messages = _read(prompt)
    roles = [message["role"] for message in messages]
    if "user" not in roles:
        return reasons.NO_QUESTION if set(roles) == {"system"} else None
    after = messages[len(roles) - roles[::-1].index("user") :]
    if any(message["role"] == "tool" for message in after):
        dropped = not any(isinstance(record, ToolRun) for record in run.others)
    else:
        dropped = any(m["content"] not in ("", run.first.output) for m in after if m["role"] == "assistant")
    return reasons.NO_QUESTION if dropped else None


def work_out_requests(run: Run) -> None:
    """Without them, the CLI expects every tool that ran. Fill them in if the run shows that to be wrong."""
    calls = [round_.call for round_ in run.rounds]
    tools = [record for record in run.others if isinstance(record, ToolRun)]
    if not tools or all(call.requested is not None for call in calls):
        return
    own = {tool for tool in tools if _is_applications_own(tool, run.first)}
    if any(tool.start < run.first.start for tool in set(tools) - own):  # The calls were recorded late.
        run.others = [record for record in run.others if record not in own]
        return
    ran = [[ToolRequest(t.name, t.arguments or {}, t.call_id) for t in after] for after in _tools(run)]
    asked = [
        call.requested
        if call.requested is not None
        else _told(call, following)
        or [request for request, t in zip(done, after, strict=True) if t not in own]
        for call, following, done, after in zip(calls, [*calls[1:], None], ran, _tools(run), strict=True)
    ]
    stopped = bool(ran[-1]) and run.last.requested is None
    if own or stopped or [[r[:2] for r in each] for each in asked] != [[r[:2] for r in each] for each in ran]:
        for call, requests in zip(calls, asked, strict=True):
            call.requested = requests
        results.pair_by_hand(run)


def _is_applications_own(tool: ToolRun, first: ModelCall) -> bool:
    """Another tool called it, the model was not offered it, or its result went into the question."""
    if tool.within is not None or (first.tools and tool.name not in first.tools.names):
        return True
    if tool.start > first.start:
        return False
    messages = _read(first.input) if _is_messages(first.input) else []
    if any(message["role"] == "tool" for message in messages[matching.turn_length(messages) :]):
        return False
    asked = list(values([m["content"] for m in messages[: matching.turn_length(messages)]] or first.input))
    news = set(values(tool.result if tool.result is not ABSENT else None)) - set(values(tool.arguments))
    return bool(news) and all(any(value in text for text in asked) for value in news)


def _told(call: ModelCall, following: ModelCall | None) -> list[ToolRequest]:
    """The tool calls that the next prompt says were the reply."""
    if not (following and _is_messages(call.input) and _is_messages(following.input)):
        return []
    told = (c for message in _added(call, following) for c in message.get("tool_calls", ()))
    return [ToolRequest(c["name"], c["arguments"], c["id"]) for c in told]


def _added(before: ModelCall, call: ModelCall) -> list[Message]:
    added = _read(call.input[len(before.input) :])
    if added and added[-1]["role"] == "assistant" and added[-1]["content"] in ("", call.output):
        added.pop()  # The call was recorded after its own reply had joined the messages.
    return added


def first_difference(run: Run) -> Difference | None:
    calls = [round_.call for round_ in run.rounds]
    if len(calls) < 2:
        return None
    narration = Narration(calls[0])
    for number, ((before, call), tools) in enumerate(zip(pairwise(calls), _tools(run), strict=False), 1):
        if not (tools if before.requested is None else before.requested):
            if call.input not in (None, before.input):
                return Difference(number, reasons.SEVERAL_PROMPTS, after_tools=False)
            continue
        if reason := setup_change(before, call):
            return Difference(number, reason)
        if not (_is_messages(before.input) and _is_messages(call.input)):
            continue
        added = _added(before, call)
        if not is_text(added):
            return Difference(number, reasons.NON_TEXT)
        if call.input[: len(before.input)] != before.input or _adds_more_than_a_round(before, added):
            return Difference(number, reasons.PROMPT_CHANGED)
        if narration.is_needed_by(call, added):
            return Difference(number, reasons.WORDS_DROPPED)
        _take_results(tools, added)
    return None


def end_on_answer(run: Run, difference: Difference) -> None:
    """The model answered, and the run went on with another prompt. Those calls stay, out of the case."""
    later = run.rounds[difference.rounds :]
    if any(round_.call.requested for round_ in later) or any(_tools(run)[difference.rounds :]):
        run.mark_incomplete(difference.reason)  # The CLI would expect their tools of the first prompt.
    elif len(run.toolsets()) < 2:
        answer = run.rounds[difference.rounds - 1].call.output
        run.final_output, run.shortened = answer if isinstance(answer, str) else "", difference.reason


def _tools(run: Run) -> list[list[ToolRun]]:
    """The tools that ran after each call."""
    starts = [round_.call.start for round_ in run.rounds]
    tools: list[list[ToolRun]] = [[] for _ in range(len(starts) + 1)]
    for record in run.others:
        if isinstance(record, ToolRun):
            tools[bisect_right(starts, record.start)].append(record)
    return tools[1:]


def _take_results(tools: list[ToolRun], added: list[Message]) -> None:
    """Applications trim and reword results. Without ids, they are in the order of the calls."""
    sent = [message for message in added if message["role"] == "tool"]
    told = [ToolRequest(c["name"], c["arguments"], c["id"]) for m in added for c in m.get("tool_calls", ())]
    free = [tool for tool in tools if tool.within is None]
    if not told and len(sent) == len(free) == 1:
        results.take_as_sent(free[0], sent[0])
        return
    for number, message in enumerate(sent):
        call_id = message["tool_call_id"]
        found = [tool for tool in free if tool.call_id == call_id]
        if len(found) != 1 or sum(other["tool_call_id"] == call_id for other in sent) > 1:
            named = [request for request in told if request.call_id == call_id]
            asked = named if len(named) == 1 else told[number : number + 1] * (len(told) == len(sent))
            found = [t for r in asked for t in free if t.name == r.name and results.fits(r, t)]
        if found:
            results.take_as_sent(found[0], message)
            free.remove(found[0])


def _adds_more_than_a_round(before: ModelCall, added: list[Message]) -> bool:
    roles = {message["role"] for message in added}
    told = any(message.get("tool_calls") for message in added)
    return (
        "system" in roles
        # With no tool message, a user message may be how the results are sent.
        or ("tool" in roles and ("user" in roles or added[-1]["role"] != "tool"))
        or bool(told and before.requested and not repeats([r[:2] for r in before.requested], added))
    )


def _is_messages(prompt: Json) -> bool:
    return bool(prompt) and type(prompt) is list and all(type(item) is dict for item in prompt)


def _read(items: list[Json]) -> list[Message]:
    """Any client's messages in our form; none, if they are not messages."""
    try:
        if all("role" in item for item in items):
            return prompt_of(map(any_format.turn, items))
        responses.read_request(call := ModelCall(), {"input": items})
    except MALFORMED:
        return []
    return call.input or []
