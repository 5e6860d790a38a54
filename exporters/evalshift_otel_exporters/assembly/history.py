"""Rebuilds the history that a provider holds for a request, from the calls that this process has seen."""

from __future__ import annotations

from typing import NamedTuple

from evalshift_otel import limits, reasons
from evalshift_otel.bounded import Recent
from evalshift_otel.outcomes import Reason
from evalshift_otel.records import Message, ModelCall
from evalshift_otel.toolsets import Toolset
from evalshift_otel.wire.transcript import Transcript


class _Held(NamedTuple):
    messages: list[Message]
    tools: Toolset | None
    gap: Reason | None
    size: int


class History:
    def __init__(self) -> None:
        self._responses: Recent[str, _Held] = Recent(limits.REMEMBERED, limits.HISTORY_BYTES)

    def complete(self, call: ModelCall) -> None:
        """Give `call` its whole prompt, and remember it with its reply."""
        held = call.held
        if held is None or call.input is None:
            return
        if held.previous_id:
            before = self._responses.get(held.previous_id)
            if before is None:
                call.gap = reasons.HISTORY_LOST
            else:
                own = call.input
                call.input = [*own[: held.instructions], *before.messages, *own[held.instructions :]]
                call.gap = call.gap or before.gap
                call.size += before.size
                if held.keeps_setup:
                    call.tools = before.tools
        if call.response_id and call.requested is not None:
            # What a reply lacked is no flaw in the history that it becomes.
            gap = None if call.gap is reasons.REPLY_STOPPED else call.gap
            messages = [*call.input[held.instructions :], _reply(call)]
            self._responses.put(call.response_id, _Held(messages, call.tools, gap, call.size), call.size)


def _reply(call: ModelCall) -> Message:
    transcript = Transcript()
    transcript.say("assistant", [call.output])
    for name, arguments, call_id in call.requested or ():
        transcript.request(call_id, name, arguments)
    return transcript.messages[0]
