"""Turns what was recorded by hand into rounds. Its prompts may be in any form, partial or missing."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel.messages import any_format, responses
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import prompt_of
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import ABSENT, Message, ModelCall, ToolRequest, ToolRun
from evalshift_otel_exporters.assembly import echoes, rejections
from evalshift_otel_exporters.assembly.run import Round, Run, own_id

_SHORT = 20  # Characters. A longer value is not inside other words by chance.
_PLAIN_ROLES = ("system", "user", "assistant")


def complete_rounds(run: Run) -> None:
    """Fill in each round's prompt, requests and results, as far as the records show them."""
    # A failed attempt that another followed leaves no event.
    run.rounds[:-1] = [round_ for round_ in run.rounds[:-1] if not round_.call.failure]
    last = run.rounds[-1].call if run.rounds else None
    # The text so far is no answer if the stream broke, or if the agent was stopped with more to do.
    if (last and last.failure and not last.flaws) or (run.abandoned and not (last and last.requested == [])):
        run.mark_incomplete(reasons.CUT_SHORT)
    for record in run.others:
        run.flaws |= record.flaws

    _read_prompts(run)
    if inferred := [round_.call for round_ in run.rounds if round_.call.tools_inferred]:
        used = {request.name for round_ in run.rounds for request in round_.asked}
        used |= {record.name for record in run.others if isinstance(record, ToolRun)}
        for call in inferred:
            call.tools = call.tools if call.tools and used.issubset(call.tools.names) else None
    if not run.failure and any(round_.call.requested is None for round_ in run.rounds):
        _work_out_requests(run)
    for round_, following in pairwise(run.rounds):
        added = _added(round_, following)
        round_.echoed = echoes.as_recorded(round_.call, round_.asked, added) if round_.asked and added else {}
        if rejections.is_rejected(round_, following.call) or any(map(rejections.asks_again, added)):
            round_.call.mark_incomplete(reasons.REPLY_REJECTED)
        if not round_.asked and round_.prompt != following.prompt:  # No case goes past this answer.
            break
    if run.others or run.unasked:
        run.pair_tools()


def _read_prompts(run: Run) -> None:
    """Each message is read once, however many prompts repeat it."""
    given: list[Json] = []
    messages: list[Message] = []
    for round_ in run.rounds:
        call = round_.call
        if type(call.input) is not list or not call.input:
            continue
        goes_on = call.input[: len(given)] == given
        new = call.input[len(given) :] if goes_on else call.input
        if not set(map(type, new)) <= {dict}:
            continue
        if goes_on:
            messages = messages + _read(new)
        else:
            messages = _read(new) or [{"role": "user", "content": encode(new).decode()}]
        given, round_.prompt = call.input, messages
        if messages and messages[-1]["role"] == "assistant" and messages[-1]["content"] in ("", call.output):
            round_.prompt = messages[:-1]  # The call was recorded after its reply had joined the messages.


def _read(items: list[Json]) -> list[Message]:
    """Any client's messages in our form; none, if they are not messages."""
    for item in items:
        if len(item) != 2 or item.get("role") not in _PLAIN_ROLES or type(item.get("content")) is not str:
            break
    else:
        return items
    try:
        if all("role" in item for item in items):
            return prompt_of(map(any_format.turn, items))
        responses.read_request(call := ModelCall(), {"input": items})
    except MALFORMED:
        return []
    return call.input or []


def _added(round_: Round, following: Round) -> list[Message]:
    """What the next prompt adds, if it goes on with this one. Instructions and results may have changed."""
    before, after = round_.prompt or [], following.prompt or []
    kept, changing = after[: len(before)], ("system", "tool")
    goes_on = kept == before or prompts.digest(kept, *changing) == prompts.digest(before, *changing)
    return after[len(before) :] if before and goes_on else []


def _work_out_requests(run: Run) -> None:
    """Without them, the CLI expects every tool that ran. Fill them in if the run shows that to be wrong."""
    early, *ran = run.tools_by_round()
    own = _run_by_application(run, early, [tool for tools in (early, *ran) for tool in tools])
    is_late = not own.issuperset(early)  # The first call was recorded after the tools that it asked for.
    if is_late:
        run.others, run.unasked = [record for record in run.others if record not in own], list(own)
    if run.first.requested is None and any(t.result_unread and t not in own for t in early):
        run.mark_incomplete(reasons.RESULT_UNKNOWN)
    differs = bool(own or ran[-1])
    for round_, following, tools in zip(run.rounds, [*run.rounds[1:], None], ran, strict=True):
        call = round_.call
        if call.requested is None:
            done = [ToolRequest(t.name, t.arguments or {}, own_id(t)) for t in tools if t not in own]
            added = _added(round_, following) if following else []
            told = (each for message in added for each in message.get("tool_calls", ()))
            round_.asked = [ToolRequest(each["name"], each["arguments"], each["id"]) for each in told] or done
            if tools and not (is_late or round_.asked or call.output) and call.tools and call.tools.tools:
                run.mark_incomplete(reasons.TOOLS_UNKNOWN)  # The model may know a tool by another name.
            elif not (is_late or round_.asked) and any(message["role"] == "tool" for message in added):
                run.mark_incomplete(reasons.REQUESTS_UNKNOWN)
        differs = differs or [r[:2] for r in round_.asked] != [(t.name, t.arguments or {}) for t in tools]
    for round_ in run.rounds if differs and not is_late else ():
        round_.call.requested = round_.asked
        round_.identify_requests()


def _run_by_application(run: Run, early: list[ToolRun], tools: list[ToolRun]) -> set[ToolRun]:
    """The tools that another called, that the model was not offered, or whose result is in the question."""
    first, messages = run.first, run.rounds[0].prompt or []
    own = {tool for tool in tools if tool.within or (first.tools and tool.name not in first.tools.names)}
    if early and not prompts.carries_results(messages):
        question = [message["content"] for message in messages[: prompts.turn_length(messages)]]
        text, instructions = "\n".join(values(question or first.input)), prompts.instructions(messages)
        for tool in (tool for tool in early if tool.result is not ABSENT):
            news = set(values(tool.result)) - {"", *values(tool.arguments)}
            if news and all(_is_quoted(value, text) for value in news):
                told = " ".join(news)  # "Has it shipped?" may hold the result "shipped" by chance.
                by_chance = told.isalnum() and len(told) <= _SHORT and told not in instructions.casefold()
                if by_chance and tool not in own:
                    run.mark_incomplete(reasons.REQUESTS_UNKNOWN)
                own.add(tool)
    return own


def _is_quoted(value: str, text: str) -> bool:
    """A result "ok" is not quoted by "booking", nor 7 by "A-17"."""
    if value not in text:
        return False
    return len(value) > _SHORT or bool(re.search(rf"(?<![a-z0-9]){re.escape(value)}(?![a-z0-9])", text))


def values(value: Json) -> Iterator[str]:
    """Each text and number inside `value`, as text in lower case."""
    if isinstance(value, (dict, list, tuple)):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from values(inner)
    elif isinstance(value, str):
        yield value.casefold()
    elif value is not None and not isinstance(value, bool):
        yield encode(value).decode().removesuffix(".0")
