"""JSON values: quick to write, exact to read, hashed as the CLI hashes them, weighed and compared."""

from __future__ import annotations

import hashlib
import json
from codecs import BOM_UTF8
from typing import Any, TypeAlias

import orjson

Json: TypeAlias = Any
"""None, a bool, a finite number, a string, or lists and string-keyed dicts of those."""

_decoder = json.JSONDecoder(parse_constant=str)


def _plain(value: Any) -> Json:
    return value.isoformat() if hasattr(value, "isoformat") else vars(value)


def encode(value: Json, *, sort: bool = False) -> bytes:
    """Write a JSON value, which may hold our dataclasses and datetimes, as UTF-8."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort else None)
    except orjson.JSONEncodeError:  # orjson refuses integers past 64 bits, and lone surrogates.
        return _encode_slowly(value, sort=sort)


def _encode_slowly(value: Json, *, sort: bool) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort, default=_plain)
    return text.encode(errors="replace")


def parse(data: str | bytes) -> Json:
    """Read JSON or raise `ValueError`. Long integers stay exact, and `NaN` becomes a string."""
    try:
        return _decoder.decode(data if isinstance(data, str) else data.removeprefix(BOM_UTF8).decode())
    except RecursionError:
        raise ValueError("JSON nested too deeply") from None


def canonical_hash(value: Json) -> str:
    """SHA-256 of sorted, compact JSON, as the standard library spells it. orjson's `1e-05` differs."""
    write = _encode_slowly if _has_float(value) else encode
    return hashlib.sha256(write(value, sort=True)).hexdigest()


def _has_float(value: Json) -> bool:
    if type(value) in (dict, list, tuple):
        return any(map(_has_float, value.values() if type(value) is dict else value))
    return type(value) is float


def fingerprint(value: Json) -> bytes:
    """A quick digest, for comparing values within one process."""
    return hashlib.sha256(encode(value, sort=True)).digest()[:16]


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
