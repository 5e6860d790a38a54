"""One line of the report, and the environment as all subjects read it."""

from __future__ import annotations

import os
from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    level: Literal["ok", "note", "warning", "problem"]
    """With a problem, nothing is written at all."""
    text: str
    fix: str = ""
    command: str = ""


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()
