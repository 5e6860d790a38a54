"""How much memory a value holds, which can be many times the length of its text."""

from __future__ import annotations

from typing import Any

_CONTAINER_BYTES = 16  # The garbage collector's, which `getsizeof` adds at several times the cost.
_FIELDS = 8  # The keys of a dict this small are the names of its fields, which all of its kind share.


def footprint(value: Any) -> int:
    """The bytes held by a JSON value, which may have tuples for lists."""
    size, values = 0, [value]
    for item in values:  # It grows as nested values are met.
        size += item.__sizeof__()
        if type(item) is str:
            continue
        if type(item) is dict:
            size += _CONTAINER_BYTES
            values += item.values()
            if len(item) > _FIELDS:
                values += item
        elif isinstance(item, (list, tuple)):
            size += _CONTAINER_BYTES
            values += item
    return size
