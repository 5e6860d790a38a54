"""A mapping that forgets its oldest entries."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")
_NOTHING = None, 0


class Recent(Generic[K, V]):
    """Holds the latest `count` entries, and at most `size` in the sum of their sizes. Thread-safe."""

    def __init__(self, count: int, size: float = math.inf) -> None:
        self._count, self._size = count, size
        self.reset()

    def reset(self) -> None:
        """Forget everything. Safe in a forked child, where the old lock may be held for ever."""
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._used = 0
        self._lock = threading.RLock()

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def values(self) -> list[V]:
        with self._lock:
            return [value for value, _ in self._entries.values()]

    def setdefault(self, key: K, make: Callable[[K], V]) -> V:
        with self._lock:
            value = self.get(key)
            if value is None:
                self.put(key, value := make(key))
            return value

    def add(self, key: K, value: V) -> bool:
        """Put the entry unless its key is there, and say whether it was put."""
        with self._lock:
            if is_new := key not in self._entries:
                self.put(key, value)
            return is_new

    def put(self, key: K, value: V, size: int = 0) -> None:
        with self._lock:
            self._used += size - self._entries.pop(key, _NOTHING)[1]
            self._entries[key] = (value, size)
            while len(self._entries) > self._count or self._used > self._size:
                self._used -= self._entries.popitem(last=False)[1][1]

    def pop(self, key: K) -> V | None:
        with self._lock:
            value, size = self._entries.pop(key, _NOTHING)
            self._used -= size
            return value
