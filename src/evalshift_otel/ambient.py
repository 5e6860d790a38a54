"""What a block of code inherits without any span. Nothing here needs OpenTelemetry to be imported."""

from __future__ import annotations

from contextvars import ContextVar

conversation: ContextVar[list[str] | None] = ContextVar("evalshift_conversation", default=None)
"""Holds the id given to the innermost `capture.conversation`."""

left_out: ContextVar[list[bool] | None] = ContextVar("evalshift_left_out", default=None)
"""Non-empty inside a run that is not recorded. Emptied at its end, for tasks that outlive the run."""
