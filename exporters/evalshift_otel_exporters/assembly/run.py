"""A run as assembly builds it, one capture to be, and the pairing of its tool requests with their results."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import (
    ABSENT,
    Agent,
    Failure,
    MayBeIncomplete,
    Message,
    ModelCall,
    Record,
    ToolRequest,
    ToolRun,
)
from evalshift_otel.model.toolsets import Toolset

_COMPARISONS = 100_000  # In one pass over a round. Without a limit, pairing takes quadratic time.


class Destination(NamedTuple):
    """What a capture is filed under."""

    anchor: Record
    """The span that the capture's id comes from."""
    capture_id: str = ""
    suite: str = ""
    agent: str = ""
    """The name of the agent, given or derived. It is the same in every process."""
    marked: bool = False
    """Whether it comes from a run that the user marked."""
    kept: bool = True
    code_version: str = ""
    conversation: Conversation | None = None
    turn_index: int | None = None
    parent_capture_id: str | None = None
    input: Json = None
    input_hash: str | None = None


UNDECIDED = Destination(Record())


@dataclass(slots=True, eq=False)
class Round:
    """A model call, and the tools that it asked for."""

    call: ModelCall
    prompt: list[Message] | None = None
    """The call's input as messages, or None if the record does not show them."""
    echoed: dict[int, Message] = field(default_factory=dict)
    """By the request's position, its result as the next call sent it to the model."""

    # The conclusion fills in these two.
    asked: list[ToolRequest] = field(default_factory=list)
    tools: list[ToolRun] = field(default_factory=list)

    def identify_requests(self) -> None:
        """Fill in `asked`, and give the call's requests ids where they have none, or share one."""
        call, self.asked, taken = self.call, list(self.call.requested or ()), set()
        for index, (name, arguments, call_id) in enumerate(self.asked):
            if not call_id or call_id in taken:
                self.asked[index] = ToolRequest(name, arguments, f"call_{call.span_id:016x}_{index}")
            taken.add(call_id)
        call.requested = call.requested and self.asked


@dataclass(slots=True, eq=False, kw_only=True)
class Run(MayBeIncomplete):
    rounds: list[Round] = field(default_factory=list)
    others: list[Record] = field(default_factory=list)
    """Retrievals, guardrails, and tools that are in no round."""
    unasked: list[ToolRun] = field(default_factory=list)
    """Tools that the application ran of its own accord, and that the CLI would expect of the model."""
    by_hand: bool = False
    owner: Agent | None = None
    destination: Destination = UNDECIDED
    end: int = 0

    handed_over_by: Run | None = None
    hands_over_to: str | None = None
    """The name of the agent that took over from this one."""

    final_output: str | None = None
    abandoned: bool = False
    failure: Failure | None = None
    lost: Reason | None = None
    """Why it is not written."""

    provisional: bool = False
    """It is a copy of a run that is complete as it stands, and may yet go on."""
    unfinished: bool = False
    """The provisional copy waits for a tool's result, so it is only an early copy."""
    withdrawn: bool = False
    """The run with this id turned out to give no case. This replaces its capture, if there is one."""

    @property
    def first(self) -> ModelCall:
        return self.rounds[0].call

    @property
    def last(self) -> ModelCall:
        return self.rounds[-1].call

    def toolsets(self) -> tuple[Toolset, ...]:
        return tuple({r.call.tools.ref: r.call.tools for r in self.rounds if r.call.tools}.values())

    def tools_by_round(self) -> list[list[ToolRun]]:
        """The unpaired tools that began before the first call, and then those after each call."""
        starts = [round_.call.start for round_ in self.rounds]
        # An observed tool that ties with a call is the earlier round's: JavaScript times in milliseconds.
        bisect = bisect_right if self.by_hand else bisect_left
        tools: list[list[ToolRun]] = [[] for _ in range(len(starts) + 1)]
        asked_in: dict[object, int] = {}  # An id that only one round used beats clocks, which may be skewed.
        for number, round_ in enumerate(self.rounds, 1):
            for name, _, call_id in round_.asked:
                asked_in[name, call_id] = 0 if (name, call_id) in asked_in else number
        for record in self.others:
            if isinstance(record, ToolRun):
                number = asked_in.get((record.name, record.call_id)) or bisect(starts, record.start)
                tools[number].append(record)
        return tools

    def pair_tools(self) -> None:
        """Move each requested tool into its round, with its result as the model was sent it."""
        unpaired = dict.fromkeys(self.others)
        for number, (round_, tools) in enumerate(zip(self.rounds, self.tools_by_round()[1:], strict=True), 1):
            call, matches = round_.call, _match(round_.asked, tools) if tools else {}
            for index, request in enumerate(round_.asked):
                tool, echoed = matches.get(index), round_.echoed.get(index)
                if tool:
                    del unpaired[tool]
                elif echoed and not self.by_hand:  # No span shows the tool, so the next request stands in.
                    until = self.rounds[number].call.start if number < len(self.rounds) else self.end
                    tool = ToolRun(name=request.name, trace_id=call.trace_id, span_id=call.span_id)
                    tool.start, tool.end = call.end, max(call.end, until)
                else:
                    continue
                if echoed and not _agrees(tool, echoed):
                    _take_result(tool, echoed)
                    if len(round_.asked) > 1 and not fits(request, tool):
                        tool.arguments = None  # The span may be another request's.
                tool.call_id = request.call_id
                tool.arguments = request.arguments if tool.arguments is None else tool.arguments
                round_.tools.append(tool)
        self.others = list(unpaired)
        # With an id of its own, a tool is never taken for a request's result.
        for record in self.others + self.unasked:
            if isinstance(record, ToolRun):
                record.call_id = own_id(record)


def own_id(tool: ToolRun) -> str:
    return f"call_{tool.span_id:016x}"


def fits(request: ToolRequest, tool: ToolRun) -> bool:
    """Whether the request's arguments are among the tool's own, which may include defaults and `**kwargs`."""
    own = tool.arguments or {}
    return request.arguments.items() <= own.items() or all(
        own[key] == value
        if key in own
        else any(type(extra) is dict and extra.get(key, ABSENT) == value for extra in own.values())
        for key, value in request.arguments.items()
    )


def _match(asked: list[ToolRequest], tools: list[ToolRun]) -> dict[int, ToolRun]:
    """By the request's position, its tool. The best evidence goes first, and the name alone last."""
    matches: dict[int, ToolRun] = {}
    look_ahead = _COMPARISONS // (len(asked) + 1) + 1
    # A tool that was tried again has several spans, and the one with a result goes first.
    left = sorted([tool for tool in tools if not tool.within], key=lambda tool: tool.result is ABSENT)
    for any_id in (False, True):
        free: dict[object, list[ToolRun]] = {}
        taken = set(matches.values())
        for tool in left:
            if (any_id or tool.call_id) and tool not in taken:
                free.setdefault((tool.name, any_id or tool.call_id), []).append(tool)
        for any_arguments in (False, True) if free else ():
            for index, request in enumerate(asked):
                named = [] if index in matches else free.get((request.name, any_id or request.call_id), [])
                for tool in named[:look_ahead]:
                    if any_arguments or fits(request, tool):
                        matches[index] = tool
                        named.remove(tool)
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
