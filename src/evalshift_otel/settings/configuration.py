"""Settings: `configure()` beats the environment, which beats the defaults."""

from __future__ import annotations

from typing import Any, NamedTuple

from evalshift_otel.settings import environment
from evalshift_otel.settings.arguments import Redactor, Sink
from evalshift_otel.settings.environment import MaskKey


class SinkConfigurationError(ValueError):
    """A store URI is malformed, or the extra for its provider is not installed."""


class Settings(NamedTuple):
    sink: Sink | None = None
    store: str | None = None
    layout: str | None = None
    suite: str | None = None
    forced_suite: str | None = None
    """It beats every name in the spans, as `import --suite` does."""
    code_version: str = ""
    redact: bool | Redactor = True
    mask_key: MaskKey | None = None
    base: str | None = None
    """The folder whose masking key is used, in place of `EVALSHIFT_DIR`, as by `import --dir`."""
    sample_rate: float | None = None
    dedup: bool = True
    max_captures: int | None = 200
    capture_ttl: float | None = None
    store_early: bool = True
    """Whether a run that is complete as it stands is stored while it may still go on. An import need not."""
    require_model_call: bool = False
    share_captures: bool = False
    export_content: bool = False
    sdk_disabled: bool = False


class Configuration:
    """One runtime's settings. Those that are `fixed` beat even `configure()`."""

    def __init__(self, **fixed: Any) -> None:
        self._fixed = {name: value for name, value in fixed.items() if value is not None}
        self.reset()

    def reset(self) -> None:
        self.given = dict(self._fixed)
        """The settings that do not come from the environment."""
        self._settings: Settings | None = None

    def update(self, changes: dict[str, Any]) -> None:
        given = {**self.given, **changes, **self._fixed}
        if given.get("redact") is None:  # Here None means the default, and for a limit it means "off".
            given.pop("redact", None)
        self.given, self._settings = given, None

    def settings(self) -> Settings:
        """The environment is read on first use, so after a `load_dotenv()`."""
        current = self._settings
        if current is None:
            current = self._settings = Settings(**{**environment.read()[0], **self.given})
        return current


in_use = Configuration()
"""That of the runtime in use. It is here because `configure()` may come before there is a runtime."""


def settings() -> Settings:
    """For what users build themselves, such as a `FileSink`, and for the commands."""
    return in_use.settings()
