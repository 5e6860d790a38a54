"""A capture's names: its id, its input hash, and its path below the base folder or a bucket's prefix."""

from __future__ import annotations

import hashlib
import re

from evalshift_otel._internal.jsonio import Json, canonical_hash
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import Record
from evalshift_otel.settings.arguments import RESERVED_SUITE

_LONGEST_DERIVED_SUITE = 100


def suite_folder(suite: str) -> str:
    """The suite's folder name. It cannot lead out of `captures/`."""
    return suite.replace("/", "_").replace("\\", "_").replace("..", "_").strip(". ") or "_"


def derived_suite(name: str) -> str:
    """A suite name made from an agent's or a service's, or "" if it has no ASCII letter or digit."""
    suite = re.sub(r"[^A-Za-z0-9_-]", "_", name[:_LONGEST_DERIVED_SUITE].strip())
    if suite == RESERVED_SUITE:
        return f"{suite}_agent"
    return suite if suite.strip("_-") else ""


def toolset_path(ref: str) -> str:
    return f"toolsets/{suite_folder(ref.removeprefix('sha256:'))}.json"


def capture_id(first_span: Record, suite_setting: str | None) -> str:
    """The same spans always give the same id, so they are stored once however often they arrive.

    The suite follows from the spans and `suite_setting`. The start time is there because a program that
    seeds `random` repeats its span ids.
    """
    key = f"{suite_setting or ''}/{first_span.trace_id:x}/{first_span.span_id:x}/{first_span.start}"
    return f"cap_{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def input_hash(agent_input: Json, conversation: Conversation | None, turn_index: int | None) -> str:
    if conversation is None:
        return canonical_hash(agent_input)
    return canonical_hash(
        {"agent_input": agent_input, "conversation_id": conversation.id, "turn_index": turn_index}
    )
