"""Gemini's own schema dialect, as JSON Schema."""

from __future__ import annotations

import re

from evalshift_otel._internal.jsonio import Json

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_RENAMED = {"ref": "$ref", "defs": "$defs"}


def snake_keys(fields: dict[str, Json]) -> dict[str, Json]:
    """One level of a Gemini object, without its nulls. The API and its clients mix two spellings of keys."""
    return {
        re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key): value
        for key, value in fields.items()
        if value is not None
    }


def json_schema(schema: Json) -> Json:
    """Convert a schema in Gemini's dialect, known by its upper-case types. Any other is returned as it is."""
    kind = schema.get("type") if isinstance(schema, dict) else None
    return _convert(schema) if isinstance(kind, str) and kind.isupper() else schema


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
