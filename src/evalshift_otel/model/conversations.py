"""Conversation ids: the folder and the sampling draw that each one gives."""

from __future__ import annotations

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple

FOLDER = re.compile(r"conv_[0-9a-f]{16}")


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
