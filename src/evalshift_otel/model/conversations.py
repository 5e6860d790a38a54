"""Conversation ids, and the one rule for whether sampling keeps a run."""

from __future__ import annotations

import hashlib
import os
import re
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

FOLDER = re.compile(r"conv_[0-9a-f]{16}")

current_block: ContextVar[list[str] | None] = ContextVar("evalshift_conversation", default=None)
"""Holds the id of the innermost `capture.conversation` block. Two blocks with one id are still two lists."""

if hasattr(os, "register_at_fork"):
    # A pool forks its workers inside whichever request comes first, and they go on to serve others.
    os.register_at_fork(after_in_child=lambda: current_block.set(None))


class Conversation(NamedTuple):
    id: str
    folder: str | None
    """None for an id fixed on a decorator, which labels runs but names no conversation."""
    draw: float

    @classmethod
    @lru_cache(maxsize=64)  # Each span of a run may name it.
    def named(cls, conversation_id: str) -> Conversation:
        digest = hashlib.sha256(conversation_id.encode(errors="replace")).hexdigest()
        return cls(conversation_id, f"conv_{digest[:16]}", draw_of(conversation_id))


def draw_of(key: str) -> float:
    """A number in [0, 1) that every process computes alike. A run is kept when it is below the rate."""
    digest = hashlib.sha256(f"evalshift-sample:{key}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], "big") / 2**64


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
