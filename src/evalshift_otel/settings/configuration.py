"""Settings: `configure()` beats the environment, which beats the defaults."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from evalshift_otel._internal import lifecycle
from evalshift_otel.model.protocols import Redactor, Sink
from evalshift_otel.settings import environment
from evalshift_otel.settings.checks import check_rate, check_redact

_KEEP: Any = object()


class SinkConfigurationError(ValueError):
    """A store URI is malformed, or the extra for its provider is not installed."""


class Settings(NamedTuple):
    sink: Sink | None = None
    store: str | None = None
    layout: str | None = None
    suite: str | None = None
    code_version: str = ""
    redact: bool | Redactor = True
    sample_rate: float | None = None
    dedup: bool = True
    max_captures: int | None = 200
    capture_ttl: float | None = None
    require_model_call: bool = False
    export_content: bool = False
    sdk_disabled: bool = False


_configured: dict[str, Any] = {}
in_force: Settings | None = None
"""None until `settings()` is next called."""


def settings() -> Settings:
    """The settings in force. The environment is read on first use, so after a `load_dotenv()`."""
    global in_force
    current = in_force
    if current is None:
        current = in_force = Settings(**{**environment.read()[0], **_configured})
    return current


def configured() -> dict[str, Any]:
    """What `configure()` has set."""
    return dict(_configured)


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
    global in_force
    changes = {name: value for name, value in locals().items() if value is not _KEEP}
    check_redact(changes.get("redact"))
    check_rate(changes.get("sample_rate"))
    for name, kinds in (("max_captures", (int,)), ("capture_ttl", (int, float))):
        if (limit := changes.get(name)) is not None:
            if not isinstance(limit, kinds):
                raise TypeError(f"{name} must be a number or None, not {type(limit).__name__}")
            changes[name] = limit if limit > 0 else None
    if isinstance(sink, str):
        from evalshift_otel import wiring

        changes["sink"] = wiring.store_sink(sink)
    elif changes.get("sink") is not None and (isinstance(sink, type) or not isinstance(sink, Sink)):
        raise TypeError("sink must be a store URI, or an object with a write(envelope) method")

    _configured.update(changes)
    for name in ("sink", "redact"):
        if _configured.get(name) is None:
            _configured.pop(name, None)
    in_force = None


def reset_config() -> None:
    """Discard what `configure()` set, read the environment again, and forget which runs were stored."""
    global in_force
    _configured.clear()
    in_force = None
    lifecycle.reset()


@contextmanager
def set_aside() -> Iterator[None]:
    """Inside, nothing is configured and the environment is read anew. Afterwards all is as it was."""
    global _configured, in_force
    usual = _configured, in_force
    _configured, in_force = {}, None
    try:
        yield
    finally:
        _configured, in_force = usual
