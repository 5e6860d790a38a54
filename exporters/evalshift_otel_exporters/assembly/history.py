"""Rebuilds the history that a provider holds for a request, from the calls that this process has seen."""

from __future__ import annotations

from typing import NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.messages.transcript import Transcript
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Message, ModelCall
from evalshift_otel.model.toolsets import Toolset
from evalshift_otel_exporters.assembly.redactors import Redactors, union


class _Held(NamedTuple):
    messages: list[Message]
    tools: Toolset | None
    flaws: frozenset[Reason]
    redactors: Redactors
    size: int


class History:
    def __init__(self) -> None:
        self._responses: Recent[str, _Held] = Recent(limits.REMEMBERED, limits.HISTORY_BYTES)

    def complete(self, call: ModelCall, redactors: Redactors) -> Redactors:
        """Give `call` its whole prompt, and remember it with its reply. Returns the redactors of all that."""
        held = call.held
        if held is None or call.input is None:
            return redactors
        if held.previous_id:
            before = self._responses.get(held.previous_id)
            if before is None:
                call.mark_incomplete(reasons.HISTORY_LOST)
            else:
                own = call.input
                call.input = [*own[: held.instructions], *before.messages, *own[held.instructions :]]
                call.mark_incomplete(*before.flaws)
                call.size += before.size
                redactors = union(before.redactors, redactors)
                if held.keeps_setup:
                    call.tools = before.tools
        if call.response_id and call.requested is not None:
            # What a reply lacked is no flaw in the history that it becomes.
            flaws = call.flaws - {reasons.REPLY_STOPPED}
            messages = [*call.input[held.instructions :], _reply(call)]
            response = _Held(messages, call.tools, flaws, redactors, call.size)
            self._responses.put(call.response_id, response, call.size)
        return redactors


def _reply(call: ModelCall) -> Message:
    transcript = Transcript()
    transcript.say("assistant", [call.output])
    for name, arguments, call_id in call.requested or ():
        transcript.request(call_id, name, arguments)
    return transcript.messages[0]
