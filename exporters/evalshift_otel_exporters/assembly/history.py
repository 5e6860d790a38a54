"""Rebuilds the history that a provider holds for a request, from the calls that this process has seen."""

from __future__ import annotations

from sys import getsizeof

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import footprint
from evalshift_otel.messages.transcript import reply_message
from evalshift_otel.model import reasons
from evalshift_otel.model.protocols import Redactors
from evalshift_otel.model.records import ModelCall


class History:
    """Responses share the messages that they have in common, which weigh on the latest of them."""

    def __init__(self) -> None:
        self._responses: Recent[str, ModelCall] = Recent(limits.REMEMBERED, limits.HISTORY_BYTES)
        """By response id, a call that would send the same history itself."""

    def rebuild(self, call: ModelCall) -> None:
        """Give `call` its whole prompt, with the flaws and the redactors of what is added."""
        held, own = call.held, call.input
        if held is None or own is None or not held.previous_id:
            return
        before = self._responses.get(held.previous_id)
        if before is None:
            call.mark_incomplete(reasons.HISTORY_LOST)
            return
        call.input = [*own[: held.instructions], *before.input, *own[held.instructions :]]
        call.mark_incomplete(*before.flaws)
        call.mask_by(before.redactors)
        if held.keeps_setup:
            call.tools = before.tools

    def remember(self, call: ModelCall, redactors: Redactors, round_before: ModelCall | None = None) -> None:
        """Keep the whole prompt with its reply, if a later request could name them."""
        held = call.held
        if held is None or call.input is None or not call.response_id or call.requested is None:
            return
        messages, shared, size = [*call.input[held.instructions :], reply_message(call)], 0, 0
        earlier = held.previous_id or (round_before and round_before.response_id)
        if earlier and (before := self._responses.get(earlier)):
            shared = len(before.input) if held.previous_id else max(call.shared - held.instructions, 0)
            size = before.size
            self._responses.put(earlier, before, getsizeof(before.input))  # It is forgotten first.
        size += footprint(messages[shared:])
        flaws = call.flaws - {reasons.REPLY_STOPPED}  # What a reply lacked is no flaw in the history.
        whole = ModelCall(input=messages, tools=call.tools, flaws=flaws, redactors=redactors, size=size)
        self._responses.put(call.response_id, whole, size)
