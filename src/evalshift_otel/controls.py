"""`configure()`, `reset_config()` and `flush_captures()`. With capture off they load no OpenTelemetry."""

from __future__ import annotations

from typing import Any

from evalshift_otel._internal import lifecycle
from evalshift_otel.settings import configuration
from evalshift_otel.settings.arguments import Redactor, Sink, check_rate, check_redact

_KEEP: Any = object()


def configure(
    *,
    sink: Sink | str | None = _KEEP,
    redact: bool | Redactor | None = _KEEP,
    sample_rate: float | None = _KEEP,
    dedup: bool = _KEEP,
    max_captures: int | None = _KEEP,
    capture_ttl: float | None = _KEEP,
    require_model_call: bool = _KEEP,
) -> None:
    """Change the settings that are passed, for the whole process.

    `sink` may be a store URI. `None` switches off `sample_rate`, `max_captures` and `capture_ttl`, and
    returns `sink` and `redact` to their defaults. A wrong argument raises, and changes nothing.
    """
    changes = {name: value for name, value in locals().items() if value is not _KEEP}
    check_redact(changes.get("redact"))
    check_rate(changes.get("sample_rate"))
    for name, kinds in (("max_captures", (int,)), ("capture_ttl", (int, float))):
        if (limit := changes.get(name)) is not None:
            if not isinstance(limit, kinds):
                raise TypeError(f"{name} must be a number or None, not {type(limit).__name__}")
            changes[name] = limit if limit > 0 else None
    if isinstance(sink, str):
        from evalshift_otel_exporters.sinks.object_store import ObjectStoreSink

        changes["sink"] = ObjectStoreSink(sink)
    elif changes.get("sink") is not None and (isinstance(sink, type) or not isinstance(sink, Sink)):
        raise TypeError("sink must be a store URI, or an object with a write(envelope) method")

    configuration.in_use.update(changes)


def reset_config() -> None:
    """Discard what `configure()` set, read the environment again, and forget which runs were stored."""
    configuration.in_use.reset()
    lifecycle.tell("reset")


def flush_captures(timeout: float | None = None) -> bool:
    """Wait up to `timeout` seconds for finished runs to be stored.

    False means that one still is not, or that one could not be stored since the last flush. Runs in
    progress are left alone: they may be another user's.
    """
    return lifecycle.flush(timeout)
