"""What a run recorded by hand shows in its prompts, which may be in any form, partial or missing."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from itertools import islice

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import any_format, responses
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import prompt_of
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import ABSENT, Message, ModelCall, ToolRequest, ToolRun
from evalshift_otel_exporters.assembly import results
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.replay.prompt import is_messages
from evalshift_otel_exporters.replay.rounds import values

_LOOK_AHEAD = 64  # Tools that a result without a usable id is compared with.
_SHORT = 20  # Characters. A longer value is not inside other words by chance.


def work_out_requests(run: Run) -> None:
    """Without them, the CLI expects every tool that ran. Fill them in if the run shows that to be wrong."""
    calls = [round_.call for round_ in run.rounds]
    tools = [record for record in run.others if isinstance(record, ToolRun)]
    if not tools or all(call.requested is not None for call in calls):
        return
    own = _applications_own(tools, run)
    if any(tool.start < run.first.start and tool not in own for tool in tools):  # It was recorded late.
        run.others = [record for record in run.others if record not in own]
        return
    asked, ran = [], tools_after(run)
    differs = bool(own or ran[-1])
    for call, following, after in zip(calls, [*calls[1:], None], ran, strict=True):
        requests = call.requested
        if requests is None:
            done = [ToolRequest(t.name, t.arguments or {}, t.call_id) for t in after if t not in own]
            requests = (_requests_shown(call, following) if following else []) or done
            if after and not (requests or call.output) and call.tools and call.tools.tools:
                run.mark_incomplete(reasons.TOOLS_UNKNOWN)  # It may know one of them by another name.
        differs = differs or [r[:2] for r in requests] != [(t.name, t.arguments or {}) for t in after]
        asked.append(requests)
    if differs:
        for call, requests in zip(calls, asked, strict=True):
            call.requested = requests
        results.pair_by_hand(run)


def _applications_own(tools: list[ToolRun], run: Run) -> set[ToolRun]:
    """Those that another tool called, that the model was not offered, or whose result is in the question."""
    first = run.first
    own = {tool for tool in tools if tool.within or (first.tools and tool.name not in first.tools.names)}
    early = [tool for tool in tools if tool.start < first.start and tool.result is not ABSENT]
    messages = read(first.input) if early and is_messages(first.input) else []
    if early and not prompts.carries_results(messages):
        question = [message["content"] for message in messages[: prompts.turn_length(messages)]]
        text = "\n".join(values(question or first.input))
        instructions = "\n".join(values([m["content"] for m in messages if m["role"] == "system"]))
        for tool in early:
            news = set(values(tool.result)) - {"", *values(tool.arguments)}
            if news and all(_is_quoted(value, text) for value in news):
                told = " ".join(news)  # "Has it shipped?" may hold the result "shipped" by chance.
                if tool not in own and told.isalnum() and len(told) <= _SHORT and told not in instructions:
                    run.mark_incomplete(reasons.REQUESTS_UNKNOWN)
                own.add(tool)
    return own


def _is_quoted(value: str, text: str) -> bool:
    """A result "ok" is not quoted by "booking", nor 7 by "A-17"."""
    if value not in text:
        return False
    return len(value) > _SHORT or bool(re.search(rf"(?<![a-z0-9]){re.escape(value)}(?![a-z0-9])", text))


def _requests_shown(call: ModelCall, following: ModelCall) -> list[ToolRequest]:
    has_messages = is_messages(call.input) and is_messages(following.input)
    return _requests_in(added_by(call, following)) if has_messages else []


def _requests_in(messages: list[Message]) -> list[ToolRequest]:
    return [
        ToolRequest(c["name"], c["arguments"], c["id"]) for m in messages for c in m.get("tool_calls", ())
    ]


def take_results(tools: list[ToolRun], added: list[Message]) -> None:
    """Applications trim and reword results. Without ids, they are in the order of the calls."""
    sent, told = [message for message in added if message["role"] == "tool"], _requests_in(added)
    free = {tool.call_id: tool for tool in tools if tool.within is None}
    if not told and len(sent) == len(free) == 1:
        results.take_as_sent(free.popitem()[1], sent[0])
        return
    uses = Counter(message["tool_call_id"] for message in sent)
    named = {request.call_id: request for request in told if uses[request.call_id or ""] == 1}
    for number, message in enumerate(sent):
        call_id = message["tool_call_id"]
        tool = free.get(call_id) if uses[call_id] == 1 else None
        if not tool and (asked := named.get(call_id) or (len(told) == len(sent) and told[number])):
            near = islice(free.values(), _LOOK_AHEAD)
            tool = next((t for t in near if t.name == asked.name and results.fits(asked, t)), None)
        if tool:
            results.take_as_sent(free.pop(tool.call_id), message)


def added_by(before: ModelCall, call: ModelCall) -> list[Message]:
    """Both prompts must be messages."""
    added = read(call.input[len(before.input) :])
    if added and added[-1]["role"] == "assistant" and added[-1]["content"] in ("", call.output):
        added.pop()  # The call was recorded after its own reply had joined the messages.
    return added


def tools_after(run: Run) -> list[list[ToolRun]]:
    """The tools that ran after each call."""
    starts = [round_.call.start for round_ in run.rounds]
    tools: list[list[ToolRun]] = [[] for _ in range(len(starts) + 1)]
    for record in run.others:
        if isinstance(record, ToolRun):
            tools[bisect_right(starts, record.start)].append(record)
    return tools[1:]


def read(items: list[Json]) -> list[Message]:
    """Any client's messages in our form; none, if they are not messages."""
    try:
        if all("role" in item for item in items):
            return prompt_of(map(any_format.turn, items))
        responses.read_request(call := ModelCall(), {"input": items})
    except MALFORMED:
        return []
    return call.input or []
