"""A sink for tests."""

from __future__ import annotations

import threading

from evalshift_otel.format.envelope import CaptureEnvelope


class MemorySink:
    """Keeps captures in memory, in the order written. Thread-safe, and touches no disk."""

    def __init__(self) -> None:
        self._captures: list[CaptureEnvelope] = []
        self._lock = threading.RLock()

    def write(self, envelope: CaptureEnvelope) -> None:
        with self._lock:
            for index in reversed(range(len(self._captures))) if envelope.revision else ():
                earlier = self._captures[index]
                if (earlier.suite, earlier.capture_id) == (envelope.suite, envelope.capture_id):
                    del self._captures[index]
                    break
            self._captures.append(envelope)

    @property
    def captures(self) -> tuple[CaptureEnvelope, ...]:
        with self._lock:
            return tuple(self._captures)

    def flush(self) -> list[CaptureEnvelope]:
        """Return the captures, and forget them."""
        with self._lock:
            captures, self._captures = self._captures, []
        return captures
