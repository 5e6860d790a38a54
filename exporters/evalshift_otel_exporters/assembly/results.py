"""Pairs each requested tool call with what came of it."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict, deque
from itertools import islice

from evalshift_otel._internal.jsonio import parse
from evalshift_otel.model.records import ABSENT, Failure, Message, ModelCall, ToolRequest, ToolRun
from evalshift_otel_exporters.assembly.run import Round, Run


def fits(request: ToolRequest, tool: ToolRun) -> bool:
    """Whether the request's arguments are among the tool's own, which may include defaults and `**kwargs`."""
    own = tool.arguments or {}
    return request.arguments.items() <= own.items() or all(
        own[key] == value
        if key in own
        else any(type(extra) is dict and extra.get(key, ABSENT) == value for extra in own.values())
        for key, value in request.arguments.items()
    )


def _identified(call: ModelCall) -> list[ToolRequest]:
    """Give the requests ids where they have none, or share one."""
    requests, taken = call.requested or [], set()
    for index, request in enumerate(requests):
        if not request.call_id or request.call_id in taken:
            requests[index] = ToolRequest(
                request.name, request.arguments, f"call_{call.span_id:016x}_{index}"
            )
        taken.add(request.call_id)
    return requests


def _own_id(tool: ToolRun) -> str:
    return f"call_{tool.span_id:016x}"


def pair_by_hand(run: Run) -> None:
    """Each tool takes the id of the first unclaimed request that has its name and fits its arguments."""
    unclaimed: dict[str, deque[ToolRequest]] = defaultdict(deque)
    budget = 100_000  # Comparisons. Thousands of requests that fit no tool would take quadratic time.
    for record in sorted([*(r.call for r in run.rounds), *run.others], key=lambda record: record.start):
        if isinstance(record, ModelCall):
            for request in _identified(record):
                unclaimed[request.name].append(request)
        elif isinstance(record, ToolRun):
            record.call_id = record.call_id or _own_id(record)
            waiting = unclaimed[record.name]
            for index, request in enumerate(islice(waiting, max(budget, 4))):
                budget -= 1
                if fits(request, record):
                    record.call_id = request.call_id
                    del waiting[index]
                    break


def pair(run: Run) -> None:
    """Move each requested tool's span into its round, or make one from the next request."""
    starts = [round_.call.start for round_ in run.rounds]
    spans: list[list[ToolRun]] = [[] for _ in range(len(starts) + 1)]
    for record in run.others:
        if isinstance(record, ToolRun) and record.within is None:
            # On a tie it is the earlier round's: JavaScript gives start times in whole milliseconds.
            spans[bisect_left(starts, record.start)].append(record)
    paired: set[object] = set()
    for round_, tools, until in zip(run.rounds, spans[1:], [*starts[1:], run.end], strict=True):
        paired.update(_pair_round(round_, tools, until))

    # What is left gets an id of its own, so that it is never taken for a request's result.
    run.others = [record for record in run.others if record not in paired and _is_told(record)]
    for record in run.others:
        if isinstance(record, ToolRun):
            record.call_id = _own_id(record)


def _is_told(record: object) -> bool:
    return not isinstance(record, ToolRun) or record.result is not ABSENT or record.failure is not None


def _pair_round(round_: Round, free: list[ToolRun], until: int) -> list[ToolRun]:
    free.sort(key=lambda tool: tool.result is ABSENT)  # A tool that was tried again has several spans.
    asked = list(round_.call.requested or ())
    matches: dict[int, tuple[ToolRun, bool]] = {}
    for test in (_same_call, _same_id, fits, lambda request, tool: True):
        for index, request in enumerate(asked):
            found = (
                [] if index in matches else [t for t in free if t.name == request.name and test(request, t)]
            )
            if found:
                rivals = sum(other.name == request.name and test(other, found[0]) for other in asked)
                matches[index] = (found[0], len(found) == 1 and rivals == 1)
                free.remove(found[0])

    call = round_.call
    for index, request in enumerate(_identified(call)):
        tool, sure = matches.get(index, (None, False))
        echoed = round_.echoed.get(index)
        if echoed is not None and not (tool and sure and _agrees(tool, echoed)):
            tool = tool or ToolRun(
                name=request.name, trace_id=call.trace_id, span_id=call.span_id, start=call.end, end=call.end
            )
            tool.end = tool.end if index in matches else max(until, call.end)
            _take_result(tool, echoed)
        if tool is not None and _is_told(tool):
            tool.call_id = request.call_id
            if tool.arguments is None or not sure:
                tool.arguments = request.arguments
            round_.tools.append(tool)
    return [tool for tool, _ in matches.values()]


def _same_id(request: ToolRequest, tool: ToolRun) -> bool:
    return request.call_id is not None and request.call_id == tool.call_id


def _same_call(request: ToolRequest, tool: ToolRun) -> bool:
    return _same_id(request, tool) and fits(request, tool)


def take_as_sent(tool: ToolRun, message: Message) -> None:
    """Make a tool's result the one that the model was sent."""
    if not _agrees(tool, message):
        _take_result(tool, message)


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
