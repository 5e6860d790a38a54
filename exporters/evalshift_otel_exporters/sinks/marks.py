"""A path without its content, as the index and the traffic counts hold it: marks with spaces between.

A mark is a hash of the agent, of one tool or of one decision. A decision's hash is keyed, since labels are
content and easy to guess.
"""

from __future__ import annotations

import hmac
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache

from evalshift_otel.format import traits
from evalshift_otel.format.envelope import CaptureEnvelope, refusal
from evalshift_otel.format.traits import Decision, RunPath
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.sinks.key import shared_key

NO_CASE = ""
"""The path of a run that gives no case."""


def of_capture(envelope: CaptureEnvelope, base: str, key_in: Callable[[str], bytes] = shared_key) -> str:
    """The capture's path. Only a run with a decision needs the key of the folder `base`."""
    events = envelope.trace.events
    if refusal(events):
        return NO_CASE
    path = traits.run_path(events, envelope.toolsets[0].tools if envelope.toolsets else ())
    return of_path(path, key_for(base, key_in) if path.decisions else b"")


def key_for(base: str, key_in: Callable[[str], bytes]) -> bytes:
    return given.secret if (given := settings().mask_key) else key_in(base)


@lru_cache(maxsize=256)
def of_path(path: RunPath, key: bytes) -> str:
    """A decision's mark is `field=value`, and ends in `?` if the value is not declared."""
    marks = [_hash("agent", path.agent), *(_hash("tool", tool) for tool in path.tools)]
    marks += ["none"] * (not path.tools) + ["failed"] * path.tool_failed  # To call no tool is a choice too.
    for field, value, declared in path.decisions:
        name = field if field == traits.ANSWER else _hash("field", field, key)
        marks.append(f"{name}={_hash(field, value, key)}{'' if declared else '?'}")
    return " ".join(marks)


def _hash(kind: str, text: str, key: bytes = b"") -> str:
    return hmac.digest(key, f"mark {kind} {text}".encode(errors="replace"), "sha256")[:5].hex()


def settled(runs: Mapping[str, int]) -> dict[str, str]:
    """As `traits.settled`, for paths that are marks."""
    decided: Counter[RunPath] = Counter()
    for path, number in runs.items():
        if "=" in path:
            found = [Decision(m.partition("=")[0], m, not m.endswith("?")) for m in path.split() if "=" in m]
            decided[RunPath("", (), False, tuple(found))] += number
    counting = {decision.value for path in traits.settled(decided).values() for decision in path.decisions}
    return {path: keeping(path, counting.__contains__) if "=" in path else path for path in runs}


def keeping(path: str, counts: Callable[[str], bool]) -> str:
    """`path` with only the decisions for which `counts` is true."""
    return " ".join(mark for mark in path.split() if "=" not in mark or counts(mark))
