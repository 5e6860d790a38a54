"""JSON as captures need it: quick to write, exact to read, and hashed as the CLI hashes it."""

from __future__ import annotations

import hashlib
import json
from codecs import BOM_UTF8
from typing import Any, TypeAlias

import orjson

from evalshift_otel._internal.guard import pass_on_if_hosts

Json: TypeAlias = Any
"""None, a bool, a finite number, a string, or lists and string-keyed dicts of those."""

_canonical = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, check_circular=False
).encode
_decoder = json.JSONDecoder(parse_constant=str)


def _plain(value: Any) -> Json:
    return value.isoformat() if hasattr(value, "isoformat") else vars(value)


def encode(value: Json, *, sort: bool = False) -> bytes:
    """Write a JSON value, which may hold our dataclasses and datetimes, as UTF-8."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort else None)
    except orjson.JSONEncodeError as error:  # orjson refuses integers past 64 bits, and lone surrogates.
        pass_on_if_hosts(error)
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort, default=_plain)
        return text.encode(errors="replace")


def parse(data: str | bytes) -> Json:
    """Read JSON or raise `ValueError`. Long integers stay exact, and `NaN` becomes a string."""
    try:
        return _decoder.decode(data if isinstance(data, str) else data.removeprefix(BOM_UTF8).decode())
    except RecursionError:
        raise ValueError("JSON nested too deeply") from None


def canonical_hash(value: Json) -> str:
    """SHA-256 of sorted, compact JSON. The standard library writes it: orjson spells `1e-05` otherwise."""
    return hashlib.sha256(_canonical(value).encode(errors="replace")).hexdigest()


def fingerprint(value: Json) -> bytes:
    """A quick digest, for comparing values within one process."""
    return hashlib.sha256(encode(value, sort=True)).digest()[:16]
