"""What masking knows and has chosen in one run."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from evalshift_otel.settings import environment
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.masking.changes import changes_in
from evalshift_otel_exporters.masking.key import shared_key
from evalshift_otel_exporters.masking.known import Known
from evalshift_otel_exporters.masking.stand_ins import StandIns
from evalshift_otel_exporters.masking.walks import Changes
from evalshift_otel_exporters.sinks.file import FolderSink


class Renamer:
    """Thread-safe, since a run's spans may end on any thread."""

    def __init__(self, settings: Settings) -> None:
        self.key = _Key(settings)
        self.known = Known()
        self.has_renamed = False
        self._stand_ins = StandIns(self.key, self.known)
        self._lock = threading.RLock()

    def learn(self, known: Known) -> None:
        with self._lock:
            self.known.update(known)

    def sees_any_in(self, text: str) -> bool:
        with self._lock:
            return any(self.known.find(text))

    def originals(self) -> list[str]:
        with self._lock:
            return self._stand_ins.originals()

    def changes_in(self, value: Any, tools: Sequence[str] = ()) -> Changes:
        with self._lock:
            changes = changes_in(value, self.known, self._stand_ins, tools)
            self.has_renamed |= bool(changes)
        return changes


class _Key:
    """Read, or made, only once there is something to mask."""

    def __init__(self, settings: Settings) -> None:
        self._base, self._sink = settings.base, settings.sink
        self._key = settings.mask_key.secret if settings.mask_key else b""

    def __call__(self) -> bytes:
        self._key = self._key or shared_key(self._base or self._base_folder())
        return self._key

    def _base_folder(self) -> str:
        return self._sink.base_folder() if isinstance(self._sink, FolderSink) else environment.base_folder()
