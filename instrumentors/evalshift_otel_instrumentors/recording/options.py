"""What the user said about a run."""

from __future__ import annotations

from typing import Any, NamedTuple


class RunOptions(NamedTuple):
    suite: str
    redact: Any
    tools: Any
    code_version: Any
    conversation_id: Any
    turn_index: Any
    parent_capture_id: Any
