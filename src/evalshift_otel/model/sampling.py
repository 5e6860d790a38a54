"""The one rule for whether a run is kept."""

from __future__ import annotations

from typing import NamedTuple

from evalshift_otel.model.conversations import Conversation, draw_of


class Draw(NamedTuple):
    """What the sampler drew for a run, and the rate that it had."""

    rate: float | None
    number: float = 0.0

    @classmethod
    def of_span(cls, rate: float | None, trace_id: int, span_id: int) -> Draw:
        """For a span that our sampler was not asked about. It is the same each time that the span comes."""
        return cls(rate, 0.0 if rate is None else draw_of(f"{trace_id:032x}/{span_id:016x}"))

    def keeps(self, conversation: Conversation | None) -> bool:
        """A conversation's turns go by its own number, so that every process decides alike for them all."""
        number = conversation.draw if conversation and conversation.folder else self.number
        return self.rate is None or self.rate >= 1 or number < self.rate
