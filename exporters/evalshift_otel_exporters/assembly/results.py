"""Pairs each requested tool call with what came of it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import product
from operator import attrgetter

from evalshift_otel._internal.jsonio import parse
from evalshift_otel.model.records import ABSENT, Failure, Message, ModelCall, ToolRequest, ToolRun
from evalshift_otel_exporters.assembly.run import Round, Run

_COMPARISONS = 100_000  # In one pass over a round. Without a limit, pairing takes quadratic time.


def fits(request: ToolRequest, tool: ToolRun) -> bool:
    """Whether the request's arguments are among the tool's own, which may include defaults and `**kwargs`."""
    own = tool.arguments or {}
    return request.arguments.items() <= own.items() or all(
        own[key] == value
        if key in own
        else any(type(extra) is dict and extra.get(key, ABSENT) == value for extra in own.values())
        for key, value in request.arguments.items()
    )


def identify_requests(call: ModelCall) -> list[ToolRequest]:
    """Give the call's requests ids where they have none, or share one. Returns the requests."""
    requests, taken = list(call.requested or ()), set()
    for index, (name, arguments, call_id) in enumerate(requests):
        if not call_id or call_id in taken:
            requests[index] = ToolRequest(name, arguments, f"call_{call.span_id:016x}_{index}")
        taken.add(call_id)
    call.requested = call.requested and requests
    return requests


def own_id(tool: ToolRun) -> str:
    return f"call_{tool.span_id:016x}"


def tools_by_round(run: Run) -> list[list[ToolRun]]:
    """The unpaired tools that began before the first call, and then those after each call."""
    starts = list(map(attrgetter("call.start"), run.rounds))
    # An observed tool that ties with a call is the earlier round's: JavaScript times in whole milliseconds.
    bisect = bisect_right if run.by_hand else bisect_left
    tools: list[list[ToolRun]] = [[] for _ in range(len(starts) + 1)]
    asked_in: dict[object, int] = {}  # An id that only one round used beats the clocks, which may be skewed.
    for number, round_ in enumerate(run.rounds, 1):
        for name, _, call_id in round_.asked:
            asked_in[name, call_id] = 0 if (name, call_id) in asked_in else number
    for record in run.others:
        if isinstance(record, ToolRun):
            tools[asked_in.get((record.name, record.call_id)) or bisect(starts, record.start)].append(record)
    return tools


def pair(run: Run) -> None:
    """Move each requested tool into its round, with its result as the model was sent it."""
    unpaired = dict.fromkeys(run.others)
    for number, (round_, tools) in enumerate(zip(run.rounds, tools_by_round(run)[1:], strict=True), 1):
        call, matches = round_.call, _match(round_, tools) if tools else {}
        for index, request in enumerate(round_.asked):
            tool, echoed = matches.get(index), round_.echoed.get(index)
            if tool:
                del unpaired[tool]
            elif echoed and not run.by_hand:  # No span shows the tool, so the next request stands in for one.
                until = run.rounds[number].call.start if number < len(run.rounds) else run.end
                tool = ToolRun(name=request.name, trace_id=call.trace_id, span_id=call.span_id)
                tool.start, tool.end = call.end, max(call.end, until)
            else:
                continue
            if echoed and not _agrees(tool, echoed):
                _take_result(tool, echoed)
                if len(round_.asked) > 1 and not fits(request, tool):  # The span may be another request's.
                    tool.arguments = None
            tool.call_id = request.call_id
            tool.arguments = request.arguments if tool.arguments is None else tool.arguments
            round_.tools.append(tool)
    run.others = list(unpaired)
    # With an id of its own, a tool is never taken for a request's result.
    for record in run.others + run.unasked:
        if isinstance(record, ToolRun):
            record.call_id = own_id(record)


def _match(round_: Round, tools: list[ToolRun]) -> dict[int, ToolRun]:
    """By the request's position, its tool. The best evidence goes first, and the name alone last."""
    free: dict[str, list[ToolRun]] = {}
    for has_result in (True, False):  # A tool that was tried again has several spans.
        for tool in tools:
            if tool.within is None and (tool.result is not ABSENT) is has_result:
                free.setdefault(tool.name, []).append(tool)
    matches, look_ahead = {}, _COMPARISONS // (len(round_.asked) + 1) + 1
    for any_id, any_arguments in product((False, True), repeat=2):
        for index, request in enumerate(round_.asked):
            named = [] if index in matches else free.get(request.name, [])
            for place, tool in enumerate(named[:look_ahead]):
                if (any_id or tool.call_id == request.call_id) and (any_arguments or fits(request, tool)):
                    matches[index] = named.pop(place)
                    break
    return matches


def _agrees(tool: ToolRun, message: Message) -> bool:
    """Whether the model was sent what the span holds. Applications trim, reword and redact results."""
    sent = message["content"]
    if not isinstance(sent, str) or tool.result_unread or (tool.result is ABSENT and not tool.failure):
        return False
    if tool.failure:
        return sent == tool.failure.message
    if sent == tool.result:
        return True
    try:
        return parse(sent) in (tool.result, {"result": tool.result})  # Gemini's client wraps results so.
    except ValueError:
        return sent == str(tool.result)


def _take_result(tool: ToolRun, message: Message) -> None:
    content, tool.result_unread = message["content"], False
    failed = isinstance(content, str) and (message.get("is_error") or tool.failure)
    tool.result, tool.failure = (ABSENT, Failure("ToolError", str(content))) if failed else (content, None)
