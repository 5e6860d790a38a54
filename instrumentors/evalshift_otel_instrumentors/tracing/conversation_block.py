"""The innermost `capture.conversation` block. It needs no OpenTelemetry, as capture may still be off."""

from __future__ import annotations

import os
from contextvars import ContextVar

current: ContextVar[list[str] | None] = ContextVar("evalshift_conversation", default=None)
"""Holds the block's id. Two blocks with one id are still two lists."""

if hasattr(os, "register_at_fork"):
    # A pool forks its workers inside whichever request comes first, and they go on to serve others.
    os.register_at_fork(after_in_child=lambda: current.set(None))
