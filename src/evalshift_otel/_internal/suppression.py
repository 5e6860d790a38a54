"""OpenTelemetry's way to say that what runs now must not be recorded."""

from __future__ import annotations

from opentelemetry import context
from opentelemetry.context import Context

OWN_WORK = context.create_key("evalshift-own-work")
_SUPPRESS = context._SUPPRESS_INSTRUMENTATION_KEY
SUPPRESSED = Context({OWN_WORK: True, _SUPPRESS: True, "suppress_instrumentation": True})
"""A context for our own work, which no instrumentation should record."""


def is_suppressed(ctx: Context) -> bool:
    return bool(ctx.get(_SUPPRESS) or ctx.get("suppress_instrumentation"))
