"""Gemini's own schema dialect, as JSON Schema."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from evalshift_otel._internal.jsonio import Json

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_RENAMED = {"ref": "$ref", "defs": "$defs"}


def snake_keys(fields: Mapping[str, Json]) -> dict[str, Json]:
    """One level of a Gemini object, without its nulls. The API and its clients mix two spellings of keys."""
    return {_snake(key): value for key, value in fields.items() if value is not None}


@lru_cache(1024)
def _snake(key: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key)


def listed(value: Json) -> list[Json]:
    """Gemini takes a single item where it expects a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def json_schema(schema: Json) -> Json:
    """Convert a schema in Gemini's dialect, known by its upper-case types. Any other is returned as it is."""
    return _convert(schema) if _is_geminis(schema) else schema


def _is_geminis(schema: Json) -> bool:
    if not isinstance(schema, dict):
        return False
    if isinstance(kind := schema.get("type"), str):
        return kind.isupper()
    inner = listed(schema.get("anyOf") or schema.get("any_of") or schema.get("items"))
    for name in ("properties", "defs"):
        if isinstance(schema.get(name), dict):
            inner = [*inner, *schema[name].values()]
    return any(map(_is_geminis, inner))


def _convert(schema: Json) -> Json:
    if not isinstance(schema, dict):
        return schema
    result = {}
    for name, value in snake_keys(schema).items():
        key = _RENAMED.get(name) or re.sub("_(.)", lambda match: match[1].upper(), name)
        if key in ("properties", "$defs"):
            value = {field: _convert(part) for field, part in value.items()}
        elif key == "anyOf":
            value = [_convert(part) for part in value]
        elif key in ("items", "additionalProperties"):
            value = _convert(value)
        elif key == "type":
            value = value.lower()
        elif key == "$ref":
            value = value.replace("#/defs/", "#/$defs/")
        elif key in _COUNTS:
            value = int(value)
        result[key] = value
    result.pop("propertyOrdering", None)
    if result.get("type") == "type_unspecified":
        del result["type"]
    if result.pop("nullable", False):
        if "type" in result:
            result["type"] = [result["type"], "null"]
        elif "anyOf" in result:
            result["anyOf"].append({"type": "null"})
    return result
