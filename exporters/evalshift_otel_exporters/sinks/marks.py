"""A path without its content, as the index and the traffic counts hold it: marks with spaces between.

A mark is a hash of the agent, of one tool or of one decision. A decision's hash is keyed, since labels are
content and easy to guess.
"""

from __future__ import annotations

import hmac
from collections import Counter
from collections.abc import Container, Mapping
from functools import lru_cache

from evalshift_otel.format import traits
from evalshift_otel.format.envelope import CaptureEnvelope, refusal
from evalshift_otel.format.traits import Decision, RunPath
from evalshift_otel_exporters.sinks.key import key_for, shared_key

NO_CASE = ""
"""The path of a run that gives no case."""


def of_capture(envelope: CaptureEnvelope, base: str) -> str:
    """The capture's path. Only a run with a decision needs the key of the folder `base`."""
    events = envelope.trace.events
    if refusal(events):
        return NO_CASE
    path = traits.run_path(events, envelope.toolsets[0].tools if envelope.toolsets else ())
    return of_path(path, key_for(base, shared_key) if path.decisions else b"")


@lru_cache(maxsize=256)
def of_path(path: RunPath, key: bytes) -> str:
    """A decision's mark is `field=value`, and ends in `?` if the value is not declared."""
    marks = [_hash("agent", path.agent), *(_hash("tool", tool) for tool in path.tools)]
    marks += ["none"] * (not path.tools) + ["failed"] * path.tool_failed  # To call no tool is a choice too.
    for field, value, declared in path.decisions:
        name = field if field == traits.ANSWER else _hash("field", field, key)
        marks.append(f"{name}={_hash(field, value, key)}{'' if declared else '?'}")
    return " ".join(marks)


@lru_cache(maxsize=1024)
def _hash(kind: str, text: str, key: bytes = b"") -> str:
    return hmac.digest(key, f"mark {kind} {text}".encode(errors="replace"), "sha256")[:5].hex()


def counting(runs: Mapping[str, int]) -> set[str]:
    """The marks of the decisions that count, given how many runs took each path."""
    seen: dict[str, int] = {}
    for path, number in runs.items():
        for mark in path.split():
            seen[mark] = seen.get(mark, 0) + number
    decisions = {
        Decision(m.partition("=")[0], m, not m.endswith("?")): n for m, n in seen.items() if "=" in m
    }
    return {decision.value for decision in traits.counting(Counter(decisions), sum(runs.values()))}


def keeping(path: str, decisions: Container[str]) -> list[str]:
    """The marks of `path`, without any decision that is not among `decisions`."""
    return [mark for mark in path.split() if "=" not in mark or mark in decisions]
