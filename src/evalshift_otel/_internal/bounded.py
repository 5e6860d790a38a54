"""A mapping that forgets its oldest entries, and all of them in a forked child."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from evalshift_otel._internal import lifecycle

K = TypeVar("K")
V = TypeVar("V")

_all: WeakSet[Recent[Any, Any]] = WeakSet()


@lifecycle.after_fork
def _reset_all() -> None:
    for mapping in list(_all):
        mapping.reset()


class Recent(Generic[K, V]):
    """Holds the latest `count` entries, and at most `size` in the sum of their sizes. Thread-safe."""

    def __init__(self, count: int, size: float = math.inf) -> None:
        self._count, self._size = count, size
        self._entries: OrderedDict[K, V] = OrderedDict()
        self.get: Callable[[K], V | None] = self._entries.get
        self.reset()
        _all.add(self)

    def reset(self) -> None:
        """Forget everything. Safe in a forked child, where the old lock may be held for ever."""
        self._lock = threading.RLock()
        self._sizes: dict[K, int] = {}
        self._used = 0
        self._entries.clear()

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def values(self) -> list[V]:
        with self._lock:
            return list(self._entries.values())

    def setdefault(self, key: K, make: Callable[[K], V]) -> V:
        with self._lock:
            value = self.get(key)
            if value is None:
                self.put(key, value := make(key))
            return value

    def put(self, key: K, value: V, size: int = 0) -> None:
        with self._lock:
            self._used += size - self._sizes.pop(key, 0)
            if size:
                self._sizes[key] = size
            self._entries.pop(key, None)
            self._entries[key] = value
            while self._entries and (len(self._entries) > self._count or self._used > self._size):
                self._used -= self._sizes.pop(self._entries.popitem(last=False)[0], 0)

    def pop(self, key: K) -> V | None:
        with self._lock:
            self._used -= self._sizes.pop(key, 0)
            return self._entries.pop(key, None)
