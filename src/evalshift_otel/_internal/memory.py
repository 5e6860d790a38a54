"""How much memory a value holds, which can be many times the length of its text."""

from __future__ import annotations

from sys import getsizeof

_FIELDS = 8  # The keys of a dict this small are the names of its fields, which all of its kind share.


def footprint(value: object) -> int:
    """The bytes held by a JSON value, which may have tuples for lists."""
    size, values = 0, [value]
    for item in values:  # It grows as nested values are met.
        size += getsizeof(item)
        if type(item) is str:
            continue
        if type(item) is dict:
            values += item.values()
            if len(item) > _FIELDS:
                values += item
        elif isinstance(item, (list, tuple)):
            values += item
    return size
